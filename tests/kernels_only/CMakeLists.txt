find_package(GTest REQUIRED)

include(../backends/kernel_tests.cmake)
add_executable(kernels_test registry.cc ${kernel_tests} ../support/graphs.cc)
qmill_set_options(kernels_test)
target_include_directories(kernels_test PRIVATE
  .. ${PROJECT_SOURCE_DIR}/libs/backends/src ${PROJECT_SOURCE_DIR}/libs/driver/include)
target_link_libraries(kernels_test PRIVATE qmill::backends qmill::analysis GTest::gmock_main)
