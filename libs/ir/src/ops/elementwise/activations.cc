// Functions of one float that others make up, each with its value and its
// pieces.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/common.h"
#include "ops/elementwise/probe.h"
#include "ops/elementwise/unary.h"
#include "ops/pieces.h"

namespace qmill {
namespace {

using P = const Pieces&;
using X = const Node*;

enum class Extra : uint8_t { kNone, kRecognized, kScalesWithInput };

struct Composite {
  UnaryOp op;
  NodeOr (*pieces)(P p, X x, double alpha, double beta);
  Extra extra = Extra::kNone;
};

constexpr float kGeluSlope =
    std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
constexpr float kGeluCubic = 0.044715F;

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
  return x / (1 + std::exp(-2 * kGeluSlope * (x + kGeluCubic * x * x * x)));
}

float Shrink(float x, float threshold, float bias) {
  if (x < -threshold) return x + bias;
  return x > threshold ? x - bias : 0;
}

NodeOr Positive(P p, X x) { return p.Clip(x, {0, HUGE_VAL}); }
NodeOr Negative(P p, X x) { return p.Clip(x, {-HUGE_VAL, 0}); }

constexpr Composite kComposites[] = {
    {{"celu", "x, or alpha * (e^(x / alpha) - 1) where x is negative",
      [](float x, float alpha, float) {
        return x < 0 ? alpha * std::expm1(x / alpha) : x;
      },
      1},
     [](P p, X x, double alpha, double) {
       return p("add",
                {Positive(p, x),
                 p("mul", {p("expm1", {p("mul", {Negative(p, x), 1 / alpha})}),
                           alpha})});
     }},
    {{"cosh", "The hyperbolic cosine",
      [](float x, float, float) { return std::cosh(x); }},
     [](P p, X x, double, double) {
       return p("mul",
                {p("add", {p("exp", {x}), p("exp", {p("neg", {x})})}), 0.5});
     }},
    {{"elu", "x, or alpha * (e^x - 1) where x is negative",
      [](float x, float alpha, float) { return Elu(x, alpha); }, 1},
     [](P p, X x, double alpha, double) {
       return p("add", {Positive(p, x),
                        p("mul", {p("expm1", {Negative(p, x)}), alpha})});
     }},
    {{"expm1", "e^x - 1", [](float x, float, float) { return std::expm1(x); }},
     [](P p, X x, double, double) { return p("sub", {p("exp", {x}), 1.0}); }},
    {{"gelu", "x * (1 + erf(x / sqrt(2))) / 2", Gelu},
     [](P p, X x, double, double) {
       return p(
           "mul",
           {x, p("mul",
                 {p("add",
                    {p("erf", {p("mul", {x, 1 / std::numbers::sqrt2})}), 1.0}),
                  0.5})});
     },
     Extra::kRecognized},
    {{"gelu_tanh", "The approximation of gelu by tanh", GeluTanh},
     [](P p, X x, double, double) {
       return p(
           "mul",
           {x,
            p("sigmoid",
              {p("mul", {x, p("add", {p("mul", {p("mul", {x, x}),
                                                2 * kGeluSlope * kGeluCubic}),
                                      2 * kGeluSlope})})})});
     },
     Extra::kRecognized},
    {{"hard_sigmoid", "alpha * x + beta, clipped to [0, 1]", HardSigmoid, 2},
     [](P p, X x, double alpha, double beta) {
       return p.Clip(p("add", {p("mul", {x, alpha}), beta}), {0, 1});
     }},
    {{"hard_swish", "x times x / 6 + 1 / 2 clipped to [0, 1]",
      [](float x, float, float) { return x * HardSigmoid(x, 1.0F / 6, 0.5F); }},
     [](P p, X x, double, double) {
       return p("mul", {x, p("hard_sigmoid", {x},
                             {{"alpha", 1.0 / 6}, {"beta", 0.5}})});
     },
     Extra::kRecognized},
    {{"leaky_relu", "x, or alpha * x where x is negative",
      [](float x, float alpha, float) { return x < 0 ? alpha * x : x; }, 1},
     [](P p, X x, double alpha, double) {
       return p("add", {Positive(p, x), p("mul", {Negative(p, x), alpha})});
     },
     Extra::kScalesWithInput},
    {{"log1p", "log(1 + x)",
      [](float x, float, float) { return std::log1p(x); }},
     [](P p, X x, double, double) { return p("log", {p("add", {x, 1.0})}); }},
    {{"mish", "x * tanh(softplus(x))",
      [](float x, float, float) { return x * std::tanh(Softplus(x)); }},
     [](P p, X x, double, double) {
       return p("mul", {x, p("tanh", {p("softplus", {x})})});
     }},
    {{"reciprocal", "1 / x", [](float x, float, float) { return 1 / x; }},
     [](P p, X x, double, double) { return p("div", {1.0, x}); }},
    {{"selu", "beta * elu(x)",
      [](float x, float alpha, float beta) { return beta * Elu(x, alpha); }, 2},
     [](P p, X x, double alpha, double beta) {
       return p("mul", {p("elu", {x}, {{"alpha", alpha}}), beta});
     }},
    {{"shrink", "0 within [-alpha, alpha], else x moved toward 0 by beta",
      Shrink, 2},
     [](P p, X x, double alpha, double beta) {
       return p(
           "where",
           {p("less", {x, -alpha}), p("add", {x, beta}),
            p("where", {p("less", {alpha, x}), p("sub", {x, beta}), 0.0})});
     }},
    {{"sign", "-1, 0 or 1",
      [](float x, float, float) { return x > 0   ? 1
                                         : x < 0 ? -1
                                                 : x; }},
     [](P p, X x, double, double) {
       return p("where", {p("less", {0.0, x}), 1.0,
                          p("where", {p("less", {x, 0.0}), -1.0, x})});
     }},
    {{"silu", "x * sigmoid(x)",
      [](float x, float, float) { return x / (1 + std::exp(-x)); }},
     [](P p, X x, double, double) { return p("mul", {x, p("sigmoid", {x})}); },
     Extra::kRecognized},
    {{"sinh", "The hyperbolic sine",
      [](float x, float, float) { return std::sinh(x); }},
     [](P p, X x, double, double) {
       return p("mul",
                {p("sub", {p("exp", {x}), p("exp", {p("neg", {x})})}), 0.5});
     }},
    {{"softplus", "log(1 + e^x)",
      [](float x, float, float) { return Softplus(x); }},
     [](P p, X x, double, double) {
       return p("add", {Positive(p, x),
                        p("log1p", {p("exp", {p("neg", {p("abs", {x})})})})});
     }},
    {{"softsign", "x / (1 + |x|)",
      [](float x, float, float) { return x / (1 + std::fabs(x)); }},
     [](P p, X x, double, double) {
       return p("div", {x, p("add", {p("abs", {x}), 1.0})});
     }},
    {{"tan", "The tangent", [](float x, float, float) { return std::tan(x); }},
     [](P p, X x, double, double) {
       return p("div", {p("sin", {x}), p("cos", {x})});
     }},
    {{"thresholded_relu", "x where it is above alpha, else 0",
      [](float x, float alpha, float) { return x > alpha ? x : 0; }, 1},
     [](P p, X x, double alpha, double) {
       return p("where", {p("less", {alpha, x}), x, 0.0});
     }},
};

}  // namespace

void AddActivations(Registrar& registrar) {
  for (const Composite& row : kComposites) {
    OpDef& op = AddUnary(registrar, row.op);
    op.Attach(Decompose{[&row](const Node& node, GraphBuilder& builder) {
      return row.pieces(Pieces(builder), &node.operand(0), node.Float("alpha"),
                        node.Float("beta"));
    }});
    if (row.extra == Extra::kRecognized)
      op.Attach(RecognizeByValues(row.op.name));
    if (row.extra == Extra::kScalesWithInput) op.Attach(ScalesWithInput());
  }
}

}  // namespace qmill
