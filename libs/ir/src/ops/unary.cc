#include <algorithm>
#include <cmath>
#include <numbers>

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

float Elu(float x, float alpha) { return x < 0 ? alpha * std::expm1(x) : x; }

// e^x itself would overflow.
float Softplus(float x) {
  return std::max(x, 0.0F) + std::log1p(std::exp(-std::fabs(x)));
}

float Gelu(float x, float, float) {
  return x / 2 * (1 + std::erf(x / std::numbers::sqrt2_v<float>));
}

// (1 + tanh(u)) / 2 is sigmoid(2u), which is quicker.
float GeluTanh(float x, float, float) {
  constexpr float kSlope =
      std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  return x / (1 + std::exp(-2 * kSlope * (x + 0.044715F * x * x * x)));
}

float Shrink(float x, float threshold, float bias) {
  if (x < -threshold) return x + bias;
  return x > threshold ? x - bias : 0;
}

constexpr UnaryOp kUnaryOps[] = {
    {"abs", "|x|", [](float x, float, float) { return std::fabs(x); }},
    {"acos", "The inverse cosine",
     [](float x, float, float) { return std::acos(x); }},
    {"acosh", "The inverse hyperbolic cosine",
     [](float x, float, float) { return std::acosh(x); }},
    {"asin", "The inverse sine",
     [](float x, float, float) { return std::asin(x); }},
    {"asinh", "The inverse hyperbolic sine",
     [](float x, float, float) { return std::asinh(x); }},
    {"atan", "The inverse tangent",
     [](float x, float, float) { return std::atan(x); }},
    {"atanh", "The inverse hyperbolic tangent",
     [](float x, float, float) { return std::atanh(x); }},
    {"ceil", "x rounded up",
     [](float x, float, float) { return std::ceil(x); }},
    {"celu", "x, or alpha * (e^(x / alpha) - 1) where x is negative",
     [](float x, float alpha, float) {
       return x < 0 ? alpha * std::expm1(x / alpha) : x;
     },
     1},
    {"cos", "The cosine", [](float x, float, float) { return std::cos(x); }},
    {"cosh", "The hyperbolic cosine",
     [](float x, float, float) { return std::cosh(x); }},
    {"elu", "x, or alpha * (e^x - 1) where x is negative",
     [](float x, float alpha, float) { return Elu(x, alpha); }, 1},
    {"erf", "The error function",
     [](float x, float, float) { return std::erf(x); }},
    {"exp", "e^x", [](float x, float, float) { return std::exp(x); }},
    {"expm1", "e^x - 1", [](float x, float, float) { return std::expm1(x); }},
    {"floor", "x rounded down",
     [](float x, float, float) { return std::floor(x); }},
    {"gelu", "x * (1 + erf(x / sqrt(2))) / 2", Gelu},
    {"gelu_tanh", "The approximation of gelu by tanh", GeluTanh},
    {"hard_sigmoid", "alpha * x + beta, clipped to [0, 1]", HardSigmoid, 2},
    {"hard_swish", "x times x / 6 + 1 / 2 clipped to [0, 1]",
     [](float x, float, float) { return x * HardSigmoid(x, 1.0F / 6, 0.5F); }},
    {"leaky_relu", "x, or alpha * x where x is negative",
     [](float x, float alpha, float) { return x < 0 ? alpha * x : x; }, 1},
    {"log", "The natural logarithm",
     [](float x, float, float) { return std::log(x); }},
    {"log1p", "log(1 + x)",
     [](float x, float, float) { return std::log1p(x); }},
    {"mish", "x * tanh(softplus(x))",
     [](float x, float, float) { return x * std::tanh(Softplus(x)); }},
    {"neg", "-x", [](float x, float, float) { return -x; }},
    {"reciprocal", "1 / x", [](float x, float, float) { return 1 / x; }},
    {"round", "x rounded to nearest, ties to even",
     [](float x, float, float) { return std::nearbyint(x); }},
    {"selu", "beta * elu(x)",
     [](float x, float alpha, float beta) { return beta * Elu(x, alpha); }, 2},
    {"shrink", "0 within [-alpha, alpha], else x moved toward 0 by beta",
     Shrink, 2},
    {"sigmoid", "1 / (1 + e^-x)",
     [](float x, float, float) { return 1 / (1 + std::exp(-x)); }},
    {"sign", "-1, 0 or 1",
     [](float x, float, float) { return x > 0   ? 1
                                        : x < 0 ? -1
                                                : x; }},
    {"silu", "x * sigmoid(x)",
     [](float x, float, float) { return x / (1 + std::exp(-x)); }},
    {"sin", "The sine", [](float x, float, float) { return std::sin(x); }},
    {"sinh", "The hyperbolic sine",
     [](float x, float, float) { return std::sinh(x); }},
    {"softplus", "log(1 + e^x)",
     [](float x, float, float) { return Softplus(x); }},
    {"softsign", "x / (1 + |x|)",
     [](float x, float, float) { return x / (1 + std::fabs(x)); }},
    {"sqrt", "The square root",
     [](float x, float, float) { return std::sqrt(x); }},
    {"tan", "The tangent", [](float x, float, float) { return std::tan(x); }},
    {"tanh", "The hyperbolic tangent",
     [](float x, float, float) { return std::tanh(x); }},
    {"thresholded_relu", "x where it is above alpha, else 0",
     [](float x, float alpha, float) { return x > alpha ? x : 0; }, 1},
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
