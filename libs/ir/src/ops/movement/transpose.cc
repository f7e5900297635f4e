#include <algorithm>
#include <numeric>

#include "ops/common.h"
#include "ops/movement/movement.h"
#include "qmill/ir/row_flow.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferTranspose(const Node& node) {
  const TensorType& x = node.operand(0).tensor();
  const Ints& permutation = node.IntList("permutation");
  Ints axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  QMILL_REQUIRE(std::ranges::is_permutation(permutation, axes),
                ToString(permutation), " is not a permutation of ", x.rank(),
                " axes");
  TensorType type = x;
  for (int64_t i = 0; i < x.rank(); ++i) {
    type.shape[i] = x.shape[permutation[i]];
    if (permutation[i] == x.quantization.axis) type.quantization.axis = i;
  }
  return type;
}

absl::Status EvaluateTranspose(const Node& node, Inputs in, Outputs out) {
  const Strides dense = DenseStrides(in[0].shape());
  Placement from;
  std::ranges::transform(node.IntList("permutation"), from.strides.begin(),
                         [&](int64_t axis) { return dense[axis]; });
  return Collect(in[0], from, out[0]);
}

int64_t SourceOfRows(const Node& node) {
  return node.IntList("permutation")[1];
}

}  // namespace

bool TransposeKeepsOrder(const Shape& shape, Ints permutation) {
  std::erase_if(permutation, [&](int64_t axis) { return shape[axis] == 1; });
  return std::ranges::is_sorted(permutation);
}

void AddTranspose(Registrar& registrar) {
  AddMove(registrar, "transpose")
      .Summary("Axis i of the result is axis permutation[i] of x")
      .RequiredAttr("permutation", Ints{})
      .Infer(InferTranspose)
      .Attach(RowFlow{.source_axis = SourceOfRows})
      .Attach(Evaluate{EvaluateTranspose});
}

}  // namespace qmill
