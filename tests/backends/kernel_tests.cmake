# These run in cross builds too.
set(kernel_tests
  kernels_test.cc convolution_kernels_test.cc elementwise_kernels_test.cc
  matrix_kernels_test.cc movement_kernels_test.cc reduction_kernels_test.cc)
list(TRANSFORM kernel_tests PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
