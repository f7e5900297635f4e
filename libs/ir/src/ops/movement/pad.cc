#include "ops/common.h"
#include "ops/movement/movement.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferPad(const Node& node) {
  QMILL_RETURN_IF_ERROR(CheckPerAxis(node, {"before", "after"}));
  const Tensor& fill = node.TensorAttr("fill");
  QMILL_REQUIRE(fill.size() == 1 && fill.scalar() == node.operand(0).scalar(),
                "the fill must be one ", NameOf(node.operand(0).scalar()));
  Shape shape = node.operand(0).shape();
  for (size_t i = 0; i < shape.size(); ++i) {
    const int64_t before = node.IntList("before")[i];
    const int64_t after = node.IntList("after")[i];
    QMILL_REQUIRE(before >= 0 && after >= 0, "a pad is negative");
    shape[i] += before + after;
  }
  return Reshaped(node, std::move(shape));
}

absl::Status EvaluatePad(const Node& node, Inputs in, Outputs out) {
  QMILL_RETURN_IF_ERROR(Collect(node.TensorAttr("fill"), {}, out[0]));
  Placement to{0, DenseStrides(out[0].shape())};
  for (size_t i = 0; i < in[0].shape().size(); ++i) {
    to.offset += node.IntList("before")[i] * to.strides[i];
  }
  Place(in[0], to, out[0]);
  return absl::OkStatus();
}

NodeOr LowerPad(const Node& node, const Operands& operands,
                GraphBuilder& builder) {
  TensorType type = operands[0]->tensor();
  type.shape = {};
  Attributes attributes = node.spec().attributes;
  attributes["fill"] = Tensor::FromReal(type, node.TensorAttr("fill").Real());
  return builder.Op("pad", {operands[0]}, std::move(attributes));
}

AxisFlow::Gains GainsOfPad(const Node& node) {
  return node.TensorAttr("fill").ToFloats()[0] == 0 ? AxisFlow::Gains::kFirst
                                                    : AxisFlow::Gains::kNone;
}

}  // namespace

void AddPad(Registrar& registrar) {
  AddMove(registrar, "pad", QuantRule::UnifyInputs(LowerPad))
      .Summary("Surrounds x with a fill value")
      .RequiredAttr("before", Ints{}, AttributeRole::kPerAxis)
      .RequiredAttr("after", Ints{}, AttributeRole::kPerAxis)
      .RequiredAttr("fill", Tensor())
      .Traits(kPermutable)
      .Infer(InferPad)
      .Attach(Evaluate{EvaluatePad})
      .Attach(Simplification{DropIfSameType})
      .Attach(AxisFlow{.gains = GainsOfPad});
}

}  // namespace qmill
