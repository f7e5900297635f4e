qmill_add_library(analysis VERSION 0.1.0
  SOURCES
    counts.cc evaluation.cc layer_errors.cc liveness.cc needs.cc outputs.cc
    internal/batches.cc internal/excerpt.cc internal/histogram.cc
    internal/input_watch.cc internal/metric_rows.cc internal/parallel.cc
    internal/stream.cc
  USES ir
  NEEDS threads)

# These options vectorize its loops, and change no result.
set_source_files_properties(src/internal/histogram.cc PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-trapping-math" SKIP_PRECOMPILE_HEADERS ON)
