#include <algorithm>
#include <cmath>

#include "ops/common.h"

namespace qmill {
namespace {

struct UnaryOp {
  const char* name;
  const char* summary;
  float (*function)(float x, float alpha, float beta);
  // How many of the attributes `alpha` and `beta` it has.
  int parameters = 0;
};

float HardSigmoid(float x, float alpha, float beta) {
  return std::clamp(alpha * x + beta, 0.0F, 1.0F);
}

constexpr UnaryOp kUnaryOps[] = {
    {"abs", "|x|", [](float x, float, float) { return std::fabs(x); }},
    {"exp", "e^x", [](float x, float, float) { return std::exp(x); }},
    {"hard_sigmoid", "alpha * x + beta, clipped to [0, 1]", HardSigmoid, 2},
    {"hard_swish", "x times x / 6 + 1 / 2 clipped to [0, 1]",
     [](float x, float, float) { return x * HardSigmoid(x, 1.0F / 6, 0.5F); }},
    {"leaky_relu", "x, or alpha * x where x is negative",
     [](float x, float alpha, float) { return x < 0 ? alpha * x : x; }, 1},
    {"neg", "-x", [](float x, float, float) { return -x; }},
    {"sigmoid", "1 / (1 + e^-x)",
     [](float x, float, float) { return 1 / (1 + std::exp(-x)); }},
    {"tanh", "The hyperbolic tangent",
     [](float x, float, float) { return std::tanh(x); }},
};

absl::StatusOr<Type> InferUnary(const Node& node) {
  QMILL_REQUIRE(IsFloat(node.operand(0).scalar()), "expected a float, not ",
                NameOf(node.operand(0).scalar()));
  return SameTypeAsInput(node);
}

absl::Status EvaluateUnary(const UnaryOp& op, const Node& node, Inputs in,
                           Outputs out) {
  const auto alpha = static_cast<float>(node.Float("alpha"));
  const auto beta = static_cast<float>(node.Float("beta"));
  const auto* x = in[0].data<float>();
  std::transform(x, x + in[0].size(), out[0].mutable_data<float>(),
                 [&](float value) { return op.function(value, alpha, beta); });
  return absl::OkStatus();
}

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

}  // namespace

void AddUnaryOps(Registrar& registrar) {
  for (const UnaryOp& unary : kUnaryOps) {
    OpDef& op = registrar.AddOp(unary.name)
                    .Summary(unary.summary)
                    .Input("x")
                    .Traits(kPure | kElementwise | kPermutable)
                    .Infer(InferUnary)
                    .Attach(Evaluate{std::bind_front(EvaluateUnary, unary)})
                    .Attach(QuantRule::LookupTable());
    if (unary.parameters > 0) op.RequiredAttr("alpha", 0.0);
    if (unary.parameters > 1) op.RequiredAttr("beta", 0.0);
  }
  registrar.AddOp("clip")
      .Summary("The stored numbers, limited to [min, max]")
      .Input("x")
      .Attr("min", -HUGE_VAL)
      .Attr("max", HUGE_VAL)
      .Traits(kPure | kElementwise | kPermutable)
      .Infer(InferClip)
      .Attach(Evaluate{EvaluateClip})
      .Attach(QuantRule::UnifyInputs(LowerClip));
}

}  // namespace qmill
