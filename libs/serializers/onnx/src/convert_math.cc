#include <algorithm>
#include <cmath>

#include "source_model.h"
#include "source_node.h"

namespace qmill::onnx_import {
namespace {

NodeOr ClipByTensors(SourceNode& node) {
  NodeOr x = node.input(0);
  if (node.input(1) != nullptr) x = node.Op("maximum", {x, node.input(1)});
  if (node.input(2) != nullptr) x = node.Op("minimum", {x, node.input(2)});
  return x;
}

NodeOr Clip(SourceNode& node) {
  Floats bounds = {node.Get("min", -HUGE_VAL), node.Get("max", HUGE_VAL)};
  for (size_t i = 0; i < 2; ++i) {
    if (node.input(i + 1) == nullptr) continue;
    if (node.input(i + 1)->constant() == nullptr) return ClipByTensors(node);
    const Tensor& bound = *node.input(i + 1)->constant();
    QMILL_REQUIRE(bound.size() == 1, "a bound must be one number");
    bounds[i] = IsFloat(bound.scalar()) ? double{bound.ToFloats()[0]}
                                        : bound.ToInts()[0];
  }
  // Where the bounds cross, the upper one wins.
  return node.Op("clip", {node.input(0)},
                 {{"min", std::min(bounds[0], bounds[1])}, {"max", bounds[1]}});
}

// Combines any number of inputs, from the left.
NodeOr Chain(const char* op, SourceNode& node) {
  NodeOr result = node.input(0);
  for (size_t i = 1; i < node.inputs().size(); ++i)
    result = node.Op(op, {result, node.input(i)});
  return result;
}

NodeOr Mean(SourceNode& node) {
  return node.Op("div",
                 {Chain("add", node), node.Scalar(node.inputs().size())});
}

bool TakesFloats(const SourceNode& node) {
  return IsFloat(node.input(0)->scalar());
}

NodeOr Neg(SourceNode& node) {
  const Node* x = node.input(0);
  return TakesFloats(node) ? node.Op("neg", {x})
                           : node.Op("sub", {node.ScalarLike(x, 0), x});
}

NodeOr Abs(SourceNode& node) {
  const Node* x = node.input(0);
  if (x->scalar() == ScalarType::kUint8) return x;
  return TakesFloats(node) ? node.Op("abs", {x})
                           : node.Op("maximum", {x, Neg(node)});
}

NodeOr Sign(SourceNode& node) {
  return TakesFloats(node)
             ? node.Op("sign", {node.input(0)})
             : node.Op("clip", {node.input(0)}, {{"min", -1}, {"max", 1}});
}

// The result has the type of the base.
NodeOr Pow(SourceNode& node) {
  const ScalarType base = node.input(0)->scalar();
  const ScalarType common =
      IsFloat(node.input(1)->scalar()) ? ScalarType::kFloat32 : base;
  return node.Cast(node.Op("pow", {node.Cast(node.input(0), common),
                                   node.Cast(node.input(1), common)}),
                   base);
}

NodeOr Mod(SourceNode& node) {
  return Chain(node.Int("fmod") != 0 ? "remainder" : "mod", node);
}

NodeOr BitShift(SourceNode& node) {
  const std::string direction = node.Text("direction");
  QMILL_REQUIRE(direction == "LEFT" || direction == "RIGHT",
                "the direction must be LEFT or RIGHT");
  return Chain(direction == "LEFT" ? "shift_left" : "shift_right", node);
}

NodeOr Invert(SourceNode& node, const NodeOr& x) {
  if (!x.ok()) return x;
  return node.Op("bitwise_xor",
                 {x, node.Constant(Tensor::FromInts({(*x)->scalar()}, {-1}))});
}

NodeOr Not(SourceNode& node) { return Invert(node, node.input(0)); }

NodeOr Swapped(const char* op, SourceNode& node) {
  return node.Op(op, {node.input(1), node.input(0)});
}

NodeOr IsNan(SourceNode& node) {
  return Invert(node, node.Op("equal", {node.input(0), node.input(0)}));
}

NodeOr IsInf(SourceNode& node) {
  // Nothing equals a NaN.
  const auto detect = [&](const char* flag, float infinity) {
    return node.Op(
        "equal",
        {node.input(0), node.Scalar(node.Int(flag, 1) != 0 ? infinity : NAN)});
  };
  return node.Op("bitwise_or", {detect("detect_negative", -HUGE_VALF),
                                detect("detect_positive", HUGE_VALF)});
}

NodeOr Gelu(SourceNode& node) {
  const std::string approximate = node.Text("approximate", "none");
  QMILL_REQUIRE(approximate == "none" || approximate == "tanh",
                "approximation '", approximate, "' is not supported");
  return node.Op(approximate == "tanh" ? "gelu_tanh" : "gelu", {node.input(0)});
}

NodeOr AfterBias(const char* op, SourceNode& node) {
  return node.Op(
      op, {node.input(1) == nullptr ? node.input(0) : Chain("add", node)});
}

NodeOr Swish(double usual_alpha, SourceNode& node) {
  const Node* x = node.input(0);
  const double alpha = node.Get("alpha", usual_alpha);
  if (alpha == 1) return node.Op("silu", {x});
  return node.Op(
      "mul",
      {x, node.Op("sigmoid", {node.Op("mul", {x, node.Scalar(alpha)})})});
}

Converter Gated(const std::function<NodeOr(SourceNode&)>& activation) {
  return {2, [=](SourceNode& node) {
            return node.Op("mul", {activation(node), node.input(1)});
          }};
}

// Each row by the weights of the experts that were chosen for it.
NodeOr GroupedMatMul(SourceNode& node) {
  QMILL_REQUIRE(node.rank() == 2 && node.rank(1) == 3 && node.rank(2) == 2,
                "expected rows, a stack of matrices, and indices for each row");
  const auto chosen = [&](const NodeOr& stack) {
    return node.Op("gather", {stack, node.input(2)}, {{"axis", 0}});
  };
  QMILL_ASSIGN_OR_RETURN(const Node* weights,
                         node.Int("transB") != 0
                             ? node.Transpose(node.input(1), {0, 2, 1})
                             : node.input(1));
  const NodeOr rows =
      node.Reshape(node.input(0), {node.shape()[0], 1, 1, node.shape()[1]});
  const NodeOr y =
      node.Reshape(node.Op("matmul", {rows, chosen(weights)}),
                   {node.shape()[0], node.shape(2)[1], weights->shape()[2]});
  return node.input(3) != nullptr ? node.Op("add", {y, chosen(node.input(3))})
                                  : y;
}

NodeOr Selu(SourceNode& node) {
  return node.Op("selu", {node.input(0)},
                 {{"alpha", node.Get("alpha", 1.67326319217681884765625)},
                  {"beta", node.Get("gamma", 1.05070102214813232421875)}});
}

NodeOr Shrink(SourceNode& node) {
  return node.Op(
      "shrink", {node.input(0)},
      {{"alpha", node.Get("lambd", 0.5)}, {"beta", node.Get("bias", 0.0)}});
}

NodeOr MatMul(SourceNode& node) {
  QMILL_REQUIRE(node.rank(0) > 0 && node.rank(1) > 0, "an operand is a scalar");
  // A vector is a matrix of one row or column, which the result loses again.
  const bool a_is_vector = node.rank(0) == 1;
  const bool b_is_vector = node.rank(1) == 1;
  const NodeOr a = a_is_vector
                       ? node.Reshape(node.input(0), {1, node.shape(0)[0]})
                       : node.input(0);
  const NodeOr b = b_is_vector
                       ? node.Reshape(node.input(1), {node.shape(1)[0], 1})
                       : node.input(1);
  QMILL_ASSIGN_OR_RETURN(const Node* product, node.Op("matmul", {a, b}));
  Shape shape = product->shape();
  if (a_is_vector) shape.erase(shape.end() - 2);
  if (b_is_vector) shape.pop_back();
  return node.Reshape(product, std::move(shape));
}

NodeOr Gemm(SourceNode& node) {
  const auto operand = [&](size_t i, const char* flag) {
    return node.Int(flag) != 0 ? node.Transpose(node.input(i), {1, 0})
                               : node.input(i);
  };
  const auto scaled = [&](const NodeOr& x, const char* name) {
    const double factor = node.Get(name, 1.0);
    return factor == 1 ? x : node.Op("mul", {x, node.Scalar(factor)});
  };
  NodeOr product = scaled(
      node.Op("matmul", {operand(0, "transA"), operand(1, "transB")}), "alpha");
  // A beta of 0 leaves out even a C that is not finite.
  if (node.Get("beta", 1.0) == 0 || node.input(2) == nullptr) return product;
  return node.Op("add", {product, scaled(node.input(2), "beta")});
}

NodeOr AlongAxis(const std::string& op, SourceNode& node, const NodeOr& x,
                 int64_t axis) {
  if (op != "hardmax" || !x.ok()) return node.Op(op, {x}, {{"axis", axis}});
  const TensorType& type = (*x)->tensor();
  return node.Cast(
      node.Op("equal", {node.Op("arg_max", {x}, {{"axis", axis}}),
                        node.Iota(type.shape[axis], axis, type.rank())}),
      type.scalar);
}

// Softmax, LogSoftmax and Hardmax.
NodeOr Softmax(const char* op, SourceNode& node) {
  const bool flattens = node.opset() < 13;
  QMILL_ASSIGN_OR_RETURN(const int64_t axis, node.Axis(flattens ? 1 : -1));
  const auto sizes = absl::MakeSpan(node.shape());
  if (!flattens || Product(sizes.subspan(axis + 1)) == 1) {
    return AlongAxis(op, node, node.input(0), axis);
  }
  // Before opset 13, all the axes from `axis` on count as one.
  Shape rows(sizes.begin(), sizes.begin() + axis);
  rows.push_back(Product(sizes.subspan(axis)));
  return node.Reshape(
      AlongAxis(op, node, node.Reshape(node.input(0), rows), axis),
      node.shape());
}

NodeOr CastLike(SourceNode& node) {
  QMILL_REQUIRE(node.extras().elements[1] == 0,
                "nothing can be cast to 4 bits or uint16");
  return node.Cast(node.input(0), node.input(1)->scalar());
}

NodeOr Cast(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const ScalarType to, ScalarTypeOf(node.Int("to")));
  return node.Cast(node.input(0), to);
}

NodeOr Dropout(SourceNode& node) {
  if (node.input(2) != nullptr) {
    QMILL_ASSIGN_OR_RETURN(const int64_t training, node.IntInput(2));
    QMILL_REQUIRE(training == 0, "export the model in inference mode");
  }
  if (node.extras().outputs < 2) return node.input(0);
  const ScalarType mask =
      node.opset() < 10 ? node.input(0)->scalar() : ScalarType::kBool;
  return node.Tuple(
      {node.input(0),
       node.Op("broadcast", {node.Constant(Tensor::FromInts({mask}, {1}))},
               {{"shape", node.shape()}})});
}

// An operator with the same operands, whose float attributes have these
// defaults.
Converter Direct(const char* op, size_t inputs,
                 const std::map<std::string, double>& defaults = {}) {
  return {inputs, [=](SourceNode& node) {
            NodeSpec spec{.op = op, .operands = node.inputs()};
            for (const auto& [name, fallback] : defaults) {
              spec.attributes[name] = node.Get(name, fallback);
            }
            return node.Add(std::move(spec));
          }};
}

}  // namespace

void AddMathConverters(Converters& converters) {
  converters.insert({
      {"Abs", {1, Abs}},
      {"Acos", Direct("acos", 1)},
      {"Acosh", Direct("acosh", 1)},
      {"Add", Direct("add", 2)},
      {"And", Direct("bitwise_and", 2)},
      {"Asin", Direct("asin", 1)},
      {"Asinh", Direct("asinh", 1)},
      {"Atan", Direct("atan", 1)},
      {"Atanh", Direct("atanh", 1)},
      {"BitShift", {2, BitShift}},
      {"BitwiseAnd", Direct("bitwise_and", 2)},
      {"BitwiseNot", {1, Not}},
      {"BitwiseOr", Direct("bitwise_or", 2)},
      {"BitwiseXor", Direct("bitwise_xor", 2)},
      {"Cast", {1, Cast}},
      {"CastLike", {2, CastLike}},
      {"Ceil", Direct("ceil", 1)},
      {"Celu", Direct("celu", 1, {{"alpha", 1.0}})},
      {"Clip", {1, Clip}},
      {"Cos", Direct("cos", 1)},
      {"Cosh", Direct("cosh", 1)},
      {"Div", Direct("div", 2)},
      {"Dropout", {1, Dropout}},
      {"Elu", Direct("elu", 1, {{"alpha", 1.0}})},
      {"Equal", Direct("equal", 2)},
      {"Erf", Direct("erf", 1)},
      {"Exp", Direct("exp", 1)},
      {"Expm1", Direct("expm1", 1)},
      {"Floor", Direct("floor", 1)},
      {"GeGLU", Gated(Gelu)},
      {"Gelu", {1, Gelu}},
      {"GroupedMatMul", {3, GroupedMatMul}},
      {"Gemm", {2, Gemm}},
      {"Greater", {2, std::bind_front(Swapped, "less")}},
      {"GreaterOrEqual", {2, std::bind_front(Swapped, "less_equal")}},
      {"HardSigmoid",
       Direct("hard_sigmoid", 1, {{"alpha", 0.2F}, {"beta", 0.5}})},
      {"HardSwish", Direct("hard_swish", 1)},
      {"Hardmax", {1, std::bind_front(Softmax, "hardmax")}},
      {"IsInf", {1, IsInf}},
      {"IsNaN", {1, IsNan}},
      {"LeakyRelu", Direct("leaky_relu", 1, {{"alpha", 0.01F}})},
      {"Less", Direct("less", 2)},
      {"LessOrEqual", Direct("less_equal", 2)},
      {"Log", Direct("log", 1)},
      {"Log1p", Direct("log1p", 1)},
      {"LogSoftmax", {1, std::bind_front(Softmax, "log_softmax")}},
      {"MatMul", {2, MatMul}},
      {"Max", {1, std::bind_front(Chain, "maximum")}},
      {"Mean", {1, Mean}},
      {"Min", {1, std::bind_front(Chain, "minimum")}},
      {"Mish", Direct("mish", 1)},
      {"Mod", {2, Mod}},
      {"Mul", Direct("mul", 2)},
      {"Neg", {1, Neg}},
      {"Not", {1, Not}},
      {"Or", Direct("bitwise_or", 2)},
      {"PRelu", Direct("prelu", 2)},
      {"Pow", {2, Pow}},
      {"Reciprocal", Direct("reciprocal", 1)},
      {"Relu", Direct("clip", 1, {{"min", 0.0}})},
      {"Round", Direct("round", 1)},
      {"Selu", {1, Selu}},
      {"Shrink", {1, Shrink}},
      {"Sigmoid", Direct("sigmoid", 1)},
      {"Sign", {1, Sign}},
      {"Sin", Direct("sin", 1)},
      {"Sinh", Direct("sinh", 1)},
      {"Softmax", {1, std::bind_front(Softmax, "softmax")}},
      {"Softplus", Direct("softplus", 1)},
      {"Softsign", Direct("softsign", 1)},
      {"Sqrt", Direct("sqrt", 1)},
      {"Sub", Direct("sub", 2)},
      {"Sum", {1, std::bind_front(Chain, "add")}},
      {"SwiGLU", Gated(std::bind_front(Swish, 1.0))},
      {"Swish", {1, std::bind_front(Swish, 1.0)}},
      {"Tan", Direct("tan", 1)},
      {"Tanh", Direct("tanh", 1)},
      {"ThresholdedRelu", Direct("thresholded_relu", 1, {{"alpha", 1.0}})},
      {"Where", Direct("where", 3)},
      {"Xor", Direct("bitwise_xor", 2)},
      {"com.microsoft::BiasGelu", {2, std::bind_front(AfterBias, "gelu")}},
      {"com.microsoft::FastGelu", {1, std::bind_front(AfterBias, "gelu_tanh")}},
      {"com.microsoft::Gelu", Direct("gelu", 1)},
      {"com.microsoft::QuickGelu", {1, std::bind_front(Swish, 1.702)}},
  });
}

}  // namespace qmill::onnx_import
