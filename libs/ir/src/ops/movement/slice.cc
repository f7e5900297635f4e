#include <algorithm>

#include "ops/common.h"
#include "ops/movement/movement.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferSlice(const Node& node) {
  QMILL_RETURN_IF_ERROR(CheckPerAxis(node, {"begin", "steps", "shape"}));
  const Shape& x = node.operand(0).shape();
  for (size_t i = 0; i < x.size(); ++i) {
    const int64_t first = node.IntList("begin")[i];
    const int64_t size = node.IntList("shape")[i];
    const int64_t last = first + (size - 1) * node.IntList("steps")[i];
    QMILL_REQUIRE(size == 0 || (std::min(first, last) >= 0 &&
                                std::max(first, last) < x[i]),
                  "the slice leaves axis ", i, " of ", ToString(x));
  }
  return Reshaped(node, node.IntList("shape"));
}

absl::Status EvaluateSlice(const Node& node, Inputs in, Outputs out) {
  if (out[0].size() == 0) return absl::OkStatus();
  Placement from{0, DenseStrides(in[0].shape())};
  for (size_t i = 0; i < in[0].shape().size(); ++i) {
    from.offset += node.IntList("begin")[i] * from.strides[i];
    from.strides[i] *= node.IntList("steps")[i];
  }
  return Collect(in[0], from, out[0]);
}

NodeOr DropWholeSlice(const Node& node, Rewriter& rewriter) {
  const bool goes_forward =
      std::ranges::count(node.IntList("steps"), 1) == node.tensor().rank();
  return goes_forward ? DropIfSameType(node, rewriter) : nullptr;
}

}  // namespace

void AddSlice(Registrar& registrar) {
  AddMove(registrar, "slice")
      .Summary("Takes shape[i] elements from begin[i] on, steps[i] apart")
      .RequiredAttr("begin", Ints{}, AttributeRole::kPerAxis)
      .RequiredAttr("steps", Ints{}, AttributeRole::kPerAxis)
      .RequiredAttr("shape", Ints{}, AttributeRole::kPerAxis)
      .Traits(kPermutable)
      .Infer(InferSlice)
      .Attach(Evaluate{EvaluateSlice})
      .Attach(Simplification{DropWholeSlice});
}

}  // namespace qmill
