// The layers that slide a window or sum a row.

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "builtin.h"
#include "qmill/ir/lookup_table.h"

namespace qmill::cmsis_nn {
namespace {

using enum ScalarType;

// The depthwise kernel takes this many channels at a time.
constexpr int64_t kLanes = 4;
// Kernels load a whole block where a filter ends in part of one.
constexpr int64_t kBlock = 16;

std::string AxisOf(const WindowAxis& axis) {
  return Braced(axis.input, axis.output(), axis.kernel, axis.stride,
                axis.dilation, axis.leading_pad);
}

std::string WindowOf(ScalarType type, int64_t batch, int64_t channels,
                     const Window& window) {
  return Braced(TypeTag(type), batch, channels, AxisOf(window.rows),
                AxisOf(window.columns));
}

const char* MethodTag(RequantizeMethod method) {
  if (method == RequantizeMethod::kDoubleRound) return "QM_DOUBLE_ROUND";
  return method == RequantizeMethod::kSingleRound ? "QM_SINGLE_ROUND"
                                                  : "QM_TIES_EVEN";
}

using Stage = std::optional<Requantization>;

Ints Ratios(const Stage& stage) {
  if (!stage || stage->shifts.size() == 1) return {};
  Ints ratios = stage->multipliers;
  ratios.insert(ratios.end(), stage->shifts.begin(), stage->shifts.end());
  return ratios;
}

// Most int48 sums never pass 32 bits. If so, this gives the stage the same
// ratios with Q31 multipliers, which is the form that kernels are quick at.
bool ShortenSums(const Convolution& conv, Stage& stage) {
  if (!stage || !conv.IsRegular() || std::ranges::max(stage->shifts) > 46 ||
      conv.LargestSum() + conv.LargestBias() > INT32_MAX) {
    return false;
  }
  for (int64_t& multiplier : stage->multipliers) multiplier <<= 16;
  for (int64_t& shift : stage->shifts) shift += 16;
  return true;
}

// See qm_begin.
std::string DeclareTable(Layer& layer, const Ints& biases, bool long_sums,
                         const Stage& stage) {
  Ints table = biases;
  if (long_sums) {
    for (const int64_t bias : biases) table.push_back(bias >> 32);
  }
  std::ranges::copy(Ratios(stage), std::back_inserter(table));
  return layer.Table("table", kInt32, table);
}

// Enough for each of the three paths, so one file serves every processor.
int64_t ScratchBytes(const Convolution& conv) {
  const int64_t size = SizeOf(conv.node->operand(0).scalar());
  const int64_t patch = conv.IsPointwise() ? 0 : conv.depth() * size;
  const bool widens = conv.pixels() >= 4 && conv.filters > conv.groups;
  return patch + (widens ? 8 * RoundUp(conv.depth(), 4) : 0);
}

bool IsDepthwise(const Convolution& conv) {
  return conv.groups == conv.channels && conv.groups == conv.filters &&
         conv.groups >= kLanes;
}

// The member `packed` of qm_conv. The kernels sum 16 times each product, of
// inputs that still have their zero point.
int64_t PackedBytes(const Convolution& conv) {
  const int64_t bytes = RoundUp((conv.depth() + 1) / 2, 4);
  return conv.IsRegular() && !IsDepthwise(conv) &&
                 conv.node->operand(1).scalar() == kInt4 &&
                 bytes < conv.depth() && conv.LargestSum() <= INT32_MAX / 16
             ? bytes
             : 0;
}

// Each run of `count` weights, in the low halves of so many bytes and then in
// their high halves.
Ints Packed(const Ints& weights, int64_t count, int64_t bytes) {
  Ints packed(std::ssize(weights) / count * bytes);
  for (int64_t i = 0; i < std::ssize(weights); ++i) {
    packed[i / count * bytes + i % count % bytes] +=
        i % count < bytes ? weights[i] & 15 : weights[i] * 16;
  }
  return packed;
}

}  // namespace

std::string StageOf(ScalarType type, const Stage& stage) {
  if (!stage) return Braced(TypeTag(type), "QM_WIDE", 1, 0, 2, 0, 0, 0, 0);
  const bool shared = stage->shifts.size() == 1;
  return Braced(TypeTag(type), MethodTag(stage->method), stage->shifts.size(),
                shared ? stage->multipliers[0] : 0,
                std::ranges::min(stage->shifts), stage->source_zero_point,
                stage->output_zero_point, stage->clamp.min, stage->clamp.max);
}

std::string StageOf(const Node& node) {
  return StageOf(node.scalar(), Requantization::Of(node));
}

Ints RatiosOf(const Node& node) { return Ratios(Requantization::Of(node)); }

std::string DeclareRatios(Layer& layer) {
  const Ints ratios = RatiosOf(layer.node());
  return ratios.empty() ? "NULL" : layer.Table("ratios", kInt32, ratios);
}

Convolution::Convolution(const Node& node)
    : node(&node),
      channels(node.operand(0).tensor().channels()),
      filters(node.tensor().channels()),
      input_zero(node.Int("input_zero_point")) {
  if (node.Is("conv2d")) {
    window = Window::Of(node);
    batch = node.shape()[0];
    groups = node.Int("groups");
  }
  if (IsPointwise() && window.rows.stride == 1 && window.columns.stride == 1) {
    window = {.columns = {.input = node.tensor().elements() / filters}};
    batch = 1;
  }
}

bool Convolution::IsPointwise() const {
  const auto is_point = [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.leading_pad == 0 &&
           axis.Inside(axis.Source(axis.output() - 1, 0));
  };
  return is_point(window.rows) && is_point(window.columns);
}

bool Convolution::IsRegular() const {
  const Node& weights = node->operand(1);
  const ScalarType type = node->operand(0).scalar();
  return type != kUint8 && weights.scalar() != kUint8 &&
         node->Int("weight_zero_point") == 0 && weights.constant() != nullptr &&
         node->operand(2).constant() != nullptr &&
         (type != kInt16 || LargestSum() <= INT32_MAX);
}

int64_t Convolution::LargestSum() const {
  const Ints weights = node->operand(1).constant()->ToInts();
  Ints sizes(filters);
  for (int64_t i = 0; i < std::ssize(weights); ++i) {
    sizes[i / depth()] += std::abs(weights[i]);
  }
  const IntegerRange x = IntegerRangeOf(node->operand(0).scalar());
  return std::ranges::max(sizes) *
         std::max(x.max - input_zero, input_zero - x.min);
}

int64_t Convolution::LargestBias() const {
  const auto [least, most] =
      std::ranges::minmax(node->operand(2).constant()->ToInts());
  return std::max(-least, most);
}

Ints Convolution::WeightsByTap() const {
  const Ints weights = node->operand(1).constant()->ToInts();
  Ints by_tap(weights.size());
  for (int64_t i = 0; i < std::ssize(weights); ++i) {
    by_tap[i % depth() * filters + i / depth()] = weights[i];
  }
  return by_tap;
}

Ints Convolution::FoldedBiases() const {
  const Ints weights = node->operand(1).constant()->ToInts();
  Ints biases = node->operand(2).constant()->ToInts();
  for (int64_t i = 0; i < std::ssize(weights); ++i) {
    biases[i / depth()] -= input_zero * weights[i];
  }
  return biases;
}

void WriteConvolution(Layer& layer) {
  const Node& node = layer.node();
  const Convolution conv(node);
  Stage stage = Requantization::Of(node);
  const bool long_sums =
      node.operand(2).scalar() == kInt48 && !ShortenSums(conv, stage);
  for (const char* kernel : {"stage", "window", "filter"}) layer.Use(kernel);
  const std::string x = layer.Operand(0);
  const int64_t packed = PackedBytes(conv);
  layer.Line(
      "static const qm_conv conv = {\n    $0,\n    $1, $2, $3, $4, $5, $6};",
      WindowOf(node.operand(0).scalar(), conv.batch, conv.channels,
               conv.window),
      conv.filters, conv.groups, conv.input_zero, long_sums ? 1 : 0, packed,
      StageOf(node.scalar(), stage));
  if (!conv.IsRegular()) {
    layer.Use("any_conv");
    const std::string weights = layer.Operand(1);
    const std::string biases = layer.Operand(2);
    layer.Line("qm_convolve_any(&conv, $0, $1, $2, $3, $4, $5, y);", x,
               TypeTag(node.operand(1).scalar()), node.Int("weight_zero_point"),
               weights, biases, DeclareRatios(layer));
  } else if (IsDepthwise(conv)) {
    layer.Use("depthwise");
    const Ints weights = conv.WeightsByTap();
    const int64_t half = (std::ssize(weights) + 1) / 2;
    const bool is_int4 = node.operand(1).scalar() == kInt4;
    layer.Table("weights", kInt8,
                is_int4 ? Packed(weights, std::ssize(weights), half) : weights);
    if (is_int4)
      layer.Line("weights = qm_unpack(weights, $0, $1);", half,
                 layer.Scratch(2 * half));
    layer.Line("qm_depthwise(&conv, $0, weights, $1, y);", x,
               DeclareTable(layer, node.operand(2).constant()->ToInts(),
                            long_sums, stage));
  } else {
    layer.Use("conv");
    Ints weights = node.operand(1).constant()->ToInts();
    if (packed > 0) weights = Packed(weights, conv.depth(), packed);
    if (packed == 0)
      weights.resize(weights.size() + RoundUp(conv.depth(), kBlock) -
                     conv.depth());
    layer.Table("weights", kInt8, weights);
    const std::string table =
        DeclareTable(layer, conv.FoldedBiases(), long_sums, stage);
    layer.Line("qm_convolve(&conv, $0, weights, $1, y, $2);", x, table,
               layer.Scratch(ScratchBytes(conv)));
  }
}

void WritePool(Layer& layer) {
  const Node& node = layer.node();
  layer.Use("window");
  layer.Use("pool");
  layer.Line("static const qm_window window = $0;",
             WindowOf(node.scalar(), node.shape()[0], node.tensor().channels(),
                      Window::Of(node)));
  layer.Line("qm_pool(&window, $0, $1, y);", node.Is("avg_pool") ? 1 : 0,
             layer.Operand(0));
}

AxisSplit AxisSplit::Of(const Node& node) {
  const auto shape = absl::MakeConstSpan(node.operand(0).shape());
  const int64_t axis = node.Int("axis");
  return {Product(shape.first(axis)), shape[axis],
          Product(shape.subspan(axis + 1))};
}

int64_t SoftmaxRadius(const Node& node) {
  const int64_t shift = node.Int("input_shift");
  return shift < 32 ? (int64_t{31} << 26 << shift) >> 31 : 255;
}

void DeclareSoftmaxTables(Layer& layer) {
  const auto [exponentials, reciprocals] = Int16SoftmaxTables();
  layer.Table("exponentials", kInt16,
              {exponentials.begin(), exponentials.end()});
  layer.Table("reciprocals", kInt16, {reciprocals.begin(), reciprocals.end()});
}

void WriteSoftmax(Layer& layer) {
  const Node& node = layer.node();
  const auto [outer, size, inner] = AxisSplit::Of(node);
  const std::string x = layer.Operand(0);
  layer.Use("softmax");
  layer.Line("static const qm_softmax row = $0;",
             Braced(TypeTag(node.scalar()), size, inner,
                    node.Int("input_multiplier"), node.Int("input_shift")));
  std::string call = absl::StrCat("qm_softmax8(&row, ", SoftmaxRadius(node));
  if (node.scalar() == kInt16) {
    DeclareSoftmaxTables(layer);
    call = "qm_softmax16(&row, exponentials, reciprocals";
  }
  layer.Use(node.scalar() == kInt16 ? "softmax16" : "softmax8");
  layer.ForEach(LoopsOver({outer, inner}, {{size * inner, 1}}), 1,
                [&](const Offsets& at) {
                  layer.Line("$0, $1 + $2, y + $2);", call, x, at[0]);
                });
}

}  // namespace qmill::cmsis_nn
