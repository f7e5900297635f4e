qmill_add_library(backends VERSION 0.2.0
  SOURCES
    host_program.cc memory_plan.cc profile.cc register.cc schedule.cc session.cc team.cc
    checked_device.cc device_regions.cc
    fit/arena.cc fit/bands.cc fit/fit.cc fit/layout.cc fit/rewrite.cc
    partition/partition.cc partition/refusals.cc partition/regions.cc partition/schedule.cc
    kernels/attention.cc kernels/cache.cc kernels/matmul.cc kernels/panel_dense.cc
    kernels/rotary.cc kernels/row_dense.cc
    kernels/chain.cc kernels/copies.cc kernels/depthwise.cc
    kernels/band.cc kernels/binary.cc kernels/convolution.cc kernels/convolver.cc
    kernels/elementwise.cc kernels/filters.cc kernels/float_line.cc kernels/norm.cc
    kernels/output_stage.cc kernels/pooling.cc kernels/recast.cc kernels/resize.cc kernels/rotate.cc
    kernels/self_check.cc kernels/shuffle.cc kernels/simd.cc kernels/softmax.cc kernels/winograd.cc
  USES ir analysis
  NEEDS highway threads)

set_source_files_properties(src/kernels/simd.cc PROPERTIES
  SKIP_PRECOMPILE_HEADERS ON)
# Their loops along a row are written to be vectorized.
set_source_files_properties(
  src/kernels/attention.cc src/kernels/panel_dense.cc src/kernels/rotary.cc
  src/kernels/softmax.cc
  PROPERTIES COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
