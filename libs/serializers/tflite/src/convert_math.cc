// Elementwise operators and conversions.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "integer_forms.h"
#include "kernel_rules.h"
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

// A function for which TFLite Micro has a kernel in fixed point.
Converter Exact(const char* op, const Converter& otherwise,
                const Attributes& notes = {}) {
  return {1, [=](SourceNode& node) -> NodeOr {
            if (!SuitsMicro(node)) return otherwise.convert(node);
            const auto entries = tflite_rules::MicroTable(
                op, node.input(0)->tensor(), node.output(),
                node.builder().registry());
            if (!entries) return Micro(node, op, {node.input(0)});
            return Tabulated(
                node, 0, [&](int64_t x) { return (*entries)[x - INT8_MIN]; },
                notes);
          }};
}

Converter Exact(const char* op, const char* function) {
  return Exact(op, Unary(function), FunctionNotes({function}));
}

// Its table multiplies by the inverse of the scale, where `quantize` divides.
NodeOr Elu(SourceNode& node) {
  const NodeSpec elu{"elu", {}, {{"alpha", 1.0}}};
  if (!SuitsMicro(node) || node.output().scalar != ScalarType::kInt8)
    return Unary("elu", elu.attributes).convert(node);
  const Quantization& to = node.output().quantization;
  const auto entry = [&](int64_t stored) {
    const float x = DequantizeValue(stored, node.quantization().scale(),
                                    node.quantization().zero_point());
    const float steps =
        (x < 0 ? std::exp(x) - 1 : x) * (1 / static_cast<float>(to.scale()));
    return QuantizeValue(steps, 1, to.zero_point(), {INT8_MIN, INT8_MAX},
                         Ties::kAwayFromZero);
  };
  return Tabulated(node, 0, entry, FunctionNotes(elu));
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
  if (op == "div" && SuitsMicro(node, 2))
    return Activated(node,
                     Micro(node, "micro.div", {node.input(0), node.input(1)}),
                     activation);
  if (!node.IsQuantized(2) || op == "div") {
    return Activated(node, node.Op(op, {node.Real(0), node.Real(1)}),
                     activation);
  }
  return Lowered(node, op, {node.input(0), node.input(1)}, {}, activation);
}

// The end of a running sum, which rounds alike.
NodeOr IntegerAddN(SourceNode& node) {
  NodeSpec stack{.op = "concat", .attributes = {{"axis", 1}}};
  for (const Node* x : node.inputs()) {
    QMILL_ASSIGN_OR_RETURN(stack.operands.emplace_back(),
                           node.Reshape(x, {Product(node.shape()), 1}));
  }
  QMILL_ASSIGN_OR_RETURN(const Node* terms, node.Add(std::move(stack)));
  return node.Reshape(node.Slice(Micro(node, "micro.cumulative_sum", {terms}),
                                 1, std::ssize(node.inputs()) - 1, 1),
                      node.shape());
}

NodeOr AddN(SourceNode& node) {
  const auto is_alike = [&](const Node* x) {
    return x != nullptr && x->type() == node.input(0)->type();
  };
  if (node.IsQuantized() && node.output().scalar == ScalarType::kInt8 &&
      std::ranges::all_of(node.inputs(), is_alike))
    return IntegerAddN(node);
  NodeOr sum = node.Real(0);
  for (size_t i = 1; i < node.inputs().size(); ++i) {
    sum = node.Op("add", {sum, node.Real(i)});
  }
  return sum;
}

NodeOr SquaredDifference(SourceNode& node) {
  if (SuitsMicro(node, 2))
    return Micro(node, "micro.squared_difference",
                 {node.input(0), node.input(1)});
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

// TFLite compares bytes as real values in steps of 1/256. That is their order
// only if they share a scale that is no finer.
bool IsCoarselyCompared(const SourceNode& node) {
  const auto suits = [&](size_t i) {
    return BitsOf(node.input(i)->scalar()) == 8 &&
           node.quantization(i).scales.size() == 1 &&
           node.quantization(i).scale() < 1;
  };
  return suits(0) && suits(1) &&
         (node.quantization(0) != node.quantization(1) ||
          node.quantization().scale() < 0x1p-8);
}

NodeOr InWholeSteps(SourceNode& node, size_t i) {
  const Quantization& q = node.quantization(i);
  const FixedPoint ratio = FixedPoint::FromRatio(q.scale());
  Ints steps(256);
  std::iota(steps.begin(), steps.end(),
            IntegerRangeOf(node.input(i)->scalar()).min - q.zero_point());
  for (int64_t& x : steps)
    x = DoubleRound(x * 256, ratio.multiplier, ratio.shift);
  return node.Op(
      "table", {node.input(i)},
      {{"table", Tensor::FromInts({ScalarType::kInt32, {256}}, steps)}});
}

// Of inputs `first` and the next, input `i`: as it is stored if they share
// their scale with each other and with any of the output, else in floats.
NodeOr Comparable(SourceNode& node, size_t i, size_t first = 0) {
  const Quantization& q = node.quantization(first);
  if (node.output().scalar == ScalarType::kBool && first == 0 &&
      IsCoarselyCompared(node))
    return InWholeSteps(node, i);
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
  const Node* x = node.input(0);
  // Only here does the scale of an int32 count.
  if (node.output().scalar == ScalarType::kInt32) {
    QMILL_ASSIGN_OR_RETURN(const Quantization to,
                           node.tensor(node.record().outputs[0]).ReadScales());
    return Micro(node, "micro.widen", {x}, {}, to);
  }
  if (x->scalar() == ScalarType::kInt32) {
    QMILL_ASSIGN_OR_RETURN(const Quantization from,
                           node.tensor(node.record().inputs[0]).ReadScales());
    QMILL_ASSIGN_OR_RETURN(x, node.Relabel(x, from));
  }
  QMILL_REQUIRE(HasScale(node.output()), "the result needs a scale");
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
      {"ABS", Exact("micro.abs", "abs")},
      {"ADD", {2, std::bind_front(Arithmetic<schema::Add>, "add")}},
      {"ADD_N", {1, AddN}},
      {"CAST", {1, Cast}},
      {"CEIL", Unary("ceil")},
      {"COS", Unary("cos")},
      {"DEQUANTIZE", {1, Dequantize}},
      {"DIV", {2, std::bind_front(Arithmetic<schema::Div>, "div")}},
      {"ELU", {1, Elu}},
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
      {"LOGISTIC", Exact("micro.logistic", "sigmoid")},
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
      {"RSQRT", Exact("micro.rsqrt", Unary(InverseRoot))},
      {"SELECT", {3, std::bind_front(Select, false)}},
      {"SELECT_V2", {3, std::bind_front(Select, true)}},
      {"SIGN", Unary("sign")},
      {"SIN", Unary("sin")},
      {"SQRT", Unary("sqrt")},
      {"SQUARE", Unary(Square)},
      {"SQUARED_DIFFERENCE", {2, SquaredDifference}},
      {"SUB", {2, std::bind_front(Arithmetic<schema::Sub>, "sub")}},
      {"TANH", Exact("micro.tanh", "tanh")},
  });
}

}  // namespace qmill::tflite_import
