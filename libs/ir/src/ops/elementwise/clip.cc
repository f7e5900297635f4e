#include <algorithm>

#include "ops/common.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferClip(const Node& node) {
  QMILL_REQUIRE(node.Float("min") <= node.Float("max"), "min is above max");
  return SameTypeAsInput(node);
}

absl::Status EvaluateClip(const Node& node, Inputs in, Outputs out) {
  const double min = node.Float("min");
  const double max = node.Float("max");
  if (IsFloat(in[0].scalar())) {
    const auto* x = in[0].data<float>();
    std::transform(
        x, x + in[0].size(), out[0].mutable_data<float>(),
        [&](float value) { return std::clamp<float>(value, min, max); });
    return absl::OkStatus();
  }
  const IntegerRange all = IntegerRangeOf(in[0].scalar());
  const auto bound = [&](double value) {
    if (value <= static_cast<double>(all.min)) return all.min;
    return value >= static_cast<double>(all.max) ? all.max
                                                 : static_cast<int64_t>(value);
  };
  const IntegerRange range{bound(min), bound(max)};
  Ints values = in[0].ToInts();
  for (int64_t& value : values) value = range.Clamp(value);
  out[0].AssignInts(values);
  return absl::OkStatus();
}

NodeOr LowerClip(const Node& node, const Operands& operands,
                 GraphBuilder& builder) {
  const TensorType& type = operands[0]->tensor();
  const IntegerRange clamp =
      QuantizeBounds({node.Float("min"), node.Float("max")}, type);
  if (clamp == IntegerRangeOf(type.scalar)) return operands[0];
  return builder.Op("clip", {operands[0]},
                    {{"min", clamp.min}, {"max", clamp.max}});
}

AxisFlow::Gains GainsOfClip(const Node& node) {
  const auto is_scale_free = [&](const char* name) {
    const double bound = std::fabs(node.Float(name));
    return bound == 0 || bound >= RangeOf(ScalarType::kFloat32).max;
  };
  return is_scale_free("min") && is_scale_free("max") ? AxisFlow::Gains::kFirst
                                                      : AxisFlow::Gains::kNone;
}

}  // namespace

void AddClip(Registrar& registrar) {
  registrar.AddOp("clip")
      .Summary("The stored numbers, limited to [min, max]")
      .Input("x")
      .Attr("min", -HUGE_VAL)
      .Attr("max", HUGE_VAL)
      .Traits(kPure | kElementwise | kPermutable)
      .Infer(InferClip)
      .Attach(Evaluate{EvaluateClip})
      .Attach(QuantRule::UnifyInputs(LowerClip))
      .Attach(AxisFlow{.gains = GainsOfClip});
}

}  // namespace qmill
