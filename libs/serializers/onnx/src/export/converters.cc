// Each operator of the IR, as ONNX operators on real numbers.

#include <numeric>
#include <optional>
#include <string_view>

#include "export/graph_writer.h"
#include "qmill/ir/executor.h"
#include "qmill/ir/registry.h"

namespace qmill::onnx_export {
namespace {

using Result = absl::StatusOr<Value>;

Layout ChannelsFirst() { return {0, 3, 1, 2}; }
Layout Plain(const Node& node) { return PlainLayout(node.tensor().rank()); }

// The operands of an operator whose axes may be permuted, in the layout of the
// first that is computed.
struct Operands {
  Layout layout;
  std::vector<TensorId> tensors;

  Operands(const Node& node, GraphWriter& writer) : layout(Plain(node)) {
    bool permutes = true;
    for (auto it = node.operands().rbegin(); it != node.operands().rend();
         ++it) {
      const Node& operand = **it;
      if (operand.constant() != nullptr || operand.shape().empty()) continue;
      permutes = permutes && operand.shape().size() == layout.size();
      layout = permutes ? writer.LayoutOf(operand) : Plain(node);
    }
    for (const Node* operand : node.operands()) {
      tensors.push_back(operand->constant() != nullptr
                            ? writer.Broadcastable(*operand, layout)
                        : operand->shape().size() == layout.size()
                            ? writer.Real(*operand, layout)
                            : writer.Real(*operand));
    }
  }
};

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

// A stored number of the operand, as the writer holds it.
TensorId Number(const Node& node, double stored, GraphWriter& writer) {
  const Node& x = node.operand(0);
  if (IsFloat(x.scalar())) return writer.Float(stored);
  const IntegerRange range = IntegerRangeOf(x.scalar());
  const int64_t whole = stored <= static_cast<double>(range.min) ? range.min
                        : stored >= static_cast<double>(range.max)
                            ? range.max
                            : static_cast<int64_t>(stored);
  return x.tensor().quantization.empty()
             ? writer.Constant(Tensor::FromInts({x.scalar()}, {whole}))
             : writer.Float(DequantizeValue(whole, ScaleOf(x), ZeroPointOf(x)));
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

Attributes WindowAttributes(const Node& node) {
  const auto [rows, columns] = Window::Of(node);
  Attributes attributes = {
      {"kernel_shape", Ints{rows.kernel, columns.kernel}},
      {"strides", Ints{rows.stride, columns.stride}},
      {"pads", Ints{rows.leading_pad, columns.leading_pad, rows.trailing_pad,
                    columns.trailing_pad}}};
  if (rows.dilation * columns.dilation > 1) {
    attributes["dilations"] = Ints{rows.dilation, columns.dilation};
  }
  return attributes;
}

Result Windowed(const char* op, const Node& node, GraphWriter& writer) {
  Attributes attributes = WindowAttributes(node);
  std::vector<TensorId> inputs = {
      writer.Real(node.operand(0), ChannelsFirst())};
  if (node.operands().size() > 1) {
    attributes["group"] = node.Int("groups");
    inputs.push_back(writer.Weights(node.operand(1), ChannelsFirst()));
    inputs.push_back(writer.Real(node.operand(2)));
  }
  return Value{writer.Op(op, inputs, std::move(attributes)), ChannelsFirst()};
}

// ONNX Runtime's integer pool has no dilation, and it fails to load one that
// has. That is written as a sum over a count.
Result AveragePool(const Node& node, GraphWriter& writer) {
  Attributes attributes = WindowAttributes(node);
  if (!attributes.contains("dilations"))
    return Windowed("AveragePool", node, writer);
  const Window window = Window::Of(node);
  const auto filled = [&](const Shape& shape,
                          const std::vector<float>& values) {
    return writer.Constant(Tensor::FromFloats({.shape = shape}, values));
  };
  const int64_t channels = node.tensor().channels();
  attributes["group"] = channels;
  TensorId y = writer.Op(
      "Conv",
      {writer.Real(node.operand(0), ChannelsFirst()),
       filled({channels, 1, window.rows.kernel, window.columns.kernel},
              std::vector<float>(channels * window.taps(), 1))},
      std::move(attributes));
  for (const WindowAxis* axis : {&window.rows, &window.columns}) {
    std::vector<float> counts(axis->output());
    for (int64_t i = 0; i < axis->output(); ++i) {
      for (int64_t k = 0; k < axis->kernel; ++k)
        counts[i] += axis->Inside(axis->Source(i, k)) ? 1 : 0;
      counts[i] = std::max(counts[i], 1.0F);
    }
    Shape shape = {axis->output()};
    if (axis == &window.rows) shape.push_back(1);
    y = writer.Op("Div", {y, filled(shape, counts)});
  }
  return Value{y, ChannelsFirst()};
}

// The scales of ONNX's weights lie along the filters of one group.
bool TakesConvTranspose(const Node& node) {
  const auto [rows, columns] = Window::Of(node);
  return node.Int("groups") == 1 &&
         std::min(rows.leading_pad, columns.leading_pad) >= 0 &&
         -rows.trailing_pad < rows.stride &&
         -columns.trailing_pad < columns.stride;
}

Result ConvTranspose(const Node& node, GraphWriter& writer) {
  const auto [rows, columns] = Window::Of(node);
  const Ints grown = {std::max<int64_t>(-rows.trailing_pad, 0),
                      std::max<int64_t>(-columns.trailing_pad, 0)};
  return Value{writer.Op("ConvTranspose",
                         {writer.Real(node.operand(0), ChannelsFirst()),
                          writer.Weights(node.operand(1), {3, 0, 1, 2}),
                          writer.Real(node.operand(2))},
                         {{"strides", Ints{rows.stride, columns.stride}},
                          {"dilations", Ints{rows.dilation, columns.dilation}},
                          {"pads", Ints{rows.leading_pad, columns.leading_pad,
                                        rows.trailing_pad + grown[0],
                                        columns.trailing_pad + grown[1]}},
                          {"output_padding", grown}}),
               ChannelsFirst()};
}

Result Dense(const Node& node, GraphWriter& writer) {
  const TensorId x = writer.Real(node.operand(0));
  const TensorId bias = writer.Real(node.operand(2));
  if (node.tensor().rank() == 2) {
    return Value{
        writer.Op("Gemm", {x, writer.Weights(node.operand(1), {0, 1}), bias},
                  {{"transB", 1}}),
        Plain(node)};
  }
  const TensorId product =
      writer.Op("MatMul", {x, writer.Weights(node.operand(1), {1, 0})});
  return Value{writer.Op("Add", {product, bias}), Plain(node)};
}

// An operator on operands whose axes are as the IR has them.
Value InOrder(const char* op, const Node& node, GraphWriter& writer,
              Attributes attributes = {}) {
  std::vector<TensorId> inputs;
  for (const Node* operand : node.operands())
    inputs.push_back(writer.Real(*operand));
  if (std::string_view(op).ends_with("ND") &&
      node.operand(1).scalar() != ScalarType::kInt64) {
    inputs[1] = writer.Cast(inputs[1], ScalarType::kInt64);
  }
  return {writer.Op(op, inputs, std::move(attributes)), Plain(node)};
}

// Its attributes have ONNX's names, but for one.
Converter Same(const char* op) {
  return [op](const Node& node, GraphWriter& writer) {
    Attributes attributes = node.spec().attributes;
    if (node.String("reduction") == "none") attributes.erase("reduction");
    if (attributes.erase("batch_axes") > 0)
      attributes["batch_dims"] = node.Int("batch_axes");
    return InOrder(op, node, writer, std::move(attributes));
  };
}

Result Matmul(const Node& node, GraphWriter& writer) {
  return InOrder("MatMul", node, writer);
}

Result LayerNorm(const Node& node, GraphWriter& writer) {
  const std::optional<NodeSpec> real = FloatFormOf(node);
  return InOrder(
      "LayerNormalization", node, writer,
      real ? real->attributes : Attributes{{"epsilon", node.Float("epsilon")}});
}

Result Gather(const Node& node, GraphWriter& writer) {
  const Node& x = node.operand(0);
  if (node.operand(1).tensor().rank() != 1) return Same("Gather")(node, writer);
  const Layout& layout = writer.LayoutOf(x);
  return Value{writer.Op("Gather",
                         {writer.Real(x, layout), writer.Real(node.operand(1))},
                         {{"axis", AxisIn(layout, node.Int("axis"))}}),
               layout};
}

Result AlongAxis(const char* op, const Node& node, GraphWriter& writer) {
  const Operands x(node, writer);
  Attributes attributes = {{"axis", AxisIn(x.layout, node.Int("axis"))}};
  if (node.Int("last") != 0) attributes["select_last_index"] = 1;
  return Value{writer.Op(op, x.tensors, std::move(attributes)), x.layout};
}

Result TopK(const Node& node, GraphWriter& writer) {
  const Operands x(node, writer);
  TargetOp op{.type = "TopK",
              .inputs = {x.tensors[0], writer.Int64s({node.Int("k")})},
              .attributes = {{"axis", AxisIn(x.layout, node.Int("axis"))},
                             {"largest", node.Int("largest")}}};
  return Value{writer.Op(std::move(op), 2)[1], x.layout};
}

Result CumulativeSum(const Node& node, GraphWriter& writer) {
  const Operands x(node, writer);
  const TensorId axis = writer.Constant(Tensor::FromInts(
      {ScalarType::kInt64}, {AxisIn(x.layout, node.Int("axis"))}));
  return Value{writer.Op("CumSum", {x.tensors[0], axis},
                         {{"exclusive", node.Int("exclusive")},
                          {"reverse", node.Int("reverse")}}),
               x.layout};
}

Result Reduce(const char* op, const Node& node, GraphWriter& writer) {
  const Operands x(node, writer);
  Ints axes;
  for (const int64_t axis : node.IntList("axes"))
    axes.push_back(AxisIn(x.layout, axis));
  std::ranges::sort(axes);
  if (axes.empty()) return Value{x.tensors[0], x.layout};
  if (node.Is("mean") && DivisorOf(node) == 1) {
    op = "ReduceSum";
  } else if (node.Is("mean") && x.layout.size() == 4 && axes == Ints{2, 3}) {
    // Runtimes have an integer kernel for this one.
    return Value{writer.Op("GlobalAveragePool", x.tensors), x.layout};
  }
  return Value{writer.Op(op, {x.tensors[0], writer.Int64s(axes)}), x.layout};
}

Result Reshape(const Node& node, GraphWriter& writer) {
  const Node& x = node.operand(0);
  const Layout& layout = writer.LayoutOf(x);
  const bool in_order = TransposeKeepsOrder(x.shape(), layout);
  // Between NCHW and NHWC of one channel, nothing need be done.
  for (const Layout& to : {ChannelsFirst(), Plain(node)}) {
    if (in_order && to.size() == node.shape().size() &&
        TransposeKeepsOrder(node.shape(), to) &&
        InLayout(node.shape(), to) == InLayout(x.shape(), layout)) {
      return Value{writer.Real(x, layout), to};
    }
  }
  return Value{
      writer.Reshape(in_order ? writer.Real(x, layout) : writer.Real(x),
                     node.shape()),
      Plain(node)};
}

Result Broadcast(const Node& node, GraphWriter& writer) {
  const Operands x(node, writer);
  const TensorId shape = writer.Int64s(InLayout(node.shape(), x.layout));
  return Value{writer.Op("Expand", {x.tensors[0], shape}), x.layout};
}

Result Slice(const Node& node, GraphWriter& writer) {
  const Operands x(node, writer);
  const Ints sizes = InLayout(node.shape(), x.layout);
  Ints begin = InLayout(node.IntList("begin"), x.layout);
  Ints steps = InLayout(node.IntList("steps"), x.layout);
  Ints end;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] <= 1) steps[i] = 1;
    if (sizes[i] == 0) begin[i] = 0;
    QMILL_REQUIRE(steps[i] != 0,
                  "ONNX has no slice with a step of 0; cut the model before it "
                  "with --outputs");
    // A small negative end would count from the other side.
    end.push_back(begin[i] + sizes[i] * steps[i]);
    if (end[i] < 0) end[i] = INT64_MIN;
  }
  return Value{
      writer.Op("Slice",
                {x.tensors[0], writer.Int64s(begin), writer.Int64s(end),
                 writer.Int64s(Plain(node)), writer.Int64s(steps)}),
      x.layout};
}

Result Pad(const Node& node, GraphWriter& writer) {
  const Operands x(node, writer);
  Ints pads = InLayout(node.IntList("before"), x.layout);
  for (const int64_t axis : x.layout)
    pads.push_back(node.IntList("after")[axis]);
  const Tensor& fill = node.TensorAttr("fill");
  const TensorId value = Number(
      node,
      IsFloat(fill.scalar()) ? double{fill.ToFloats()[0]} : fill.ToInts()[0],
      writer);
  return Value{writer.Op("Pad", {x.tensors[0], writer.Int64s(pads), value}),
               x.layout};
}

// The coordinate mode in which Resize samples alike, or null. Runtimes find the
// nearest pixel in float, which is safe only for whole factors.
const char* ResizeMode(const Node& node) {
  const bool nearest = node.String("mode") == "nearest";
  for (const auto& [mode, aligns, centers] :
       {std::tuple("asymmetric", false, false),
        std::tuple("half_pixel", false, true),
        std::tuple("align_corners", true, false)}) {
    bool alike = node.tensor().elements() > 0;
    for (int i = 0; alike && i < 2; ++i) {
      const ResizeSampling ours = ResizeSampling::Of(node, i);
      alike = nearest
                  ? ours.size % ours.input == 0 &&
                        ours.Pixels() == ours.Usual(false, false).Pixels()
                  : ours.Positions() == ours.Usual(aligns, centers).Positions();
    }
    if (alike) return mode;
  }
  return nullptr;
}

Result Resize(const Node& node, GraphWriter& writer) {
  const Layout layout = ChannelsFirst();
  const TensorId x = writer.Real(node.operand(0), layout);
  const TensorId sizes = writer.Int64s(InLayout(node.shape(), layout));
  return Value{
      writer.Op("Resize", {x, kAbsent, kAbsent, sizes},
                {{"mode", node.String("mode")},
                 {"nearest_mode", "floor"},
                 {"coordinate_transformation_mode", ResizeMode(node)}}),
      layout};
}

Result GridSample(const Node& node, GraphWriter& writer) {
  return Value{writer.Op("GridSample",
                         {writer.Real(node.operand(0), ChannelsFirst()),
                          writer.Real(node.operand(1))},
                         {{"mode", node.String("mode")},
                          {"padding_mode", node.String("padding")},
                          {"align_corners", node.Int("align_corners")}}),
               ChannelsFirst()};
}

Result NonMaxSuppression(const Node& node, GraphWriter& writer) {
  const int64_t rows = node.shape()[0];
  const TensorId kept =
      writer.Op("NonMaxSuppression",
                {writer.Real(node.operand(0)), writer.Real(node.operand(1)),
                 writer.Int64s({node.Int("per_class")}),
                 writer.Reshape(writer.Float(node.Float("overlap")), {1}),
                 writer.Reshape(writer.Float(node.Float("floor")), {1})});
  const TensorId padded = writer.Op(
      "Concat",
      {kept,
       writer.Constant(Tensor::FromInts(node.tensor(), Ints(3 * rows, -1)))},
      {{"axis", 0}});
  return Value{
      writer.Op("Slice", {padded, writer.Int64s({0}), writer.Int64s({rows})}),
      Plain(node)};
}

Converter As(Result (*family)(const char*, const Node&, GraphWriter&),
             const char* op) {
  return std::bind_front(family, op);
}

}  // namespace

Converters AllConverters() {
  Converters converters = {
      {"add", Elementwise("Add")},
      {"arg_max", As(AlongAxis, "ArgMax")},
      {"arg_min", As(AlongAxis, "ArgMin")},
      {"arg_top_k", TopK},
      {"avg_pool", AveragePool},
      {"bitwise_and", Bitwise("And", "BitwiseAnd")},
      {"bitwise_or", Bitwise("Or", "BitwiseOr")},
      {"bitwise_xor", Bitwise("Xor", "BitwiseXor")},
      {"broadcast", Broadcast},
      {"clip", Clip},
      {"concat", As(AlongAxis, "Concat")},
      {"conv2d", As(Windowed, "Conv")},
      {"conv2d_transpose", ConvTranspose},
      {"cumulative_sum", CumulativeSum},
      {"dense", Dense},
      {"dequantize", Conversion},
      {"div", Elementwise("Div")},
      {"equal", Elementwise("Equal")},
      {"gather", Gather},
      {"gather_elements", Same("GatherElements")},
      {"gather_nd", Same("GatherND")},
      {"grid_sample", GridSample},
      {"layer_norm", LayerNorm},
      {"less", Elementwise("Less")},
      {"less_equal", Elementwise("LessOrEqual")},
      {"log_softmax", As(AlongAxis, "LogSoftmax")},
      {"matmul", Matmul},
      {"max_pool", As(Windowed, "MaxPool")},
      {"maximum", Elementwise("Max")},
      {"mean", As(Reduce, "ReduceMean")},
      {"minimum", Elementwise("Min")},
      {"mod", Mod},
      {"mul", Elementwise("Mul")},
      {"non_max_suppression", NonMaxSuppression},
      {"pad", Pad},
      {"pow", Elementwise("Pow")},
      {"prelu", Prelu},
      {"quantize", Conversion},
      {"reduce_max", As(Reduce, "ReduceMax")},
      {"reduce_min", As(Reduce, "ReduceMin")},
      {"reduce_product", As(Reduce, "ReduceProd")},
      {"reduce_sum", As(Reduce, "ReduceSum")},
      {"remainder", Elementwise("Mod", {{"fmod", 1}})},
      {"requantize", Conversion},
      {"rescale", Conversion},
      {"reshape", Reshape},
      {"resize", Resize},
      {"scatter_elements", Same("ScatterElements")},
      {"scatter_nd", Same("ScatterND")},
      {"slice", Slice},
      {"softmax", As(AlongAxis, "Softmax")},
      {"sub", Elementwise("Sub")},
      {"table", Table},
      {"where", Elementwise("Where")},
  };
  for (const Function& function : kFunctions) {
    converters[std::string(function.ours)] = std::bind_front(Unary, function);
  }
  return converters;
}

Limits AllLimits() {
  return {{"conv2d_transpose", TakesConvTranspose},
          {"resize", ResizeMode},
          {"table", TakesTable}};
}

}  // namespace qmill::onnx_export
