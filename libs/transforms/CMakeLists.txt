qmill_add_library(transforms VERSION 0.1.0
  SOURCES
    absorb_transposes.cc
    calibrate.cc cancel_transposes.cc canonicalize.cc fold_batch_norm.cc
    fuse_activations.cc fuse_requantize.cc hoist_requantize.cc
    channel_selection.cc recover_patterns.cc register.cc simplify.cc
    quantize/accumulator.cc quantize/masks.cc
    quantize/plan.cc quantize/quantize.cc quantize/scheme.cc
  PUBLIC qmill::ir
  PRIVATE qmill::analysis)
