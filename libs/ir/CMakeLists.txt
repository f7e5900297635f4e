qmill_add_library(ir VERSION 0.1.0
  SOURCES
    arithmetic.cc builder.cc executor.cc file.cc format.cc graph.cc image.cc
    lookup_table.cc node.cc op_def.cc operators.cc options.cc pass.cc register.cc registry.cc
    requantization.cc restructure.cc rewriter.cc status.cc tensor.cc
    text_parser.cc text_printer.cc type.cc verifier.cc
    ops/batch_norm.cc ops/binary.cc ops/common.cc ops/conversion.cc
    ops/convolution.cc ops/fixed_point_softmax.cc ops/matrix.cc ops/movement.cc
    ops/along_axis.cc ops/comparison.cc ops/grid_sample.cc ops/indexing.cc
    ops/pooling.cc ops/reduction.cc ops/resize.cc ops/softmax.cc
    ops/strided_copy.cc ops/structure.cc ops/layer_norm.cc ops/prelu.cc
    ops/table.cc ops/unary.cc)
