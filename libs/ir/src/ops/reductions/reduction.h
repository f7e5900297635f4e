#ifndef QMILL_IR_OPS_REDUCTIONS_REDUCTION_H_
#define QMILL_IR_OPS_REDUCTIONS_REDUCTION_H_

#include <algorithm>

#include "ops/common.h"

// What `mean` and the other reductions share.
namespace qmill {

// How many elements each of the result is made of.
inline int64_t CountOf(const Node& node) {
  return node.operand(0).tensor().elements() /
         std::max<int64_t>(node.tensor().elements(), 1);
}

inline absl::Status CheckSumFits(const Node& node, ScalarType type) {
  const int64_t most = int64_t{1} << (type == ScalarType::kInt16 ? 16 : 23);
  QMILL_REQUIRE(CountOf(node) > 0 && CountOf(node) <= most, "a sum of ",
                CountOf(node), " ", NameOf(type), " values may not fit int32");
  return absl::OkStatus();
}

// The integer `mean`, which sums. Only its scale divides.
inline NodeOr IntegerSum(const Node& node, const Node* x, int64_t divisor,
                         Attributes notes, GraphBuilder& builder) {
  const Quantization& q = x->tensor().quantization;
  return builder.Add(
      {.op = "mean",
       .operands = {x},
       .attributes = {{"axes", node.IntList("axes")},
                      {"input_zero_point", q.zero_point()}},
       .quantization = Quantization::PerTensor(q.scale() / divisor),
       .annotations = std::move(notes)});
}

inline AxisFlow::Gains GainsOfReduction(const Node& node) {
  return PassesAxis(node, node.tensor().rank() - 1) ? AxisFlow::Gains::kFirst
                                                    : AxisFlow::Gains::kNone;
}

}  // namespace qmill

#endif  // QMILL_IR_OPS_REDUCTIONS_REDUCTION_H_
