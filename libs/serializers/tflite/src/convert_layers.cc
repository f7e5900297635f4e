// Operators with weights or windows.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "integer_forms.h"
#include "kernel_rules.h"
#include "qmill/ir/operators.h"

namespace qmill::tflite_import {
namespace {

absl::Status CheckRank(const SourceNode& node, size_t i, int64_t rank) {
  QMILL_REQUIRE(node.rank(i) == rank, "input ", i, " must have ", rank,
                " axes, but is ", ToString(node.shape(i)));
  return absl::OkStatus();
}

// Those of a window over input 0. It leaves out the ones with their defaults.
template <typename Table>
Attributes WindowAttributes(const SourceNode& node, const Table& options,
                            const Ints& kernel, Ints dilations = {1, 1}) {
  Ints strides = {options.stride_h(), options.stride_w()};
  Ints pads(4);
  for (size_t i = 0; i < 2 && options.padding() == schema::Padding::SAME; ++i) {
    const Padding same =
        SamePadding(node.shape()[i + 1], kernel[i], strides[i], dilations[i]);
    pads[2 * i] = same.leading;
    pads[2 * i + 1] = same.trailing;
  }
  Attributes attributes;
  if (strides != Ints{1, 1}) attributes["strides"] = std::move(strides);
  if (dilations != Ints{1, 1}) attributes["dilations"] = std::move(dilations);
  if (pads != Ints(4)) attributes["pads"] = std::move(pads);
  return attributes;
}

// Input 1. Beside a float input, quantized weights are dequantized.
NodeOr Weights(SourceNode& node, const Node& x) {
  const Node* weights = node.input(1);
  if (!IsFloat(x.scalar())) return weights;
  // Early hybrid files store signed, symmetric weights under the type uint8.
  if (weights->scalar() == ScalarType::kUint8 &&
      weights->constant() != nullptr &&
      node.quantization(1).zero_point() == 0) {
    TensorType type = weights->tensor();
    type.scalar = ScalarType::kInt8;
    return node.Dequantize(node.Constant(weights->constant()->View(type)));
  }
  return node.Real(1);
}

// `layer` has the operands x, weights, and a bias or null.
NodeOr Layer(SourceNode& node, NodeSpec layer, schema::Activation activation) {
  const Node& x = *layer.operands[0];
  const TensorType& weights = layer.operands[1]->tensor();
  if (HasScale(x.tensor())) {
    const bool float_product =
        x.scalar() == ScalarType::kUint8 ||
        (layer.op == "dense" && !weights.quantization.per_channel());
    return IntegerLayer(node, std::move(layer), activation, float_product);
  }
  QMILL_REQUIRE(IsFloat(x.scalar()), "an integer input needs a scale");
  const TensorType bias{.shape = {weights.shape[0]}};
  QMILL_RETURN_IF_ERROR(bias.Validate());
  QMILL_ASSIGN_OR_RETURN(layer.operands[2],
                         layer.operands[2] != nullptr
                             ? node.Reshape(layer.operands[2], bias.shape)
                             : node.Constant(Tensor(bias)));
  return Activated(node, node.Add(std::move(layer)), activation);
}

template <typename Table>
NodeOr Conv(SourceNode& node) {
  QMILL_RETURN_IF_ERROR(CheckRank(node, 0, 4));
  QMILL_RETURN_IF_ERROR(CheckRank(node, 1, 4));
  QMILL_ASSIGN_OR_RETURN(const Node* weights, Weights(node, *node.input(0)));
  if (std::is_same_v<Table, schema::DepthwiseConv>) {
    QMILL_ASSIGN_OR_RETURN(weights, node.Transpose(weights, {3, 1, 2, 0}));
  }
  const Table& options = node.options<Table>();
  const Shape& filter = weights->shape();
  Attributes attributes =
      WindowAttributes(node, options, {filter[1], filter[2]},
                       {options.dilation_h(), options.dilation_w()});
  const int64_t groups = node.shape()[3] / std::max<int64_t>(filter[3], 1);
  if (groups != 1) attributes["groups"] = groups;
  return Layer(node,
               {"conv2d",
                {node.input(0), weights, node.input(2)},
                std::move(attributes)},
               options.activation());
}

NodeOr TransposeConv(SourceNode& node) {
  constexpr int64_t kLargestStride = 256;
  QMILL_RETURN_IF_ERROR(CheckRank(node, 1, 4));
  QMILL_RETURN_IF_ERROR(CheckRank(node, 2, 4));
  QMILL_ASSIGN_OR_RETURN(const Shape result, node.List(0, 4));
  const auto& options = node.options<schema::TransposeConv>();
  const Node* x = node.input(2);
  const Ints strides = {options.stride_h(), options.stride_w()};
  Ints pads;
  for (size_t i = 0; i < 2; ++i) {
    const int64_t size = result[i + 1];
    const int64_t kernel = node.shape(1)[i + 1];
    QMILL_REQUIRE(strides[i] > 0 && strides[i] <= kLargestStride && size > 0,
                  "strides ", ToString(strides), " or the result ",
                  ToString(result), " are out of range");
    pads.push_back(options.padding() == schema::Padding::SAME
                       ? SamePadding(size, kernel, strides[i]).leading
                       : 0);
    pads.push_back((x->shape()[i + 1] - 1) * strides[i] + kernel - pads.back() -
                   size);
  }
  QMILL_ASSIGN_OR_RETURN(const Node* weights, Weights(node, *x));
  return Layer(node,
               {"conv2d_transpose",
                {x, weights, node.input(3)},
                {{"strides", strides}, {"pads", pads}}},
               options.activation());
}

NodeOr FullyConnected(SourceNode& node) {
  const auto& options = node.options<schema::FullyConnected>();
  QMILL_REQUIRE(options.weights_format() == 0,
                "shuffled weights are not supported");
  QMILL_RETURN_IF_ERROR(CheckRank(node, 1, 2));
  const Node* x = node.input(0);
  if (!options.keep_rank()) {
    const int64_t depth = std::max<int64_t>(node.shape(1)[1], 1);
    QMILL_ASSIGN_OR_RETURN(
        x, node.Reshape(x, {x->tensor().elements() / depth, depth}));
  }
  QMILL_ASSIGN_OR_RETURN(const Node* weights, Weights(node, *x));
  return Layer(node, {"dense", {x, weights, node.input(2)}},
               options.activation());
}

NodeOr BatchMatMul(SourceNode& node) {
  const auto& options = node.options<schema::BatchMatMul>();
  QMILL_REQUIRE(node.rank(0) >= 2 && node.rank(1) >= 2,
                "the operands must be matrices");
  const auto operand = [&](size_t i, bool flips) -> NodeOr {
    if (!flips) return node.input(i);
    Ints axes(node.rank(i));
    std::iota(axes.begin(), axes.end(), 0);
    std::reverse(axes.end() - 2, axes.end());
    return node.Transpose(node.input(i), std::move(axes));
  };
  QMILL_ASSIGN_OR_RETURN(const Node* a, operand(0, options.transpose_a()));
  if (node.IsQuantized() && node.input(1)->constant() != nullptr &&
      node.rank(1) == 2 && node.input(1)->scalar() == ScalarType::kInt8) {
    QMILL_ASSIGN_OR_RETURN(const Node* weights,
                           operand(1, !options.transpose_b()));
    return Layer(node, {"dense", {a, weights, nullptr}},
                 schema::Activation::NONE);
  }
  const NodeOr b = operand(1, options.transpose_b());
  if (!node.IsQuantized(2)) {
    return node.Op("matmul", {node.Dequantize(a), node.Dequantize(b)});
  }
  const Quantization& left = node.quantization(0);
  const Quantization& right = node.quantization(1);
  return Narrowed(
      node,
      node.builder().Op(
          "matmul", {a, b},
          {{"input_zero_points", Ints{left.zero_point(), right.zero_point()}}},
          Quantization::PerTensor(
              static_cast<float>(left.scale() * right.scale()))));
}

// Without `op`, the root of the mean square.
NodeOr Pool(const char* op, SourceNode& node) {
  QMILL_RETURN_IF_ERROR(CheckRank(node, 0, 4));
  const auto& options = node.options<schema::Pool>();
  const Ints window = {options.window_h(), options.window_w()};
  Attributes attributes = WindowAttributes(node, options, window);
  attributes["window"] = window;
  if (op != nullptr) {
    return Activated(node, node.Op(op, {node.input(0)}, std::move(attributes)),
                     options.activation());
  }
  const NodeOr x = node.Real(0);
  const NodeOr means =
      node.Op("avg_pool", {node.Op("mul", {x, x})}, std::move(attributes));
  return Activated(node, node.Op("sqrt", {means}), options.activation());
}

// Output index i reads the input at (i * step + offset) / denominator.
struct Sampling {
  int64_t step;
  int64_t offset;
  int64_t denominator;
};

bool Picks(const Sampling& sampling, const Ints& pixels, int64_t input) {
  for (int64_t i = 0; i < std::ssize(pixels); ++i) {
    const int64_t at =
        (i * sampling.step + sampling.offset) / sampling.denominator;
    if (std::min(at, input - 1) != pixels[i]) return false;
  }
  return true;
}

template <typename Table>
NodeOr Resize(SourceNode& node) {
  constexpr bool kNearest = std::is_same_v<Table, schema::ResizeNearest>;
  QMILL_RETURN_IF_ERROR(CheckRank(node, 0, 4));
  QMILL_ASSIGN_OR_RETURN(const Ints size, node.List(1, 2));
  QMILL_REQUIRE(std::ranges::min(size) > 0 && std::ranges::max(size) < 1 << 24,
                "size ", ToString(size), " is out of range");
  const bool aligns = node.options<Table>().align_corners();
  const bool centers = node.options<Table>().half_pixel_centers();
  const bool in_fixed_point = !kNearest && SuitsMicro(node);
  NodeOr x = kNearest || in_fixed_point ? node.input(0) : node.Real(0);
  Ints steps;
  Ints offsets;
  Ints denominators;
  for (int64_t i = 0; i < 2; ++i) {
    const int64_t input = node.shape()[i + 1];
    const int64_t ends = aligns && size[i] > 1 ? 1 : 0;
    Sampling sampling{2 * (input - ends), 0, 2 * (size[i] - ends)};
    const int64_t half = sampling.denominator / 2;
    if (centers) sampling.offset = sampling.step / 2 - (kNearest ? 0 : half);
    if (kNearest) {
      if (aligns) sampling.offset += half;
      const Ints pixels =
          tflite_rules::NearestPixels(input, size[i], aligns, centers);
      if (!Picks(sampling, pixels, input)) {
        x = node.Gather(x, i + 1, pixels);
        sampling = {1, 0, 1};
      }
    }
    if (in_fixed_point) {
      const ResizeSampling theirs =
          tflite_rules::BilinearSampling(input, size[i], aligns, centers);
      sampling = {theirs.step, theirs.offset, theirs.denominator};
    }
    steps.push_back(sampling.step);
    offsets.push_back(sampling.offset);
    denominators.push_back(sampling.denominator);
  }
  return node.Op("resize", {x},
                 {{"mode", kNearest ? "nearest" : "linear"},
                  {"size", size},
                  {"steps", steps},
                  {"offsets", offsets},
                  {"denominators", denominators}});
}

}  // namespace

void AddLayerConverters(Converters& converters) {
  converters.insert({
      {"AVERAGE_POOL_2D", {1, std::bind_front(Pool, "avg_pool")}},
      {"BATCH_MATMUL", {2, BatchMatMul}},
      {"CONV_2D", {2, Conv<schema::Conv>}},
      {"DEPTHWISE_CONV_2D", {2, Conv<schema::DepthwiseConv>}},
      {"FULLY_CONNECTED", {2, FullyConnected}},
      {"L2_POOL_2D", {1, std::bind_front(Pool, nullptr)}},
      {"MAX_POOL_2D", {1, std::bind_front(Pool, "max_pool")}},
      {"RESIZE_BILINEAR", {2, Resize<schema::ResizeBilinear>}},
      {"RESIZE_NEAREST_NEIGHBOR", {2, Resize<schema::ResizeNearest>}},
      {"TRANSPOSE_CONV", {3, TransposeConv}},
  });
}

}  // namespace qmill::tflite_import
