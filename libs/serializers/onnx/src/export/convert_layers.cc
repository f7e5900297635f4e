// Layers, and the operators that sample pictures.

#include <optional>

#include "export/converters.h"

namespace qmill::onnx_export {
namespace {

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

Result Matmul(const Node& node, GraphWriter& writer) {
  return InOrder("MatMul", node, writer);
}

Result LayerNorm(const Node& node, GraphWriter& writer) {
  const std::optional<NodeSpec> real = FloatFormOf(node);
  return InOrder(
      "LayerNormalization", node, writer,
      real ? real->attributes : Attributes{{"epsilon", node.Float("epsilon")}});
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

}  // namespace

void AddLayers(Converters& converters, Limits& limits) {
  converters.insert({
      {"avg_pool", AveragePool},
      {"conv2d", As(Windowed, "Conv")},
      {"conv2d_transpose", ConvTranspose},
      {"dense", Dense},
      {"grid_sample", GridSample},
      {"layer_norm", LayerNorm},
      {"matmul", Matmul},
      {"max_pool", As(Windowed, "MaxPool")},
      {"resize", Resize},
  });
  limits["conv2d_transpose"] = TakesConvTranspose;
  limits["resize"] = ResizeMode;
}

}  // namespace qmill::onnx_export
