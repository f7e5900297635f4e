find_package(GTest REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

set(libraries
  qmill::ir qmill::analysis qmill::transforms qmill::backends qmill::driver
  qmill::data qmill::native qmill::onnx qmill::tflite)

add_library(qmill_test_support STATIC support/support.cc)
qmill_set_options(qmill_test_support)
target_include_directories(qmill_test_support PUBLIC .)
target_link_libraries(qmill_test_support PUBLIC ${libraries} GTest::gmock_main)
target_compile_definitions(qmill_test_support PUBLIC
  QMILL_SOURCE_DIR="${PROJECT_SOURCE_DIR}" QMILL_BINARY_DIR="${PROJECT_BINARY_DIR}")
target_compile_options(qmill_test_support PUBLIC -O1)
target_precompile_headers(qmill_test_support PRIVATE ../cmake/pch.h <gmock/gmock.h>)

# qmill_add_test(NAME SOURCES ... [LINK ...]) defines the binary NAME_test.
function(qmill_add_test name)
  cmake_parse_arguments(arg "" "" "SOURCES;LINK" ${ARGN})
  add_executable(${name}_test ${arg_SOURCES})
  qmill_set_options(${name}_test)
  qmill_enable_plugins(${name}_test ${libraries})
  target_link_libraries(${name}_test PRIVATE qmill_test_support ${arg_LINK})
  target_precompile_headers(${name}_test REUSE_FROM qmill_test_support)
  add_dependencies(${name}_test qmill_plugin_mla qmill_plugin_ev)
  gtest_discover_tests(${name}_test TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
endfunction()

add_subdirectory(onnx)
add_subdirectory(prequantized)
