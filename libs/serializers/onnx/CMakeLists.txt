qmill_add_library(onnx VERSION 0.1.0 FOLDER serializers/onnx
  SOURCES
    convert_attention.cc convert_control.cc convert_einsum.cc convert_indexing.cc
    convert_math.cc convert_recurrent.cc convert_reduction.cc convert_resize.cc
    convert_shape.cc convert_spectrum.cc convert_window.cc
    decoder.cc linear_layers.cc graph_walker.cc importer.cc node_count.cc protobuf.cc source_node.cc
    export/convert_elementwise.cc export/convert_layers.cc export/convert_tensors.cc
    export/converters.cc export/graph_writer.cc export/target_model.cc
    export/unsigned_activations.cc
    quantized/by_formula.cc quantized/converters.cc quantized/recover_integers.cc
  USES ir
  NEEDS onnx)
target_include_directories(qmill_onnx PRIVATE ..)
