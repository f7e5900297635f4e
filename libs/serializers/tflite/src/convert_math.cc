// Elementwise operators and conversions.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "integer_forms.h"
#include "qmill/ir/lookup_table.h"
#include "qmill/ir/requantization.h"
#include "qmill/ir/rewriter.h"

namespace qmill::tflite_import {
namespace {

using Function = std::function<NodeOr(SourceNode&, const NodeOr& x)>;

// On 8-bit integers, `function` runs at once on all 256 values, for a table.
NodeOr Map(const Function& function, const Attributes& notes,
           SourceNode& node) {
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
  return Tabulated(
      node, 0, [&](int64_t i) { return entries[i - first]; }, notes);
}

Converter Unary(const char* op, const Attributes& attributes = {}) {
  const Function apply = [=](SourceNode& node, const NodeOr& x) {
    return node.Op(op, {x}, attributes);
  };
  return {1, std::bind_front(Map, apply, FunctionNotes({op, {}, attributes}))};
}

Converter Unary(const Function& function) {
  return {1, std::bind_front(Map, function, Attributes())};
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
  return Unary("leaky_relu", {{"alpha", double{alpha}}}).convert(node);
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
  return Unary("hard_swish").convert(node);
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

NodeOr Gelu(SourceNode& node) {
  const bool approximate = node.options<schema::Gelu>().approximate();
  return Unary(approximate ? "gelu_tanh" : "gelu").convert(node);
}

NodeOr InverseRoot(SourceNode& node, const NodeOr& x) {
  return node.Op("reciprocal", {node.Op("sqrt", {x})});
}

NodeOr FloorDiv(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const Node* a, node.Real(0));
  const NodeOr b = node.Real(1);
  if (IsFloat(a->scalar())) return node.Op("floor", {node.Op("div", {a, b})});
  return node.Op("div", {node.Op("sub", {a, node.Op("mod", {a, b})}), b});
}

// Of inputs `first` and the next, input `i`: as it is stored if they share
// their scale with each other and with any of the output, else in floats.
NodeOr Comparable(SourceNode& node, size_t i, size_t first = 0) {
  const Quantization& q = node.quantization(first);
  const bool alike =
      q == node.quantization(first + 1) &&
      (!HasScale(node.output()) || q == node.output().quantization);
  return alike ? node.input(i) : node.Real(i);
}

Converter Comparison(const char* op, bool swaps = false) {
  return {2, [=](SourceNode& node) {
            return node.Op(op, {Comparable(node, swaps ? 1 : 0),
                                Comparable(node, swaps ? 0 : 1)});
          }};
}

NodeOr Not(SourceNode& node, const NodeOr& x) {
  return node.Op("equal", {x, node.Constant(Tensor({ScalarType::kBool}))});
}

NodeOr NotEqual(SourceNode& node) {
  return Not(node, Comparison("equal").convert(node));
}

// Without `broadcasts`, a vector of conditions lies along the first axis.
NodeOr Select(bool broadcasts, SourceNode& node) {
  Shape shape = node.shape();
  if (!broadcasts && node.rank() == 1 && node.rank(1) > 1) {
    shape.resize(node.rank(1), 1);
  }
  return node.Op("where", {node.Reshape(node.input(0), std::move(shape)),
                           Comparable(node, 1, 1), Comparable(node, 2, 1)});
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
      {"ABS", Unary("abs")},
      {"ADD", {2, std::bind_front(Arithmetic<schema::Add>, "add")}},
      {"ADD_N", {1, AddN}},
      {"CAST", {1, Cast}},
      {"CEIL", Unary("ceil")},
      {"COS", Unary("cos")},
      {"DEQUANTIZE", {1, Dequantize}},
      {"DIV", {2, std::bind_front(Arithmetic<schema::Div>, "div")}},
      {"ELU", Unary("elu", {{"alpha", 1.0}})},
      {"EQUAL", Comparison("equal")},
      {"EXP", Unary("exp")},
      {"FLOOR", Unary("floor")},
      {"FLOOR_DIV", {2, FloorDiv}},
      {"FLOOR_MOD", Binary("mod")},
      {"GELU", {1, Gelu}},
      {"GREATER", Comparison("less", true)},
      {"GREATER_EQUAL", Comparison("less_equal", true)},
      {"HARD_SWISH", {1, HardSwish}},
      {"LEAKY_RELU", {1, LeakyRelu}},
      {"LESS", Comparison("less")},
      {"LESS_EQUAL", Comparison("less_equal")},
      {"LOG", Unary("log")},
      {"LOGICAL_AND", Binary("bitwise_and")},
      {"LOGICAL_NOT", Unary(Not)},
      {"LOGICAL_OR", Binary("bitwise_or")},
      {"LOGISTIC", Unary("sigmoid")},
      {"MAXIMUM", Comparison("maximum")},
      {"MINIMUM", Comparison("minimum")},
      {"MUL", {2, std::bind_front(Arithmetic<schema::Mul>, "mul")}},
      {"NEG", Unary("neg")},
      {"NOT_EQUAL", {2, NotEqual}},
      {"POW", Binary("pow")},
      {"PRELU", {2, Prelu}},
      {"QUANTIZE", {1, Quantize}},
      {"RELU", Relu({0, INFINITY})},
      {"RELU6", Relu({0, 6})},
      {"RELU_0_TO_1", Relu({0, 1})},
      {"RELU_N1_TO_1", Relu({-1, 1})},
      {"ROUND", Unary("round")},
      {"RSQRT", Unary(InverseRoot)},
      {"SELECT", {3, std::bind_front(Select, false)}},
      {"SELECT_V2", {3, std::bind_front(Select, true)}},
      {"SIGN", Unary("sign")},
      {"SIN", Unary("sin")},
      {"SQRT", Unary("sqrt")},
      {"SQUARE", Unary(Square)},
      {"SQUARED_DIFFERENCE", {2, SquaredDifference}},
      {"SUB", {2, std::bind_front(Arithmetic<schema::Sub>, "sub")}},
      {"TANH", Unary("tanh")},
  });
}

}  // namespace qmill::tflite_import
