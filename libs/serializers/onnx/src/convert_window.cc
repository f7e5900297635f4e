#include <algorithm>
#include <numeric>

#include "qmill/ir/operators.h"
#include "source_node.h"

namespace qmill::onnx_import {
namespace {

// The window over input 0. A 1-D one has height 1.
absl::StatusOr<Window> ReadWindow(const SourceNode& node, const Ints& kernel) {
  const size_t count = kernel.size();
  QMILL_REQUIRE(count >= 1 && count <= 2 && node.shape().size() == count + 2,
                "only 1 or 2 spatial axes are supported, but the input is ",
                ToString(node.shape()), " and the kernel ", ToString(kernel));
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
  Window window;
  for (size_t i = 0; i < count; ++i) {
    WindowAxis& axis = i + 1 == count ? window.columns : window.rows;
    axis = {node.shape()[2 + i], kernel[i], strides[i],
            dilations[i],        pads[i],   pads[count + i]};
    if (mode == "VALID") axis.leading_pad = axis.trailing_pad = 0;
    if (mode != "SAME_UPPER" && mode != "SAME_LOWER") continue;
    const Padding same =
        SamePadding(axis.input, axis.kernel, axis.stride, axis.dilation);
    axis.leading_pad = mode == "SAME_UPPER" ? same.leading : same.trailing;
    axis.trailing_pad = mode == "SAME_UPPER" ? same.trailing : same.leading;
  }
  return window;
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

NodeOr Conv(SourceNode& node) {
  const Shape& weights = node.shape(1);
  QMILL_REQUIRE(weights.size() >= 3, "the weights have shape ",
                ToString(weights));
  QMILL_ASSIGN_OR_RETURN(
      const Window window,
      ReadWindow(node, Ints(weights.begin() + 2, weights.end())));
  Attributes attributes = AttributesOf(window);
  if (node.Int("group", 1) != 1) attributes["groups"] = node.Int("group");
  const NodeOr bias = node.input(2) != nullptr
                          ? node.input(2)
                          : node.Constant(Tensor({.shape = {weights[0]}}));
  return node.FromNhwc(node.Op(
      "conv2d", {node.ToNhwc(node.input(0)), node.ToNhwc(node.input(1)), bias},
      attributes));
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

NodeOr Pool(const char* op, SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(Window window,
                         ReadWindow(node, node.Get<Ints>("kernel_shape")));
  auto& [rows, columns] = window;
  const bool rounds_up = node.Int("ceil_mode") != 0 &&
                         node.Get<std::string>("auto_pad") != "VALID";
  const int64_t extra_rows = rounds_up ? CeilingPad(rows) : 0;
  const int64_t extra_columns = rounds_up ? CeilingPad(columns) : 0;
  NodeOr x = node.ToNhwc(node.input(0));
  // avg_pool never counts padding, so pads that count become real zeros.
  if (node.Int("count_include_pad") != 0 &&
      AttributesOf(window).contains("pads")) {
    x = node.Op("pad", {x},
                {{"before", Ints{0, rows.leading_pad, columns.leading_pad, 0}},
                 {"after", Ints{0, rows.trailing_pad, columns.trailing_pad, 0}},
                 {"fill", Tensor({node.input(0)->scalar()})}});
    rows.leading_pad = rows.trailing_pad = columns.leading_pad =
        columns.trailing_pad = 0;
  }
  rows.trailing_pad += extra_rows;
  columns.trailing_pad += extra_columns;
  Attributes attributes = AttributesOf(window);
  attributes["window"] = Ints{rows.kernel, columns.kernel};
  return node.FromNhwc(node.Op(op, {x}, std::move(attributes)));
}

NodeOr GlobalAveragePool(SourceNode& node) {
  Ints axes(std::max<int64_t>(node.rank() - 2, 0));
  std::iota(axes.begin(), axes.end(), 2);
  return node.Op("mean", {node.input(0)}, {{"axes", axes}});
}

NodeOr GlobalMaxPool(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const Node* x, node.ToNhwc(node.input(0)));
  return node.FromNhwc(node.Op(
      "max_pool", {x}, {{"window", Ints{x->shape()[1], x->shape()[2]}}}));
}

}  // namespace

void AddWindowConverters(Converters& converters) {
  converters.insert({
      {"AveragePool", {1, std::bind_front(Pool, "avg_pool")}},
      {"Conv", {2, Conv}},
      {"GlobalAveragePool", {1, GlobalAveragePool}},
      {"GlobalMaxPool", {1, GlobalMaxPool}},
      {"MaxPool", {1, std::bind_front(Pool, "max_pool")}},
  });
}

}  // namespace qmill::onnx_import
