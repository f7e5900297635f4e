# ONNX's config does not find protobuf itself.
find_package(Protobuf MODULE REQUIRED)
find_package(ONNX REQUIRED)

qmill_add_library(onnx VERSION 0.1.0 FOLDER serializers/onnx
  SOURCES
    convert_math.cc convert_resize.cc convert_shape.cc convert_window.cc
    importer.cc protobuf.cc source_node.cc
    quantized/converters.cc quantized/recover_integers.cc
  PUBLIC qmill::ir
  PRIVATE onnx_proto)
