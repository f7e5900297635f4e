// Functions of one float that have no simpler pieces.

#include "ops/elementwise/unary.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "ops/common.h"

namespace qmill {
namespace {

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
    {"cos", "The cosine", [](float x, float, float) { return std::cos(x); }},
    {"erf", "The error function",
     [](float x, float, float) { return std::erf(x); }},
    {"exp", "e^x", [](float x, float, float) { return std::exp(x); }},
    {"floor", "x rounded down",
     [](float x, float, float) { return std::floor(x); }},
    {"log", "The natural logarithm",
     [](float x, float, float) { return std::log(x); }},
    {"neg", "-x", [](float x, float, float) { return -x; }},
    {"round", "x rounded to nearest, ties to even",
     [](float x, float, float) { return std::nearbyint(x); }},
    {"sigmoid", "1 / (1 + e^-x)",
     [](float x, float, float) { return 1 / (1 + std::exp(-x)); }},
    {"sin", "The sine", [](float x, float, float) { return std::sin(x); }},
    {"sqrt", "The square root",
     [](float x, float, float) { return std::sqrt(x); }},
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

}  // namespace

OpDef& AddUnary(Registrar& registrar, const UnaryOp& unary) {
  OpDef& op = registrar.AddOp(unary.name)
                  .Summary(unary.summary)
                  .Input("x")
                  .Traits(kPure | kElementwise | kPermutable)
                  .Infer(InferUnary)
                  .Attach(Evaluate{std::bind_front(EvaluateUnary, unary)})
                  .Attach(QuantRule::LookupTable());
  if (unary.parameters > 0) op.RequiredAttr("alpha", 0.0);
  if (unary.parameters > 1) op.RequiredAttr("beta", 0.0);
  return op;
}

void AddUnaryOps(Registrar& registrar) {
  for (const UnaryOp& unary : kUnaryOps) AddUnary(registrar, unary);
}

}  // namespace qmill
