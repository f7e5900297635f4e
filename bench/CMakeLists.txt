find_package(benchmark REQUIRED)

add_executable(kernels_bench kernels_bench.cc)
qmill_set_options(kernels_bench)
qmill_use_pch(kernels_bench)
target_link_libraries(kernels_bench PRIVATE qmill::backends qmill::analysis benchmark::benchmark)
