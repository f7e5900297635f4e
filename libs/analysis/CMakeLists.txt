find_package(Threads REQUIRED)

qmill_add_library(analysis VERSION 0.1.0
  SOURCES counts.cc evaluation.cc excerpt.cc histogram.cc layer_errors.cc
    liveness.cc needs.cc parallel.cc
  PUBLIC qmill::ir
  PRIVATE Threads::Threads)
