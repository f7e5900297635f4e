find_package(GTest REQUIRED)
include(GoogleTest)

set(libraries
  qmill::ir qmill::analysis qmill::transforms qmill::backends qmill::driver
  qmill::data qmill::native qmill::onnx qmill::tflite qmill::tosa)

add_library(qmill_test_support STATIC support/graphs.cc support/support.cc)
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

qmill_add_test(ir SOURCES
  ir/arithmetic_test.cc ir/composite_test.cc ir/graph_test.cc ir/ops_test.cc ir/threads_test.cc)
qmill_add_test(transforms SOURCES
  transforms/accuracy_test.cc transforms/analysis_test.cc
  transforms/hoist_test.cc transforms/patterns_test.cc
  transforms/quantize_test.cc transforms/simplify_test.cc)
qmill_use_internals(transforms_test analysis)
include(backends/kernel_tests.cmake)
qmill_add_test(backends SOURCES ${kernel_tests}
  backends/decoder_kernels_test.cc backends/device_test.cc backends/facets_test.cc
  backends/fit_test.cc backends/partition_test.cc backends/session_test.cc)
qmill_use_internals(backends_test backends)
foreach(dependency highway threads)
  qmill_find_dependency(${dependency} REQUIRED)
  target_link_libraries(backends_test PRIVATE ${qmill_dependency_target})
endforeach()
qmill_add_test(driver SOURCES driver/driver_test.cc driver/formats_test.cc)
qmill_add_test(library SOURCES
  library/c_api_test.cc library/c_streams_test.cc library/cluster_test.cc
  library/compiler_test.cc library/runtime_test.cc
  LINK qmill::compiler)
add_dependencies(library_test qmill_plugin_cmsis_nn)
qmill_add_test(corpus SOURCES corpus_test.cc)

# One source gives a sound plugin, and one for each way of being broken.
foreach(variant
    mish fails throws throws_number duplicate duplicate_pass taken_name
    incomplete old_abi other_toolchain new_library old_library next_major absent_library)
  qmill_add_own_plugin(${variant} test_plugins SOURCES driver/test_plugin.cc USES qmill::ir)
  target_compile_definitions(qmill_plugin_${variant} PRIVATE VARIANT="${variant}")
  add_dependencies(driver_test qmill_plugin_${variant})
endforeach()
add_dependencies(library_test qmill_plugin_mish)

# The example backend, and a copy of it that rounds once where it should twice.
set(tiny ${PROJECT_SOURCE_DIR}/examples/backend/tiny.cc)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${tiny})
file(READ ${tiny} text)
string(REPLACE "if (shift > 31)" "if (shift > 62)" text "${text}")
file(CONFIGURE OUTPUT faulty_tiny.cc CONTENT "@text@" @ONLY)
qmill_add_own_plugin(tiny test_plugins SOURCES ${tiny} USES qmill::backends)
qmill_add_own_plugin(faulty_tiny test_plugins
  SOURCES ${CMAKE_CURRENT_BINARY_DIR}/faulty_tiny.cc USES qmill::backends)

# A shared object with nothing in it.
qmill_add_own_plugin(no_entry test_plugins SOURCES ${PROJECT_BINARY_DIR}/pch.cc)
target_link_options(qmill_plugin_no_entry PRIVATE LINKER:--undefined-version)
add_dependencies(driver_test qmill_plugin_no_entry)

add_subdirectory(onnx)
add_subdirectory(prequantized)
add_subdirectory(cortex_m)
add_subdirectory(fuzz)

# Only the cross build links this. It is listed here to be linted.
add_library(kernels_only_registry OBJECT EXCLUDE_FROM_ALL kernels_only/registry.cc)
qmill_set_options(kernels_only_registry)
target_link_libraries(kernels_only_registry PRIVATE qmill_test_support)

# The examples are projects of their own, which tests build against an install.
# They too are listed here to be linted.
add_library(examples OBJECT EXCLUDE_FROM_ALL
  ../examples/compile_graph/compile_graph.cc ../examples/compile_model/compile_model.cc
  ../examples/plugin/acme.cc ../examples/run_model/run_model.cc minimal_plugin/minimal.cc)
qmill_set_options(examples)
target_link_libraries(examples PRIVATE ${libraries} qmill::compiler)
target_compile_definitions(examples PRIVATE QMILL_PREFIX="")
