qmill_add_library(transforms VERSION 0.1.0
  SOURCES
    absorb_transposes.cc
    cancel_transposes.cc canonicalize.cc fold_batch_norm.cc
    fuse_activations.cc fuse_requantize.cc hoist_requantize.cc
    channel_selection.cc drop_float_io.cc recover_patterns.cc register.cc
    rotate.cc simplify.cc
    calibrate/calibrate.cc calibrate/gather.cc calibrate/released_form.cc
    calibrate/loops.cc calibrate/shared_ranges.cc calibrate/statistics.cc
    decoder/pack_caches.cc decoder/pack_weights.cc decoder/rounding.cc
    equalize/channel_classes.cc equalize/equalize.cc equalize/gains.cc
    quantize/accumulator.cc quantize/check_fit.cc quantize/exact_values.cc
    quantize/fit.cc quantize/masks.cc quantize/matrix.cc
    quantize/mixed_precision.cc quantize/plan.cc quantize/quantize.cc
    quantize/entry_points.cc quantize/quantizer.cc
    quantize/replay.cc quantize/scheme.cc quantize/scorer.cc
    quantize/search.cc quantize/sound.cc
  USES ir analysis)
qmill_use_internals(qmill_transforms analysis)

# Their loops over channels are written to be vectorized. g++ 12 can crash on a
# header that was precompiled at another level.
set_source_files_properties(
  src/calibrate/gather.cc src/calibrate/statistics.cc
  src/decoder/rounding.cc src/equalize/equalize.cc src/equalize/gains.cc
  src/quantize/accumulator.cc src/quantize/fit.cc src/quantize/matrix.cc
  PROPERTIES COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
