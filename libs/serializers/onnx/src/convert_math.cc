#include <algorithm>
#include <cmath>
#include <numeric>

#include "source_model.h"
#include "source_node.h"

namespace qmill::onnx_import {
namespace {

NodeOr Clip(SourceNode& node) {
  Floats bounds = {node.Get("min", -HUGE_VAL), node.Get("max", HUGE_VAL)};
  for (size_t i = 0; i < 2; ++i) {
    if (node.input(i + 1) == nullptr) continue;
    QMILL_ASSIGN_OR_RETURN(const Tensor bound, node.ConstantInput(i + 1));
    QMILL_REQUIRE(bound.size() == 1, "a bound must be one number");
    bounds[i] = IsFloat(bound.scalar()) ? double{bound.ToFloats()[0]}
                                        : bound.ToInts()[0];
  }
  // Where the bounds cross, the upper one wins.
  return node.Op("clip", {node.input(0)},
                 {{"min", std::min(bounds[0], bounds[1])}, {"max", bounds[1]}});
}

NodeOr Sum(SourceNode& node) {
  NodeOr sum = node.input(0);
  for (size_t i = 1; i < node.inputs().size(); ++i)
    sum = node.Op("add", {sum, node.input(i)});
  return sum;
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
  const NodeOr product = scaled(
      node.Op("matmul", {operand(0, "transA"), operand(1, "transB")}), "alpha");
  if (node.input(2) == nullptr) return product;
  return node.Op("add", {product, scaled(node.input(2), "beta")});
}

NodeOr Softmax(SourceNode& node) {
  const bool flattens = node.opset() < 13;
  QMILL_ASSIGN_OR_RETURN(
      const int64_t axis,
      NormalizeAxis(node.Int("axis", flattens ? 1 : -1), node.rank()));
  const auto sizes = absl::MakeSpan(node.shape());
  if (!flattens || Product(sizes.subspan(axis + 1)) == 1) {
    return node.Op("softmax", {node.input(0)}, {{"axis", axis}});
  }
  // Before opset 13, all the axes from `axis` on count as one.
  Shape rows(sizes.begin(), sizes.begin() + axis);
  rows.push_back(Product(sizes.subspan(axis)));
  return node.Reshape(
      node.Op("softmax", {node.Reshape(node.input(0), rows)}, {{"axis", axis}}),
      node.shape());
}

NodeOr BatchNormalization(SourceNode& node) {
  QMILL_REQUIRE(node.Int("training_mode") == 0,
                "export the model in inference mode");
  return node.Add(
      {.op = "batch_norm",
       .operands = node.inputs(),
       .attributes = {{"axis", 1}, {"epsilon", node.Get("epsilon", 1e-5)}}});
}

NodeOr ReduceMean(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(Ints axes, node.ListFrom("axes", 1));
  if (axes.empty() && node.Int("noop_with_empty_axes") == 0) {
    axes.resize(node.rank());
    std::iota(axes.begin(), axes.end(), 0);
  }
  for (int64_t& axis : axes) {
    QMILL_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, node.rank()));
  }
  QMILL_REQUIRE(IsFloat(node.input(0)->scalar()), "only floats are supported");
  const NodeOr mean = node.Op("mean", {node.input(0)}, {{"axes", axes}});
  if (node.Int("keepdims", 1) != 0) return mean;
  Shape shape;
  for (int64_t axis = 0; axis < node.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0)
      shape.push_back(node.shape()[axis]);
  }
  return node.Reshape(mean, std::move(shape));
}

NodeOr Cast(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const ScalarType to, ScalarTypeOf(node.Int("to")));
  return node.Op("cast", {node.input(0)}, {{"to", std::string(NameOf(to))}});
}

NodeOr Dropout(SourceNode& node) {
  if (node.input(2) == nullptr) return node.input(0);
  QMILL_ASSIGN_OR_RETURN(const Tensor training, node.ConstantInput(2));
  QMILL_REQUIRE(training.ToInts() == Ints{0},
                "export the model in inference mode");
  return node.input(0);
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
      {"Abs", Direct("abs", 1)},
      {"Add", Direct("add", 2)},
      {"BatchNormalization", {5, BatchNormalization}},
      {"Cast", {1, Cast}},
      {"Clip", {1, Clip}},
      {"Div", Direct("div", 2)},
      {"Dropout", {1, Dropout}},
      {"Exp", Direct("exp", 1)},
      {"Gemm", {2, Gemm}},
      {"HardSigmoid",
       Direct("hard_sigmoid", 1, {{"alpha", 0.2F}, {"beta", 0.5}})},
      {"HardSwish", Direct("hard_swish", 1)},
      {"LeakyRelu", Direct("leaky_relu", 1, {{"alpha", 0.01F}})},
      {"MatMul", {2, MatMul}},
      {"Mul", Direct("mul", 2)},
      {"Neg", Direct("neg", 1)},
      {"PRelu", Direct("prelu", 2)},
      {"ReduceMean", {1, ReduceMean}},
      {"Relu", Direct("clip", 1, {{"min", 0.0}})},
      {"Sigmoid", Direct("sigmoid", 1)},
      {"Softmax", {1, Softmax}},
      {"Sub", Direct("sub", 2)},
      {"Sum", {1, Sum}},
      {"Tanh", Direct("tanh", 1)},
  });
}

}  // namespace qmill::onnx_import
