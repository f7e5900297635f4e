qmill_add_library(tflite VERSION 0.1.0 FOLDER serializers/tflite
  SOURCES
    convert_detection.cc convert_layers.cc convert_math.cc convert_reduction.cc
    convert_recurrent.cc convert_shape.cc variables.cc
    importer.cc integer_forms.cc kernel_rules.cc source_model.cc source_node.cc
    export/convert_arithmetic.cc export/convert_tensors.cc export/exporter.cc
    export/likeness.cc export/match.cc export/model_builder.cc export/runtimes.cc
  USES ir)
target_include_directories(qmill_tflite PRIVATE ..)
qmill_add_schema(qmill_tflite tflite)
# Else the FlexBuffers header needs a symbol from the library.
target_compile_definitions(qmill_tflite PRIVATE FLATBUFFERS_LOCALE_INDEPENDENT=0)
