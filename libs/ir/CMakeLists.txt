# The list of operators names the file of each.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/ops/list.inc)
file(STRINGS src/ops/list.inc operators REGEX "^QMILL_OPERATORS")
list(TRANSFORM operators REPLACE "^[^\"]*\"([^\"]*)\".*" "ops/\\1.cc")

qmill_add_library(ir VERSION 0.2.0
  SOURCES
    arithmetic.cc builder.cc executor.cc facets.cc file.cc findings.cc format.cc graph.cc
    image.cc legalize.cc lookup_table.cc model_notes.cc node.cc op_def.cc operators.cc
    options.cc
    pass.cc register.cc registry.cc requantization.cc restructure.cc rewriter.cc
    stand_in.cc states.cc status.cc tensor.cc text_parser.cc text_printer.cc type.cc
    threads.cc unseen_characters.cc upgrade.cc verifier.cc
    ${operators}
    ops/common.cc ops/pieces.cc ops/strided_copy.cc
    ops/elementwise/probe.cc ops/layers/accumulator.cc ops/movement/movement.cc
    ops/norms/fixed_point_softmax.cc ops/norms/norm_pieces.cc
    ops/norms/normalization.cc)

# Its loops are written to be vectorized.
set_source_files_properties(src/ops/layers/cache.cc PROPERTIES
  COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)

# Those kernels are compiled in, and also carried as text for exported C.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/ops/micro/kernels.inc)
file(READ src/ops/micro/kernels.inc micro_text)
file(CONFIGURE OUTPUT generated/micro_text.inc CONTENT "R\"c(@micro_text@)c\"" @ONLY)
target_include_directories(qmill_ir PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
