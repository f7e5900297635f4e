# Only the headers of FlatBuffers are needed.
find_path(FLATBUFFERS_INCLUDE_DIR flatbuffers/flatbuffers.h REQUIRED)
find_program(FLATC flatc REQUIRED)

qmill_add_library(tflite VERSION 0.1.0 FOLDER serializers/tflite
  SOURCES
    convert_layers.cc convert_math.cc convert_reduction.cc convert_shape.cc
    importer.cc integer_forms.cc source_model.cc source_node.cc
  PUBLIC qmill::ir)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/schema)
add_custom_command(OUTPUT ${generated}/tflite_generated.h
  COMMAND ${FLATC} --cpp --scoped-enums -o ${generated} ${CMAKE_CURRENT_SOURCE_DIR}/src/tflite.fbs
  DEPENDS src/tflite.fbs)
add_custom_target(qmill_tflite_schema DEPENDS ${generated}/tflite_generated.h)
add_dependencies(qmill_schemas qmill_tflite_schema)
add_dependencies(qmill_tflite qmill_tflite_schema)
target_include_directories(qmill_tflite SYSTEM PRIVATE ${generated} ${FLATBUFFERS_INCLUDE_DIR})
# Else the FlexBuffers header needs a symbol from the library.
target_compile_definitions(qmill_tflite PRIVATE FLATBUFFERS_LOCALE_INDEPENDENT=0)
