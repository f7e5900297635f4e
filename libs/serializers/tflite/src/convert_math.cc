// Elementwise operators, reductions and conversions.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "integer_forms.h"
#include "qmill/ir/requantization.h"
#include "qmill/ir/rewriter.h"

namespace qmill::tflite_import {
namespace {

using Function = std::function<NodeOr(SourceNode&, const NodeOr& x)>;

// On 8-bit integers, `function` runs at once on all 256 values, for a table.
NodeOr Map(const Function& function, SourceNode& node) {
  const TensorType& x = node.input(0)->tensor();
  if (!node.IsQuantized() || BitsOf(x.scalar) != 8) {
    return function(node, node.Real(0));
  }
  const int64_t first = IntegerRangeOf(x.scalar).min;
  Ints stored(256);
  std::iota(stored.begin(), stored.end(), first);
  const NodeOr points = node.Dequantize(node.Constant(
      Tensor::FromInts({x.scalar, {256}, x.quantization}, stored)));
  QMILL_ASSIGN_OR_RETURN(const Node* values,
                         node.AsOutput(function(node, points)));
  const Ints entries = values->constant()->ToInts();
  return Tabulated(node, 0, [&](int64_t i) { return entries[i - first]; });
}

Function Apply(const char* op, const Attributes& attributes = {}) {
  return [=](SourceNode& node, const NodeOr& x) {
    return node.Op(op, {x}, attributes);
  };
}

Converter Unary(const Function& function) {
  return {1, std::bind_front(Map, function)};
}

// An operator with the same operands, in floats if they have scales.
Converter Binary(const char* op) {
  return {2, [op](SourceNode& node) {
            return node.Op(op, {node.Real(0), node.Real(1)});
          }};
}

NodeOr Square(SourceNode& node, const NodeOr& x) {
  return node.Op("mul", {x, x});
}

NodeOr Clip(Range bounds, SourceNode& node) {
  if (node.IsQuantized()) return IntegerClip(node, bounds);
  return node.Op("clip", {node.Real(0)},
                 {{"min", bounds.min}, {"max", bounds.max}});
}

Converter Relu(Range bounds) { return {1, std::bind_front(Clip, bounds)}; }

NodeOr LeakyRelu(SourceNode& node) {
  const float alpha = node.options<schema::LeakyRelu>().alpha();
  if (node.IsQuantized() && alpha > 0) return IntegerLeakyRelu(node, alpha);
  return Map(Apply("leaky_relu", {{"alpha", double{alpha}}}), node);
}

NodeOr Prelu(SourceNode& node) {
  const bool is_16x8 = node.IsQuantized() &&
                       node.output().scalar == ScalarType::kInt16 &&
                       node.input(1)->constant() != nullptr &&
                       node.quantization(1).scales.size() == 1;
  if (node.IsQuantized(2) || is_16x8) return IntegerPrelu(node);
  return Binary("prelu").convert(node);
}

NodeOr HardSwish(SourceNode& node) {
  if (node.IsQuantized() && BitsOf(node.output().scalar) == 8) {
    NodeOr table = IntegerHardSwish(node);
    if (!table.ok() || *table != nullptr) return table;
  }
  return Map(Apply("hard_swish"), node);
}

template <typename Table>
NodeOr Arithmetic(const std::string& op, SourceNode& node) {
  const schema::Activation activation = node.options<Table>().activation();
  if (!node.IsQuantized(2) || op == "div") {
    return Activated(node, node.Op(op, {node.Real(0), node.Real(1)}),
                     activation);
  }
  return Lowered(node, op, {node.input(0), node.input(1)}, {}, activation);
}

NodeOr AddN(SourceNode& node) {
  NodeOr sum = node.Real(0);
  for (size_t i = 1; i < node.inputs().size(); ++i) {
    sum = node.Op("add", {sum, node.Real(i)});
  }
  return sum;
}

NodeOr SquaredDifference(SourceNode& node) {
  return Square(node, node.Op("sub", {node.Real(0), node.Real(1)}));
}

NodeOr Softmax(SourceNode& node) {
  const float beta = node.options<schema::Softmax>().beta();
  const Attributes attributes = {{"axis", node.rank() - 1}};
  if (!node.IsQuantized()) {
    const NodeOr x = node.Real(0);
    return node.Op("softmax",
                   {beta == 1 ? x : node.Op("mul", {x, node.Scalar(beta)})},
                   attributes);
  }
  Quantization scaled = node.quantization();
  scaled.scales[0] *= beta;
  QMILL_ASSIGN_OR_RETURN(const Node* x, node.Relabel(node.input(0), scaled));
  return Lowered(node, "softmax", {x}, attributes);
}

using Reducer = std::function<NodeOr(SourceNode&, const Ints& axes)>;

// `reducer` keeps the axes, with size 1.
NodeOr Reduce(const Reducer& reducer, SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const Ints listed, node.List(1));
  std::vector<bool> reduces(node.rank());
  for (int64_t axis : listed) {
    if (node.rank() == 0) break;
    QMILL_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, node.rank()));
    reduces[axis] = true;
  }
  Ints axes;
  Shape rest;
  for (int64_t axis = 0; axis < node.rank(); ++axis) {
    if (reduces[axis]) axes.push_back(axis);
    if (!reduces[axis]) rest.push_back(node.shape()[axis]);
  }
  const NodeOr reduced = reducer(node, axes);
  return node.options<schema::Reducer>().keep_rank()
             ? reduced
             : node.Reshape(reduced, std::move(rest));
}

Converter Reduction(const Reducer& reducer) {
  return {2, std::bind_front(Reduce, reducer)};
}

NodeOr Mean(SourceNode& node, const Ints& axes) {
  if (node.IsQuantized()) {
    return Lowered(node, "mean", {node.input(0)}, {{"axes", axes}});
  }
  QMILL_ASSIGN_OR_RETURN(const Node* x, node.Real(0));
  QMILL_REQUIRE(IsFloat(x->scalar()), "an integer input needs a scale");
  return node.Op("mean", {x}, {{"axes", axes}});
}

NodeOr Quantize(SourceNode& node) {
  QMILL_REQUIRE(HasScale(node.output()),
                "the result must be 8 or 16 bits, with a scale");
  const Node* x = node.input(0);
  if (IsFloat(x->scalar())) return x;
  QMILL_ASSIGN_OR_RETURN(const Requantization stage,
                         Requantization::Between(x->tensor(), node.output()));
  return Folded(node.builder().Requantize(x, stage), node.builder());
}

NodeOr Dequantize(SourceNode& node) { return node.Real(0); }

NodeOr Cast(SourceNode& node) {
  // It reads the stored numbers; the way through floats drops their scale.
  const NodeOr x = HasScale(node.input(0)->tensor())
                       ? node.Cast(node.input(0), ScalarType::kFloat32)
                       : node.input(0);
  return node.Cast(x, node.output().scalar);
}

}  // namespace

void AddMathConverters(Converters& converters) {
  converters.insert({
      {"ABS", Unary(Apply("abs"))},
      {"ADD", {2, std::bind_front(Arithmetic<schema::Add>, "add")}},
      {"ADD_N", {1, AddN}},
      {"CAST", {1, Cast}},
      {"DEQUANTIZE", {1, Dequantize}},
      {"DIV", {2, std::bind_front(Arithmetic<schema::Div>, "div")}},
      {"EXP", Unary(Apply("exp"))},
      {"HARD_SWISH", {1, HardSwish}},
      {"LEAKY_RELU", {1, LeakyRelu}},
      {"LOGISTIC", Unary(Apply("sigmoid"))},
      {"MEAN", Reduction(Mean)},
      {"MUL", {2, std::bind_front(Arithmetic<schema::Mul>, "mul")}},
      {"NEG", Unary(Apply("neg"))},
      {"PRELU", {2, Prelu}},
      {"QUANTIZE", {1, Quantize}},
      {"RELU", Relu({0, INFINITY})},
      {"RELU6", Relu({0, 6})},
      {"RELU_0_TO_1", Relu({0, 1})},
      {"RELU_N1_TO_1", Relu({-1, 1})},
      {"SOFTMAX", {1, Softmax}},
      {"SQUARE", Unary(Square)},
      {"SQUARED_DIFFERENCE", {2, SquaredDifference}},
      {"SUB", {2, std::bind_front(Arithmetic<schema::Sub>, "sub")}},
      {"TANH", Unary(Apply("tanh"))},
  });
}

}  // namespace qmill::tflite_import
