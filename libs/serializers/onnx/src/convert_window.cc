#include <algorithm>
#include <utility>

#include "qmill/ir/operators.h"
#include "source_node.h"

namespace qmill::onnx_import {
namespace {

using WindowAxes = std::vector<WindowAxis>;

// The window along each spatial axis of input 0.
absl::StatusOr<WindowAxes> ReadAxes(const SourceNode& node,
                                    const Ints& kernel) {
  const size_t count = kernel.size();
  QMILL_REQUIRE(count >= 1 && node.shape().size() == count + 2, "a kernel of ",
                ToString(kernel), " does not suit an input of ",
                ToString(node.shape()));
  const Ints strides = node.Get("strides", Ints(count, 1));
  const Ints dilations = node.Get("dilations", Ints(count, 1));
  const Ints pads = node.Get("pads", Ints(2 * count));
  QMILL_REQUIRE(strides.size() == count && dilations.size() == count &&
                    pads.size() == 2 * count,
                "strides, dilations or pads have the wrong length");
  for (const Ints* list : {&kernel, &strides, &dilations, &pads}) {
    QMILL_REQUIRE(std::ranges::min(*list) >= (list == &pads ? 0 : 1) &&
                      std::ranges::max(*list) <= 1 << 24,
                  ToString(*list), " is out of range for a window");
  }
  const auto mode = node.Get<std::string>("auto_pad");
  QMILL_REQUIRE(mode.empty() || mode == "NOTSET" || mode == "VALID" ||
                    mode == "SAME_UPPER" || mode == "SAME_LOWER",
                "auto_pad '", mode, "' is not supported");
  WindowAxes axes(count);
  for (size_t i = 0; i < count; ++i) {
    WindowAxis& axis = axes[i];
    axis = {node.shape()[2 + i], kernel[i], strides[i],
            dilations[i],        pads[i],   pads[count + i]};
    if (mode == "VALID") axis.leading_pad = axis.trailing_pad = 0;
    if (mode != "SAME_UPPER" && mode != "SAME_LOWER") continue;
    const Padding same =
        SamePadding(axis.input, axis.kernel, axis.stride, axis.dilation);
    axis.leading_pad = mode == "SAME_UPPER" ? same.leading : same.trailing;
    axis.trailing_pad = mode == "SAME_UPPER" ? same.trailing : same.leading;
  }
  return axes;
}

// A 1-D window has height 1.
Window WindowOf(const WindowAxes& axes) {
  return {axes.size() > 1 ? axes[axes.size() - 2] : WindowAxis(), axes.back()};
}

absl::StatusOr<WindowAxes> ReadConvAxes(const SourceNode& node) {
  const Shape& weights = node.shape(1);
  QMILL_REQUIRE(weights.size() >= 3 && weights.size() <= 5,
                "only 1 to 3 spatial axes are supported, but the weights are ",
                ToString(weights));
  const Ints kernel(weights.begin() + 2, weights.end());
  QMILL_REQUIRE(node.Get("kernel_shape", kernel) == kernel,
                "kernel_shape is not that of the weights");
  return ReadAxes(node, kernel);
}

// Leaves out those that have their defaults.
Attributes AttributesOf(const Window& window) {
  const auto& [rows, columns] = window;
  Attributes attributes;
  const auto set = [&](const char* name, Ints list, int64_t usual) {
    if (std::ranges::count(list, usual) != std::ssize(list))
      attributes[name] = std::move(list);
  };
  set("strides", {rows.stride, columns.stride}, 1);
  set("dilations", {rows.dilation, columns.dilation}, 1);
  set("pads",
      {rows.leading_pad, rows.trailing_pad, columns.leading_pad,
       columns.trailing_pad},
      0);
  return attributes;
}

NodeOr Convolve(const char* op, SourceNode& node, const NodeOr& x,
                const NodeOr& weights, const Window& window) {
  if (!weights.ok()) return weights;
  Attributes attributes = AttributesOf(window);
  if (node.Int("group", 1) != 1) attributes["groups"] = node.Int("group");
  const NodeOr bias = node.input(2) != nullptr
                          ? node.input(2)
                          : node.Zeros({(*weights)->shape()[0]});
  return node.Op(op, {x, weights, bias}, attributes);
}

// A conv2d of each plane of the result, whose channels are those of all the
// planes under the kernel.
NodeOr Conv3d(SourceNode& node, const WindowAxes& axes) {
  const WindowAxis& depth = axes[0];
  const Shape& x = node.shape();
  const Shape& w = node.shape(1);
  QMILL_REQUIRE(
      depth.leading_pad + depth.input + depth.trailing_pad >= depth.span(),
      "the kernel is deeper than the input");
  const NodeOr planes = node.Pad(node.MoveAxis(node.input(0), 1, 4),
                                 {0, depth.leading_pad, 0, 0, 0},
                                 {0, depth.trailing_pad, 0, 0, 0});
  Values taps(depth.kernel);
  for (int64_t k = 0; k < depth.kernel; ++k) {
    QMILL_ASSIGN_OR_RETURN(taps[k], node.Slice(planes, 1, k * depth.dilation,
                                               depth.output(), depth.stride));
  }
  QMILL_ASSIGN_OR_RETURN(
      const Node* y,
      Convolve("conv2d", node,
               node.Reshape(node.Stack(taps, 5), {x[0] * depth.output(), x[3],
                                                  x[4], x[1] * depth.kernel}),
               node.Reshape(node.Transpose(node.input(1), {0, 3, 4, 1, 2}),
                            {w[0], w[3], w[4], w[1] * w[2]}),
               WindowOf(axes)));
  return node.MoveAxis(node.Reshape(y, {x[0], depth.output(), y->shape()[1],
                                        y->shape()[2], w[0]}),
                       4, 1);
}

NodeOr Conv(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const WindowAxes axes, ReadConvAxes(node));
  if (axes.size() == 3) return Conv3d(node, axes);
  return node.FromNhwc(Convolve("conv2d", node, node.ToNhwc(node.input(0)),
                                node.ToNhwc(node.input(1)), WindowOf(axes)));
}

// Gives the result, and the samples that the next call must see again.
NodeOr CausalConvWithState(SourceNode& node) {
  const int64_t dilation = node.Int("dilation", 1);
  QMILL_REQUIRE(node.rank() == 3 && node.rank(1) == 3 && node.shape(1)[2] > 0 &&
                    dilation > 0 && dilation <= 1 << 24,
                "expected one spatial axis, a kernel and a positive dilation");
  const std::string activation = node.Text("activation", "none");
  QMILL_REQUIRE(
      activation == "none" || activation == "silu" || activation == "swish",
      "activation '", activation, "' is not supported");
  const int64_t kept = (node.shape(1)[2] - 1) * dilation;
  const int64_t length = node.shape()[2];
  QMILL_ASSIGN_OR_RETURN(
      const Node* history,
      node.input(3) != nullptr
          ? node.Concat({node.input(3), node.input(0)}, 2)
          : node.Pad(node.input(0), {0, 0, kept}, {0, 0, 0}));
  QMILL_REQUIRE(history->shape()[2] == kept + length, "the state must hold ",
                kept, " samples");
  SourceNode layer =
      node.Inner(node.opset(), {history, node.input(1), node.input(2)},
                 {{"dilations", Ints{dilation}}, {"group", node.shape()[1]}});
  const NodeOr y = length > 0 ? Conv(layer) : node.input(0);
  return node.Tuple({activation == "none" ? y : node.Op("silu", {y}),
                     node.Slice(history, 2, length, kept)});
}

// From [in, out / groups, H, W] to OHWI.
NodeOr TransposedWeights(SourceNode& node, const Window& window) {
  const int64_t groups = node.Int("group", 1);
  const Shape& shape = node.shape(1);
  QMILL_REQUIRE(groups > 0 && groups <= shape[0] && shape[0] % groups == 0,
                "weights ", ToString(shape), " do not suit ", groups,
                " groups");
  const NodeOr grouped = node.Reshape(
      node.input(1), {groups, shape[0] / groups, shape[1], window.taps()});
  return node.Reshape(node.Transpose(grouped, {0, 2, 3, 1}),
                      {groups * shape[1], window.rows.kernel,
                       window.columns.kernel, shape[0] / groups});
}

// Sets the pads of each axis to what is cut from the ends of the full result.
absl::Status ReadTransposedPads(const SourceNode& node, WindowAxes& axes) {
  const Ints extra = node.Get("output_padding", Ints(axes.size()));
  Ints sizes = node.Get<Ints>("output_shape");
  if (sizes.size() == axes.size() + 2)
    sizes.erase(sizes.begin(), sizes.begin() + 2);
  const std::string mode = node.Text("auto_pad");
  if (sizes.empty() && mode.starts_with("SAME")) {
    for (const WindowAxis& axis : axes)
      sizes.push_back(axis.input * axis.stride);
  }
  const auto in_range = [](int64_t n) { return n >= 0 && n <= 1 << 24; };
  QMILL_REQUIRE(extra.size() == axes.size() &&
                    (sizes.empty() || sizes.size() == axes.size()) &&
                    std::ranges::all_of(extra, in_range) &&
                    std::ranges::all_of(sizes, in_range),
                "output_padding or output_shape does not suit the input");
  for (size_t i = 0; i < axes.size(); ++i) {
    WindowAxis& axis = axes[i];
    if (!sizes.empty()) {
      const int64_t total =
          (axis.input - 1) * axis.stride + axis.span() + extra[i] - sizes[i];
      // A result that is larger than the full one grows at its end.
      axis.leading_pad = std::max<int64_t>(
          mode == "SAME_UPPER" ? total / 2 : total - total / 2, 0);
      axis.trailing_pad = total - axis.leading_pad;
    }
    axis.trailing_pad -= extra[i];
  }
  return absl::OkStatus();
}

NodeOr ConvTranspose(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(WindowAxes axes, ReadConvAxes(node));
  QMILL_RETURN_IF_ERROR(ReadTransposedPads(node, axes));
  const Window window = WindowOf(axes);
  const NodeOr x = node.ToNhwc(node.input(0));
  QMILL_RETURN_IF_ERROR(x.status());
  return node.FromNhwc(Convolve("conv2d_transpose", node, x,
                                TransposedWeights(node, window), window));
}

// The pad that lets a last, partial window in, if that starts before the
// trailing pad.
int64_t CeilingPad(const WindowAxis& axis) {
  const int64_t padded = axis.leading_pad + axis.input + axis.trailing_pad;
  const int64_t next = padded < axis.span() ? 0 : axis.output() * axis.stride;
  const bool is_partial =
      padded < axis.span() || (padded - axis.span()) % axis.stride != 0;
  return is_partial && next < axis.leading_pad + axis.input
             ? next + axis.span() - padded
             : 0;
}

enum class Pooling : uint8_t { kMax, kAverage, kAverageWithPads, kSum };

NodeOr PoolNhwc(SourceNode& node, Pooling pooling, NodeOr x, Window window) {
  auto& [rows, columns] = window;
  const bool rounds_up =
      node.Int("ceil_mode") != 0 && node.Text("auto_pad") != "VALID";
  // avg_pool never counts padding, so pads that count become real zeros.
  Ints before(4);
  Ints after(4);
  for (WindowAxis* axis : {&rows, &columns}) {
    const int64_t extra = rounds_up ? CeilingPad(*axis) : 0;
    if (pooling == Pooling::kSum) axis->trailing_pad += extra;
    if (pooling == Pooling::kSum || pooling == Pooling::kAverageWithPads) {
      before[axis == &rows ? 1 : 2] = std::exchange(axis->leading_pad, 0);
      after[axis == &rows ? 1 : 2] = std::exchange(axis->trailing_pad, 0);
    }
    if (pooling != Pooling::kSum) axis->trailing_pad += extra;
  }
  Attributes attributes = AttributesOf(window);
  attributes["window"] = Ints{rows.kernel, columns.kernel};
  x = node.Op(pooling == Pooling::kMax ? "max_pool" : "avg_pool",
              {node.Pad(x, before, after)}, std::move(attributes));
  if (pooling != Pooling::kSum) return x;
  return node.Op("mul", {x, node.Scalar(window.taps())});
}

// Pools along one axis of a tensor of any rank.
NodeOr PoolAlong(SourceNode& node, Pooling pooling, const Node* x, int64_t axis,
                 const WindowAxis& window) {
  Shape shape = x->shape();
  const auto sizes = absl::MakeSpan(shape);
  const NodeOr line =
      node.Reshape(x, {Product(sizes.first(axis)), 1, shape[axis],
                       Product(sizes.subspan(axis + 1))});
  QMILL_ASSIGN_OR_RETURN(const Node* pooled,
                         PoolNhwc(node, pooling, line, {{}, window}));
  shape[axis] = pooled->shape()[2];
  return node.Reshape(pooled, std::move(shape));
}

NodeOr Pool(SourceNode& node, Pooling pooling, const Node* x) {
  QMILL_ASSIGN_OR_RETURN(const WindowAxes axes,
                         ReadAxes(node, node.Get<Ints>("kernel_shape")));
  if (axes.size() <= 2) {
    return node.FromNhwc(
        PoolNhwc(node, pooling, node.ToNhwc(x), WindowOf(axes)));
  }
  // Every kind of pooling separates by axis.
  for (size_t i = 0; i < axes.size(); ++i) {
    QMILL_ASSIGN_OR_RETURN(x, PoolAlong(node, pooling, x, 2 + i, axes[i]));
  }
  return x;
}

NodeOr MaxPool(SourceNode& node) {
  return Pool(node, Pooling::kMax, node.input(0));
}

NodeOr AveragePool(SourceNode& node) {
  return Pool(node,
              node.Int("count_include_pad") != 0 ? Pooling::kAverageWithPads
                                                 : Pooling::kAverage,
              node.input(0));
}

Attributes SpatialAxes(const SourceNode& node) {
  return {{"axes", Sequence(2, node.rank())}};
}

NodeOr LpPool(bool is_global, SourceNode& node) {
  const float p = node.Int("p", 2);
  QMILL_REQUIRE(p > 0, "p must be positive");
  QMILL_ASSIGN_OR_RETURN(
      const Node* powers,
      node.Op("pow", {node.Op("abs", {node.input(0)}), node.Scalar(p)}));
  const NodeOr sums = is_global
                          ? node.Op("reduce_sum", {powers}, SpatialAxes(node))
                          : Pool(node, Pooling::kSum, powers);
  return node.Op("pow", {sums, node.Scalar(1 / p)});
}

NodeOr GlobalAveragePool(SourceNode& node) {
  return node.Op("mean", {node.input(0)}, SpatialAxes(node));
}

NodeOr GlobalMaxPool(SourceNode& node) {
  if (node.rank() != 3 && node.rank() != 4) {
    return node.Op("reduce_max", {node.input(0)}, SpatialAxes(node));
  }
  QMILL_ASSIGN_OR_RETURN(const Node* x, node.ToNhwc(node.input(0)));
  return node.FromNhwc(node.Op(
      "max_pool", {x}, {{"window", Ints{x->shape()[1], x->shape()[2]}}}));
}

NodeOr Lrn(SourceNode& node) {
  const Node* x = node.input(0);
  const int64_t size = node.Int("size");
  QMILL_REQUIRE(node.rank() >= 2 && size > 0 && size <= 1 << 24,
                "expected an axis of channels, and a positive size");
  QMILL_ASSIGN_OR_RETURN(const Node* squares, node.Op("mul", {x, x}));
  const NodeOr means = PoolAlong(node, Pooling::kAverageWithPads, squares, 1,
                                 {.input = node.shape()[1],
                                  .kernel = size,
                                  .leading_pad = (size - 1) / 2,
                                  .trailing_pad = size / 2});
  const NodeOr base = node.Op(
      "add", {node.Op("mul", {means, node.Scalar(node.Get("alpha", 1e-4))}),
              node.Scalar(node.Get("bias", 1.0))});
  return node.Op(
      "div", {x, node.Op("pow", {base, node.Scalar(node.Get("beta", 0.75))})});
}

}  // namespace

void AddWindowConverters(Converters& converters) {
  converters.insert({
      {"AveragePool", {1, AveragePool}},
      {"CausalConvWithState", {2, CausalConvWithState}},
      {"Conv", {2, Conv}},
      {"ConvTranspose", {2, ConvTranspose}},
      {"GlobalAveragePool", {1, GlobalAveragePool}},
      {"GlobalLpPool", {1, std::bind_front(LpPool, true)}},
      {"GlobalMaxPool", {1, GlobalMaxPool}},
      {"LRN", {1, Lrn}},
      {"LpPool", {1, std::bind_front(LpPool, false)}},
      {"MaxPool", {1, MaxPool}},
  });
}

}  // namespace qmill::onnx_import
