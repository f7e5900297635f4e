#include "ops/common.h"
#include "ops/movement/movement.h"
#include "qmill/ir/row_flow.h"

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

WindowAxis RowsOfPad(const Node& node) {
  return {.input = node.operand(0).shape()[1],
          .leading_pad = node.IntList("before")[1],
          .trailing_pad = node.IntList("after")[1]};
}

void PadRows(NodeSpec& spec, int64_t above, int64_t below) {
  std::get<Ints>(spec.attributes["before"])[1] = above;
  std::get<Ints>(spec.attributes["after"])[1] = below;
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
      .Attach(RowFlow{RowsOfPad, PadRows})
      .Attach(AxisFlow{.gains = GainsOfPad});
}

}  // namespace qmill
