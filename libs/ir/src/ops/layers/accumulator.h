#ifndef QMILL_IR_OPS_LAYERS_ACCUMULATOR_H_
#define QMILL_IR_OPS_LAYERS_ACCUMULATOR_H_

#include <vector>

#include "ops/common.h"

// What the layers share that sum x times weights, and add a bias.
namespace qmill {

// Declares the operands, the zero points, and the facets that they all have.
OpDef& AddAccumulatorSchema(OpDef& op);
// Checks the types of x, weights and bias.
absl::Status CheckAccumulator(const Node& node);
// The same for OHWI weights, and that they suit x in `groups`.
absl::Status CheckFilters(const Node& node);

// Stores sum(x, weights, bias) through the output stage. Those are vectors of
// floats, or of integers with no zero point left.
template <typename Sum>
absl::Status EvaluateAccumulator(const Node& node, Inputs in, Outputs out,
                                 Sum sum) {
  if (IsFloat(in[0].scalar())) {
    StoreClipped(node,
                 sum(in[0].ToFloats(), in[1].ToFloats(), in[2].ToFloats()),
                 out[0]);
  } else {
    StoreRequantized(
        node, in[2].scalar(),
        sum(Centered(in[0], node.Int("input_zero_point")),
            Centered(in[1], node.Int("weight_zero_point")), in[2].ToInts()),
        out[0]);
  }
  return absl::OkStatus();
}

// The Evaluate facet of a layer with OHWI weights, going by its FilterTaps.
absl::Status EvaluateFilters(const Node& node, Inputs in, Outputs out);

// The CountMacs facet of dense and matmul.
int64_t MatrixMacs(const Node& node);

}  // namespace qmill

#endif  // QMILL_IR_OPS_LAYERS_ACCUMULATOR_H_
