#include "ops/common.h"
#include "ops/movement/movement.h"
#include "qmill/ir/row_flow.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferConcat(const Node& node) {
  const int64_t axis = node.Int("axis");
  TensorType expected = node.operand(0).tensor();
  QMILL_RETURN_IF_ERROR(CheckAxis(axis, expected));
  int64_t total = 0;
  for (const Node* operand : node.operands()) {
    if (operand->tensor().rank() == expected.rank()) {
      total += expected.shape[axis] = operand->shape()[axis];
    }
    QMILL_REQUIRE(operand->tensor() == expected, "cannot join ",
                  ToString(operand->tensor()), " to ",
                  ToString(node.operand(0).tensor()), " on axis ", axis);
  }
  expected.shape[axis] = total;
  return Reshaped(node, expected.shape);
}

absl::Status EvaluateConcat(const Node& node, Inputs in, Outputs out) {
  const int64_t axis = node.Int("axis");
  Placement to{0, DenseStrides(out[0].shape())};
  for (const Tensor& x : in) {
    Place(x, to, out[0]);
    to.offset += x.shape()[axis] * to.strides[axis];
  }
  return absl::OkStatus();
}

NodeOr DropConcatOfOne(const Node& node, Rewriter& rewriter) {
  return node.operands().size() == 1 ? DropIfSameType(node, rewriter) : nullptr;
}

}  // namespace

void AddConcat(Registrar& registrar) {
  AddMove(registrar, "concat", QuantRule::UnifyInputs())
      .Summary("Joins tensors of one type and scale along an axis")
      .VariadicInput("more")
      .RequiredAttr("axis", 0, AttributeRole::kAxes)
      .Traits(kPermutable)
      .Infer(InferConcat)
      .Attach(Evaluate{EvaluateConcat})
      .Attach(RowFlow{})
      .Attach(Simplification{DropConcatOfOne});
}

}  // namespace qmill
