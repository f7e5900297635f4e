qmill_add_test(prequantized SOURCES corpus_test.cc tflite_file_test.cc)
# For the importer's schema, with which the tests write files.
target_include_directories(prequantized_test SYSTEM PRIVATE
  ${PROJECT_BINARY_DIR}/libs/serializers/tflite/schema ${FLATBUFFERS_INCLUDE_DIR})
add_dependencies(prequantized_test qmill_tflite_schema)
