qmill_add_library(analysis VERSION 0.1.0
  SOURCES counts.cc evaluation.cc histogram.cc liveness.cc needs.cc
  PUBLIC qmill::ir)
