// Each quantized operator is written as its definition reads: dequantize, a
// float operator, quantize. RecoverIntegerOperators then makes it integer.

#include <algorithm>

#include "qmill/ir/rewriter.h"
#include "quantized/quantized.h"
#include "source_model.h"

namespace qmill::onnx_import {
namespace {

// The scale at input `i`, and the optional zero point after it. Several lie
// along `axis` of `x`.
absl::StatusOr<Quantization> ReadQuantization(const SourceNode& node, size_t i,
                                              const Node& x, int64_t axis) {
  QMILL_ASSIGN_OR_RETURN(const Tensor scale, node.ConstantInput(i));
  QMILL_REQUIRE(
      scale.size() == 1 || (scale.size() > 1 && scale.type().rank() == 1),
      "a scale must be one number or a vector, not ", ToString(scale.shape()));
  const std::vector<float> scales = scale.ToFloats();
  Quantization q{{scales.begin(), scales.end()}, Ints(scales.size())};
  if (node.input(i + 1) != nullptr) {
    QMILL_ASSIGN_OR_RETURN(const Tensor zero_point, node.ConstantInput(i + 1));
    q.zero_points = zero_point.ToInts();
    if (zero_point.size() == 1) {
      q.zero_points.assign(scales.size(), zero_point.ToInts()[0]);
    }
  }
  if (scales.size() > 1) {
    QMILL_ASSIGN_OR_RETURN(q.axis, NormalizeAxis(axis, x.tensor().rank()));
  }
  return q;
}

// Not folded, so that weights stay integers.
NodeOr Dequantized(SourceNode& node, const Node* x, const Quantization& q) {
  GraphBuilder& builder = node.builder();
  const TensorType type{x->scalar(), x->shape(), q};
  if (x->tensor() == type) return builder.Dequantize(x);
  QMILL_RETURN_IF_ERROR(type.Validate());
  return builder.Dequantize(
      x->constant() != nullptr
          ? builder.Constant(x->constant()->View(type))
          : builder.Op("reshape", {x}, {{"shape", x->shape()}}, q));
}

// Input `i` in floats, by the scale and zero point that follow it.
NodeOr Real(SourceNode& node, size_t i, int64_t axis = 1) {
  const Node* x = node.input(i);
  QMILL_REQUIRE(x != nullptr, "input ", i, " is missing");
  QMILL_ASSIGN_OR_RETURN(const Quantization q,
                         ReadQuantization(node, i + 1, *x, axis));
  return Dequantized(node, x, q);
}

// By the scale at input `i`, into the type of its zero point or else `type`.
NodeOr Quantized(SourceNode& node, const NodeOr& x, size_t i, ScalarType type,
                 int64_t axis = 1) {
  if (!x.ok()) return x;
  QMILL_ASSIGN_OR_RETURN(const Quantization q,
                         ReadQuantization(node, i, **x, axis));
  if (node.input(i + 1) != nullptr) type = node.input(i + 1)->scalar();
  return Folded(node.builder().Quantize(x, type, q), node.builder());
}

// Runs the converter of a float operator on other inputs.
NodeOr Delegate(const Converter& converter, SourceNode& node,
                const std::vector<NodeOr>& inputs, Attributes attributes) {
  Values values;
  for (const NodeOr& input : inputs) {
    if (!input.ok()) return input;
    if (*input != nullptr) values.push_back(*input);
  }
  // Softmax changed its meaning, so its quantized form says which is meant.
  SourceNode inner = node.Inner(node.Int("opset", node.opset()),
                                std::move(values), std::move(attributes));
  return converter.convert(inner);
}

// Whether the scales and zero points of a conversion can be those of a type.
bool HasPlainScales(const SourceNode& node) {
  const auto is_fixed = [](const Node* x) {
    return x == nullptr || x->constant() != nullptr;
  };
  return node.Int("block_size") == 0 && is_fixed(node.input(1)) &&
         is_fixed(node.input(2));
}

NodeOr QuantizeLinear(SourceNode& node) {
  const int64_t axis = node.Int("axis", 1);
  int64_t element = node.Int("output_dtype");
  ScalarType type = ScalarType::kUint8;
  if (node.input(2) != nullptr) {
    element = node.extras().elements[2];
    type = node.input(2)->scalar();
  } else if (element != 0) {
    QMILL_ASSIGN_OR_RETURN(type, StorageTypeOf(element));
  }
  if (!HasPlainScales(node) || element == kUint16 || element == kUint4 ||
      type == ScalarType::kInt4) {
    return QuantizeByFormula(node, element, type);
  }
  return Quantized(node, node.Cast(node.input(0), ScalarType::kFloat32), 1,
                   type, axis);
}

NodeOr DequantizeLinear(SourceNode& node) {
  const int64_t axis = node.Int("axis", 1);
  // Only a bias or weights are meant to be wide, or to have 4 bits.
  const ScalarType type = node.input(0)->scalar();
  const bool is_odd = node.input(0)->constant() == nullptr &&
                      (IsWide(type) || type == ScalarType::kInt4);
  QMILL_RETURN_IF_ERROR(
      ScalarTypeOf(std::max<int64_t>(node.Int("output_dtype"), 1)).status());
  if (!HasPlainScales(node) || is_odd || node.extras().elements[0] == kUint16)
    return DequantizeByFormula(node);
  return Real(node, 0, axis);
}

// Input `i`, which may be left out, is an int32 bias in the scale of x times
// that of the weights. Both are `dequantize` nodes.
NodeOr RealBias(SourceNode& node, size_t i, const Node& x,
                const Node& weights) {
  const Node* bias = node.input(i);
  if (bias == nullptr) return nullptr;
  const Quantization& of_x = x.operand(0).tensor().quantization;
  QMILL_REQUIRE(!of_x.per_channel(), "the input must have one scale");
  Quantization q = weights.operand(0).tensor().quantization;
  for (double& scale : q.scales) scale *= of_x.scale();
  std::ranges::fill(q.zero_points, 0);
  if (q.per_channel()) q.axis = bias->tensor().rank() - 1;
  return Dequantized(node, bias, q);
}

NodeOr QLinearConv(const Converter& conv, SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const Node* x, Real(node, 0));
  QMILL_ASSIGN_OR_RETURN(const Node* weights, Real(node, 3, 0));
  const NodeOr sum =
      Delegate(conv, node, {x, weights, RealBias(node, 8, *x, *weights)},
               node.attributes());
  return Quantized(node, sum, 6, node.input(0)->scalar());
}

// QLinearMatMul, QLinearAdd and QLinearMul.
NodeOr QLinearBinary(const Converter& op, SourceNode& node) {
  const NodeOr result =
      Delegate(op, node, {Real(node, 0, -2), Real(node, 3, -1)}, {});
  return Quantized(node, result, 6, node.input(0)->scalar());
}

NodeOr QLinearUnary(const Converter& op, SourceNode& node) {
  const bool channels_last = node.Int("channels_last") != 0;
  QMILL_REQUIRE(!channels_last || node.rank() >= 3, "the input is no image");
  const int64_t last = node.rank() - 1;
  NodeOr x = Real(node, 0);
  if (channels_last) x = node.MoveAxis(x, last, 1);
  Attributes attributes = node.attributes();
  attributes.try_emplace("axis", -1);
  x = Delegate(op, node, {x}, std::move(attributes));
  if (channels_last) x = node.MoveAxis(x, 1, last);
  return Quantized(node, x, 3, node.input(0)->scalar());
}

NodeOr QLinearConcat(const Converter& concat, SourceNode& node) {
  std::vector<NodeOr> parts;
  for (size_t i = 2; i < node.inputs().size(); i += 3) {
    parts.push_back(Real(node, i));
  }
  return Quantized(node, Delegate(concat, node, parts, node.attributes()), 0,
                   node.input(2)->scalar());
}

NodeOr QGemm(const Converter& gemm, SourceNode& node) {
  // Alpha scales the product and the bias alike, so it joins the scale of A.
  QMILL_ASSIGN_OR_RETURN(Quantization q,
                         ReadQuantization(node, 1, *node.input(0), 0));
  for (double& scale : q.scales) scale *= node.Get("alpha", 1.0);
  Attributes attributes = node.attributes();
  attributes.erase("alpha");
  QMILL_ASSIGN_OR_RETURN(const Node* a, Dequantized(node, node.input(0), q));
  QMILL_ASSIGN_OR_RETURN(const Node* b,
                         Real(node, 3, node.Int("transB") != 0 ? 0 : 1));
  NodeOr sum = Delegate(gemm, node, {a, b, RealBias(node, 6, *a, *b)},
                        std::move(attributes));
  if (node.input(7) == nullptr) return sum;
  return Quantized(node, sum, 7, node.input(0)->scalar());
}

// The zero point at input `i`, if all of it is one constant.
std::optional<int64_t> FixedZeroPoint(const SourceNode& node, size_t i) {
  if (node.input(i) == nullptr) return 0;
  const Tensor* given = node.input(i)->constant();
  if (given == nullptr || given->size() == 0) return std::nullopt;
  const Ints all = given->ToInts();
  return all == Ints(all.size(), all[0]) ? std::optional(all[0]) : std::nullopt;
}

// ConvInteger and MatMulInteger, as products at scale 1. Any other zero point
// than one constant is taken out afterwards, times the product with ones.
NodeOr IntegerProduct(const Converter& op, bool is_conv, SourceNode& node) {
  const auto factor = [&](size_t i, bool is_ones) -> NodeOr {
    QMILL_ASSIGN_OR_RETURN(
        const Node* x,
        is_ones ? node.Op("broadcast", {node.ScalarLike(node.input(i), 1)},
                          {{"shape", node.shape(i)}})
                : node.input(i));
    const int64_t zero = is_ones ? 0 : FixedZeroPoint(node, i + 2).value_or(0);
    return Dequantized(node, x, Quantization::PerTensor(1, zero));
  };
  const auto product = [&](bool ones_for_x, bool ones_for_weights) {
    return node.Cast(
        Delegate(op, node, {factor(0, ones_for_x), factor(1, ones_for_weights)},
                 node.attributes()),
        ScalarType::kInt32);
  };
  const auto less_zero = [&](size_t i, const auto& with_ones) -> NodeOr {
    NodeOr whole = with_ones(false);
    if (FixedZeroPoint(node, i + 2)) return whole;
    // They lie along the rows of x, or the columns or filters of the weights.
    Shape shape = node.shape(i + 2);
    if (shape.size() == 1)
      shape.resize(is_conv ? std::max<int64_t>(node.rank() - 1, 1) : 2 - i, 1);
    const NodeOr zero =
        node.Reshape(node.Cast(node.input(i + 2), ScalarType::kInt32), shape);
    return node.Op("sub", {whole, node.Op("mul", {with_ones(true), zero})});
  };
  return less_zero(0, [&](bool ones_for_x) {
    return less_zero(1, std::bind_front(product, ones_for_x));
  });
}

}  // namespace

void AddQuantizedConverters(Converters& converters) {
  const auto on = [&](const char* float_op, size_t inputs,
                      NodeOr (*convert)(const Converter&, SourceNode&)) {
    return Converter{inputs, std::bind_front(convert, converters.at(float_op))};
  };
  converters.insert({
      {"ConvInteger",
       {2, std::bind_front(IntegerProduct, converters.at("Conv"), true)}},
      {"DequantizeLinear", {2, DequantizeLinear}},
      {"DynamicQuantizeLinear", {1, DynamicQuantizeLinear}},
      {"MatMulInteger",
       {2, std::bind_front(IntegerProduct, converters.at("MatMul"), false)}},
      {"QLinearConv", on("Conv", 2, QLinearConv)},
      {"QLinearMatMul", on("MatMul", 2, QLinearBinary)},
      {"QuantizeLinear", {2, QuantizeLinear}},
      {"com.microsoft::DequantizeLinear", {2, DequantizeLinear}},
      {"com.microsoft::MatMulNBits", {3, MatMulNBits}},
      {"com.microsoft::QGemm", on("Gemm", 2, QGemm)},
      {"com.microsoft::QLinearAdd", on("Add", 2, QLinearBinary)},
      {"com.microsoft::QLinearAveragePool", on("AveragePool", 2, QLinearUnary)},
      {"com.microsoft::QLinearConcat", on("Concat", 3, QLinearConcat)},
      {"com.microsoft::QLinearGlobalAveragePool",
       on("GlobalAveragePool", 2, QLinearUnary)},
      {"com.microsoft::QLinearLeakyRelu", on("LeakyRelu", 2, QLinearUnary)},
      {"com.microsoft::QLinearMul", on("Mul", 2, QLinearBinary)},
      {"com.microsoft::QLinearSigmoid", on("Sigmoid", 2, QLinearUnary)},
      {"com.microsoft::QLinearSoftmax", on("Softmax", 2, QLinearUnary)},
      {"com.microsoft::QuantizeLinear", {2, QuantizeLinear}},
  });
}

}  // namespace qmill::onnx_import
