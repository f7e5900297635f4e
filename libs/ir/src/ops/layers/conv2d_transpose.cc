// In its window, `input` is the size of the result, and `output()` that of x.
// Pixel i of x adds tap k to pixel Source(i, k) of the result.

#include <algorithm>
#include <functional>
#include <numeric>

#include "capped_product.h"
#include "ops/layers/accumulator.h"
#include "ops/pieces.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferTransposed(const Node& node) {
  const TensorType& x = node.operand(0).tensor();
  const Shape& weights = node.operand(1).shape();
  QMILL_REQUIRE(weights.size() == 4 && Product(weights) > 0,
                "expected OHWI weights, not ", ToString(weights));
  QMILL_RETURN_IF_ERROR(CheckWindowAttributes(node, /*least_pad=*/-(1 << 24)));
  QMILL_RETURN_IF_ERROR(CheckFilters(node));
  const auto [rows, columns] = TransposedWindowOf(node);
  QMILL_REQUIRE(
      std::min({x.shape[1], x.shape[2], rows.input, columns.input}) > 0,
      "its pads leave nothing of an input of ", ToString(x.shape));
  return InferOutputStage(
      node, {AccumulatorOf(x.scalar),
             {x.shape[0], rows.input, columns.input, weights[0]}});
}

FilterTaps::Sources SourcesOf(const Node& node) {
  const Window window = TransposedWindowOf(node);
  return [window, height = node.operand(0).shape()[1],
          width = node.operand(0).shape()[2]](int64_t pixel,
                                              int64_t tap) -> int64_t {
    const auto& [rows, columns] = window;
    const int64_t line = pixel / columns.input;
    const int64_t y = line % rows.input - rows.Source(0, tap / columns.kernel);
    const int64_t x =
        pixel % columns.input - columns.Source(0, tap % columns.kernel);
    if (y < 0 || y % rows.stride != 0 || y / rows.stride >= height || x < 0 ||
        x % columns.stride != 0 || x / columns.stride >= width) {
      return -1;
    }
    return (line / rows.input * height + y / rows.stride) * width +
           x / columns.stride;
  };
}

double ShareOfTaps(const Node& node) {
  return 1.0 / Product(node.IntList("strides"));
}

int64_t TransposedMacs(const Node& node) {
  const Shape& x = node.operand(0).shape();
  return CappedProduct(x[0] * x[1] * x[2], node.operand(1).tensor().elements());
}

// Applies `move` to weights or biases. Moves take no scales by channel, so
// these are set aside, and `channels` says whose each one is after.
NodeOr Moved(const Node& values, const Ints& channels, GraphBuilder& builder,
             const std::function<NodeOr(const NodeOr&)>& move) {
  const Quantization& q = values.tensor().quantization;
  if (!q.per_channel()) return move(&values);
  QMILL_REQUIRE(q.axis == 0 && values.constant() != nullptr,
                "scales must lie on the output channels of a constant");
  QMILL_ASSIGN_OR_RETURN(const Node* moved,
                         move(builder.Constant(values.constant()->View(
                             {values.scalar(), values.shape()}))));
  QMILL_REQUIRE(moved->constant() != nullptr,
                "its weights are over the limit for a computed constant");
  TensorType type{moved->scalar(), moved->shape(), {.axis = 0}};
  for (const int64_t c : channels) {
    type.quantization.scales.push_back(q.scale(c));
    type.quantization.zero_points.push_back(q.zero_point(c));
  }
  return builder.Constant(moved->constant()->View(type));
}

// Each filter turned by half a circle.
NodeOr Turned(const Node& weights, GraphBuilder& builder) {
  const Pieces p(builder);
  Ints channels(weights.shape()[0]);
  std::iota(channels.begin(), channels.end(), 0);
  return Moved(weights, channels, builder,
               [&](const NodeOr& w) { return p.Reverse(p.Reverse(w, 1), 2); });
}

// A plain convolution gives each place within a stride, a phase, channels of
// its own, which are then spread over the pixels.
NodeOr DecomposeByPhase(const Node& node, GraphBuilder& builder) {
  constexpr int64_t kMostPhases = 1 << 16;
  const Window window = TransposedWindowOf(node);
  const WindowAxis& rows = window.rows;
  const WindowAxis& columns = window.columns;
  const int64_t phases = rows.stride * columns.stride;
  if (rows.dilation * columns.dilation > 1 || phases > kMostPhases ||
      std::min(rows.leading_pad, columns.leading_pad) < 0) {
    return nullptr;
  }
  Ints taps;
  Ints pads;
  for (const WindowAxis& axis : {rows, columns}) {
    const auto strides_in = [&](int64_t size) {
      return (size + axis.stride - 1) / axis.stride;
    };
    taps.push_back(strides_in(axis.kernel));
    pads.push_back(taps.back() - 1);
    pads.push_back(std::max<int64_t>(
        strides_in(axis.leading_pad + axis.input) - axis.output(), 0));
  }
  // The convolution's channels go by group, by phase, and then by filter.
  const int64_t groups = node.Int("groups");
  const int64_t filters = node.tensor().channels() / groups;
  const int64_t depth = node.operand(1).tensor().channels();
  Ints channels(groups * phases * filters);
  for (int64_t c = 0; c < std::ssize(channels); ++c) {
    channels[c] = c / (phases * filters) * filters + c % filters;
  }

  const Pieces p(builder);
  NodeSpec conv = Rewriter::Like(node);
  conv.op = "conv2d";
  conv.attributes.erase("strides");
  conv.attributes["pads"] = pads;
  QMILL_ASSIGN_OR_RETURN(
      conv.operands[1],
      Moved(node.operand(1), channels, builder, [&](NodeOr w) {
        w = p.PadAfter(w,
                       {0, taps[0] * rows.stride - rows.kernel,
                        taps[1] * columns.stride - columns.kernel, 0},
                       node.Int("weight_zero_point"));
        w = p.Reshape(w, {groups, filters, taps[0], rows.stride, taps[1],
                          columns.stride, depth});
        w = p.Transpose(p.Reverse(p.Reverse(w, 2), 4), {0, 3, 5, 1, 2, 4, 6});
        return p.Reshape(w, {std::ssize(channels), taps[0], taps[1], depth});
      }));
  QMILL_ASSIGN_OR_RETURN(
      conv.operands[2],
      Moved(node.operand(2), channels, builder, [&](const NodeOr& bias) {
        return p.Reshape(p("broadcast", {p.Reshape(bias, {groups, 1, filters})},
                           {{"shape", Ints{groups, phases, filters}}}),
                         {std::ssize(channels)});
      }));
  for (const char* name : {"multiplier", "shift"}) {
    const Ints& own = node.IntList(name);
    if (own.size() <= 1) continue;
    Ints each;
    for (const int64_t c : channels) each.push_back(own[c]);
    conv.attributes[name] = std::move(each);
  }
  // Scales by channel are put back at the end.
  const bool per_channel = conv.quantization.per_channel();
  if (per_channel) conv.quantization = {};
  QMILL_ASSIGN_OR_RETURN(const Node* sums, builder.Add(std::move(conv)));

  const Shape& s = sums->shape();
  NodeOr y =
      groups == 1
          ? p.Transpose(p.Reshape(sums, {s[0], s[1], s[2], rows.stride,
                                         columns.stride, filters}),
                        {0, 1, 3, 2, 4, 5})
          : p.Transpose(p.Reshape(sums, {s[0] * s[1], s[2], groups, rows.stride,
                                         columns.stride, filters}),
                        {0, 3, 1, 4, 2, 5});
  y = p.Reshape(
      y, {s[0], s[1] * rows.stride, s[2] * columns.stride, groups * filters});
  y = p.Slice(p.Slice(y, 1, rows.leading_pad, rows.input), 2,
              columns.leading_pad, columns.input);
  if (!per_channel) return y;
  return builder.Op("reshape", {y}, {{"shape", node.shape()}},
                    node.spec().quantization);
}

// A plain convolution of x with zeros between its pixels. It takes any window,
// and needs no transpose, but most of its products are of zeros.
NodeOr DecomposeWithZeros(const Node& node, GraphBuilder& builder) {
  const Pieces p(builder);
  const auto [rows, columns] = TransposedWindowOf(node);
  const Shape& in = node.operand(0).shape();
  NodeOr x = &node.operand(0);
  if (rows.stride * columns.stride > 1) {
    x = p.PadAfter(p.Reshape(x, {in[0], in[1], 1, in[2], 1, in[3]}),
                   {0, 0, rows.stride - 1, 0, columns.stride - 1, 0},
                   node.Int("input_zero_point"));
    x = p.Reshape(x,
                  {in[0], in[1] * rows.stride, in[2] * columns.stride, in[3]});
  }
  NodeSpec conv = Rewriter::Like(node);
  conv.op = "conv2d";
  conv.attributes.erase("strides");
  QMILL_ASSIGN_OR_RETURN(conv.operands[1], Turned(node.operand(1), builder));
  Ints pads;
  for (const int i : {1, 2}) {
    const WindowAxis& axis = i == 1 ? rows : columns;
    const int64_t leading = axis.span() - 1 - axis.leading_pad;
    // The last pixel already has stride - 1 zeros after it.
    const int64_t trailing = axis.span() - axis.stride - axis.trailing_pad;
    const int64_t begin = std::max<int64_t>(-leading, 0);
    const int64_t end = in[i] * axis.stride + std::min<int64_t>(trailing, 0);
    if (begin >= end) return nullptr;
    x = p.Slice(x, i, begin, end - begin);
    pads.insert(pads.end(), {std::max<int64_t>(leading, 0),
                             std::max<int64_t>(trailing, 0)});
  }
  conv.attributes["pads"] = std::move(pads);
  QMILL_ASSIGN_OR_RETURN(conv.operands[0], x);
  return builder.Add(std::move(conv));
}

// Without strides there are no zeros to put in, and nothing to spread.
NodeOr DecomposeWithoutStrides(const Node& node, GraphBuilder& builder) {
  if (Product(node.IntList("strides")) > 1) return nullptr;
  return DecomposeWithZeros(node, builder);
}

// The form with zeros. That by phase is a convolution and a depth-to-space,
// which is a layer in its own right.
NodeOr FindTransposed(const Node& conv, Rewriter& rewriter) {
  Operands pieces;
  Ints begin(4);
  const Node* x = &conv.operand(0);
  for (; x->Is("slice") && x->IntList("steps") == Ints(4, 1);
       x = &x->operand(0)) {
    pieces.push_back(x);
    for (size_t i = 0; i < 4; ++i) begin[i] += x->IntList("begin")[i];
  }
  if (!x->Is("reshape") || !x->operand(0).Is("pad")) return nullptr;
  const Node& pad = x->operand(0);
  const Node* image = &pad.operand(0);
  const Shape& in = image->shape();
  if (in.size() != 6 || in[2] != 1 || in[4] != 1) return nullptr;
  const Ints strides = {pad.shape()[2], pad.shape()[4]};
  const Shape& seen = conv.operand(0).shape();
  if (pad.IntList("before") != Ints(6) ||
      pad.IntList("after") !=
          Ints{0, 0, strides[0] - 1, 0, strides[1] - 1, 0} ||
      x->shape() !=
          Shape{in[0], in[1] * strides[0], in[3] * strides[1], in[5]} ||
      seen[0] != in[0] || seen[3] != in[5] || std::ranges::min(seen) == 0 ||
      conv.tensor().elements() == 0 ||
      image->tensor().quantization != conv.operand(0).tensor().quantization) {
    return nullptr;
  }
  if (pad.TensorAttr("fill").ToFloats()[0] != conv.Int("input_zero_point")) {
    return NearMiss("what lies between its pixels is not zero");
  }
  if (conv.IntList("strides") != Ints{1, 1})
    return NearMiss("it has a stride of its own");
  const Window window = Window::Of(conv);
  Ints pads;
  for (const int i : {0, 1}) {
    const WindowAxis& axis = i == 0 ? window.rows : window.columns;
    const int64_t last = (in[2 * i + 1] - 1) * strides[i];
    if ((begin[i + 1] > 0 && axis.leading_pad > 0) ||
        (begin[i + 1] + axis.input <= last && axis.trailing_pad > 0)) {
      return NearMiss("it pads where pixels were cut off");
    }
    pads.push_back(axis.span() - 1 - axis.leading_pad + begin[i + 1]);
    pads.push_back(last + axis.span() - pads.back() - axis.output());
  }
  const NodeOr weights = Turned(conv.operand(1), rewriter);
  if (!weights.ok()) return NearMiss(weights.status().message());

  pieces.insert(pieces.end(), {x, &pad});
  for (const Node* piece : pieces) rewriter.Absorb(*piece);
  if (image->Is("reshape") && image->spec().quantization.empty())
    image = &image->operand(0);
  NodeSpec spec = Rewriter::Like(conv);
  spec.op = "conv2d_transpose";
  spec.attributes["strides"] = strides;
  spec.attributes["pads"] = std::move(pads);
  spec.operands[1] = *weights;
  QMILL_ASSIGN_OR_RETURN(
      spec.operands[0],
      Pieces(rewriter).Reshape(image, {in[0], in[1], in[3], in[5]}));
  return rewriter.Add(std::move(spec));
}

}  // namespace

Window TransposedWindowOf(const Node& node) {
  Window window = Window::Of(node);
  for (WindowAxis* axis : {&window.rows, &window.columns}) {
    axis->input = (axis->input - 1) * axis->stride + axis->span() -
                  axis->leading_pad - axis->trailing_pad;
  }
  return window;
}

void AddConv2dTranspose(Registrar& registrar) {
  AddWindowAttributes(AddAccumulatorSchema(registrar.AddOp("conv2d_transpose")))
      .Summary(
          "Each NHWC pixel adds its OHWI filters to the result, strides apart; "
          "pads crop it")
      .Attr("groups", 1)
      .Infer(InferTransposed)
      .Attach(Evaluate{EvaluateFilters})
      .Attach(FilterTaps{SourcesOf, ShareOfTaps})
      .Attach(CountMacs{TransposedMacs})
      .Attach(Decompose{DecomposeWithoutStrides})
      .Attach(Decompose{DecomposeByPhase})
      .Attach(Decompose{DecomposeWithZeros})
      .Attach(Recognizer{{"conv2d"}, FindTransposed});
}

}  // namespace qmill
