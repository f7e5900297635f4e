// Operators on each element, and conversions between types.

#include <optional>
#include <string_view>

#include "export/converters.h"
#include "qmill/ir/executor.h"
#include "qmill/ir/registry.h"

namespace qmill::onnx_export {
namespace {

// A function of one float that ONNX has an operator for.
struct Function {
  std::string_view ours;
  const char* op;
  // ONNX's names for those attributes.
  const char* alpha = nullptr;
  const char* beta = nullptr;
  const char* approximate = nullptr;

  TensorId Write(const NodeSpec& spec, TensorId x, GraphWriter& writer) const {
    Attributes attributes;
    if (alpha != nullptr) attributes[alpha] = spec.attributes.at("alpha");
    if (beta != nullptr) attributes[beta] = spec.attributes.at("beta");
    if (approximate != nullptr) attributes["approximate"] = approximate;
    return writer.Op(op, {x}, std::move(attributes));
  }
};

constexpr Function kFunctions[] = {
    {"abs", "Abs"},
    {"acos", "Acos"},
    {"acosh", "Acosh"},
    {"asin", "Asin"},
    {"asinh", "Asinh"},
    {"atan", "Atan"},
    {"atanh", "Atanh"},
    {"ceil", "Ceil"},
    {"celu", "Celu", "alpha"},
    {"cos", "Cos"},
    {"cosh", "Cosh"},
    {"elu", "Elu", "alpha"},
    {"erf", "Erf"},
    {"exp", "Exp"},
    {"floor", "Floor"},
    {"gelu", "Gelu"},
    {"gelu_tanh", "Gelu", nullptr, nullptr, "tanh"},
    {"hard_sigmoid", "HardSigmoid", "alpha", "beta"},
    {"hard_swish", "HardSwish"},
    {"leaky_relu", "LeakyRelu", "alpha"},
    {"log", "Log"},
    {"mish", "Mish"},
    {"neg", "Neg"},
    {"reciprocal", "Reciprocal"},
    {"round", "Round"},
    {"selu", "Selu", "alpha", "gamma"},
    {"shrink", "Shrink", "lambd", "bias"},
    {"sigmoid", "Sigmoid"},
    {"sign", "Sign"},
    {"sin", "Sin"},
    {"sinh", "Sinh"},
    {"softplus", "Softplus"},
    {"softsign", "Softsign"},
    {"sqrt", "Sqrt"},
    {"tan", "Tan"},
    {"tanh", "Tanh"},
    {"thresholded_relu", "ThresholdedRelu", "alpha"},
};

const Function* FindFunction(const NodeSpec& spec) {
  const Function* found =
      std::ranges::find(kFunctions, spec.op, &Function::ours);
  return found == std::end(kFunctions) ? nullptr : found;
}

// The table of a standard function that ONNX has in pieces is written as those.
bool TakesTable(const Node& table) {
  const std::optional<NodeSpec> function = FloatFormOf(table);
  if (!function || FindFunction(*function) != nullptr) return true;
  return (*table.op().registry().FindOp(function->op))->owner() !=
         table.op().owner();
}

// The named function that gives the same entries, or else a Gather.
Result Table(const Node& node, GraphWriter& writer) {
  const Node& x = node.operand(0);
  QMILL_REQUIRE(node.tensor().quantization.scales.size() == 1 &&
                    node.IntList("shift").size() <= 1 &&
                    x.tensor().quantization.scales.size() == 1,
                "QDQ needs one scale on its operand and on its result; cut the "
                "model before it with --outputs");
  const Layout& layout = writer.LayoutOf(x);
  const std::optional<NodeSpec> spec = FloatFormOf(node);
  if (const Function* function = spec ? FindFunction(*spec) : nullptr) {
    return Value{function->Write(*spec, writer.Real(x, layout), writer),
                 layout};
  }
  const int64_t width = int64_t{1} << BitsOf(x.scalar());
  // Negative indices count from the end, as the bits of negative numbers do.
  Ints numbers(width);
  const IntegerRange range = IntegerRangeOf(x.scalar());
  for (int64_t i = 0; i < width; ++i)
    numbers[i] = i > range.max ? i - width : i;
  const Tensor all = Tensor::FromInts({x.scalar(), {width}}, numbers);
  Tensor results({node.scalar(), {width}, node.tensor().quantization});
  QMILL_RETURN_IF_ERROR(EvaluateNode(node, {&all, 1}, {&results, 1}));
  const TensorId values =
      writer.Constant(Tensor::FromFloats({.shape = {width}}, results.Real()));
  const TensorId indices =
      writer.Cast(writer.Stored(x, layout), ScalarType::kInt32);
  return Value{writer.Op("Gather", {values, indices}), layout};
}

Result Unary(const Function& function, const Node& node, GraphWriter& writer) {
  const Operands x(node, writer);
  return Value{function.Write(node.spec(), x.tensors[0], writer), x.layout};
}

Converter Elementwise(const char* op, const Attributes& attributes = {}) {
  return [=](const Node& node, GraphWriter& writer) {
    const Operands operands(node, writer);
    return Value{writer.Op(op, operands.tensors, attributes), operands.layout};
  };
}

Converter Bitwise(const char* on_bools, const char* on_integers) {
  return [=](const Node& node, GraphWriter& writer) {
    const bool is_bool = node.scalar() == ScalarType::kBool;
    return Elementwise(is_bool ? on_bools : on_integers)(node, writer);
  };
}

// ONNX takes the sign of b only for integers.
Result Mod(const Node& node, GraphWriter& writer) {
  if (!IsFloat(node.scalar())) return Elementwise("Mod")(node, writer);
  const Operands x(node, writer);
  const TensorId times = writer.Op("Floor", {writer.Op("Div", x.tensors)});
  return Value{
      writer.Op("Sub", {x.tensors[0], writer.Op("Mul", {times, x.tensors[1]})}),
      x.layout};
}

// PRelu does not broadcast x.
Result Prelu(const Node& node, GraphWriter& writer) {
  Operands x(node, writer);
  if (node.operand(0).shape() != node.shape()) {
    x.tensors[0] = writer.Op(
        "Expand",
        {x.tensors[0], writer.Int64s(InLayout(node.shape(), x.layout))});
  }
  return Value{writer.Op("PRelu", x.tensors), x.layout};
}

// All the work of a conversion is in the QuantizeLinear or DequantizeLinear.
Result Conversion(const Node& node, GraphWriter& writer) {
  QMILL_REQUIRE(
      !IsWide(node.scalar()) &&
          (node.Int("bits") == 0 || !node.tensor().quantization.per_channel()),
      "QuantizeLinear gives no int32, and no narrower range per channel; cut "
      "the model before it with --outputs");
  const Operands x(node, writer);
  return Value{x.tensors[0], x.layout};
}

Result Clip(const Node& node, GraphWriter& writer) {
  QMILL_REQUIRE(!node.tensor().quantization.per_channel(),
                "QDQ has no clip of numbers with a scale for each channel; cut "
                "the model before it with --outputs");
  const Operands x(node, writer);
  const Range bounds{node.Float("min"), node.Float("max")};
  if (IsFloat(node.scalar()))
    return Value{writer.Clip(x.tensors[0], bounds), x.layout};
  return Value{
      writer.Op("Clip", {x.tensors[0], Number(node, bounds.min, writer),
                         Number(node, bounds.max, writer)}),
      x.layout};
}

}  // namespace

void AddElementwise(Converters& converters, Limits& limits) {
  converters.insert({
      {"add", Elementwise("Add")},
      {"bitwise_and", Bitwise("And", "BitwiseAnd")},
      {"bitwise_or", Bitwise("Or", "BitwiseOr")},
      {"bitwise_xor", Bitwise("Xor", "BitwiseXor")},
      {"clip", Clip},
      {"dequantize", Conversion},
      {"div", Elementwise("Div")},
      {"equal", Elementwise("Equal")},
      {"less", Elementwise("Less")},
      {"less_equal", Elementwise("LessOrEqual")},
      {"maximum", Elementwise("Max")},
      {"minimum", Elementwise("Min")},
      {"mod", Mod},
      {"mul", Elementwise("Mul")},
      {"pow", Elementwise("Pow")},
      {"prelu", Prelu},
      {"quantize", Conversion},
      {"remainder", Elementwise("Mod", {{"fmod", 1}})},
      {"requantize", Conversion},
      {"rescale", Conversion},
      {"sub", Elementwise("Sub")},
      {"table", Table},
      {"where", Elementwise("Where")},
  });
  for (const Function& function : kFunctions) {
    converters[std::string(function.ours)] = std::bind_front(Unary, function);
  }
  limits["table"] = TakesTable;
}

}  // namespace qmill::onnx_export
