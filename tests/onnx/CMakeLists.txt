qmill_add_test(onnx SOURCES corpus_test.cc operator_table_test.cc operators_test.cc)
