qmill_find_dependency(zlib REQUIRED)

add_library(fuzz_readers OBJECT readers.cc)
qmill_set_options(fuzz_readers)
target_link_libraries(fuzz_readers PUBLIC qmill_test_support ZLIB::ZLIB)
target_precompile_headers(fuzz_readers REUSE_FROM qmill_test_support)
target_include_directories(fuzz_readers SYSTEM PRIVATE
  ${PROJECT_BINARY_DIR}/libs/serializers/native/schema ${FLATBUFFERS_INCLUDE_DIR})
add_dependencies(fuzz_readers qmill_native_schema)

qmill_add_test(findings SOURCES findings_test.cc LINK fuzz_readers)

add_library(fuzzer OBJECT EXCLUDE_FROM_ALL fuzzer.cc)
qmill_set_options(fuzzer)
target_link_libraries(fuzzer PRIVATE qmill_test_support)

if(QMILL_BUILD_FUZZERS)
  # Tracing comparisons would slow ir's evaluation loops too much.
  set(coverage -fsanitize-coverage=inline-8bit-counters,pc-table)
  target_compile_options(qmill_ir PRIVATE ${coverage})
  foreach(library analysis data driver native onnx tflite tosa transforms)
    target_compile_options(qmill_${library} PRIVATE ${coverage},trace-cmp)
  endforeach()

  foreach(reader arrays onnx pictures pipeline qm sound statistics tables text tflite tosa)
    add_executable(fuzz_${reader})
    qmill_enable_plugins(fuzz_${reader} ${libraries})
    target_link_libraries(fuzz_${reader} PRIVATE fuzzer fuzz_readers)
    target_link_options(fuzz_${reader} PRIVATE -fsanitize=fuzzer)
    add_dependencies(fuzz_${reader} qmill_plugin_mla qmill_plugin_ev qmill_plugin_cmsis_nn)
  endforeach()
endif()
