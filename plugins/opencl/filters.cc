// Convolution and dense layers on constant weights. A work item sums a tile of
// pixels by vectors of filters.

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "code.h"
#include "qmill/ir/operators.h"
#include "qmill/ir/requantization.h"

namespace qmill::opencl {
namespace {

constexpr int64_t kLanes = 16;
// Of one item, as registers allow.
constexpr int64_t kMostVectors = 4;
constexpr int64_t kMostSums = 16;
constexpr int64_t kMostPixels = 8;

// Padding reads pixel 0, and counts it as nothing.
constexpr char kBody[] =
    R"(const int first = i / PANELS * PIXELS, panel = i % PANELS;
uint16 sums[PIXELS * VECTORS];
#pragma unroll
for (int s = 0; s < PIXELS * VECTORS; ++s) sums[s] = 0;
for (int tap = 0; tap < TAPS; ++tap) {
  int from[PIXELS], counts[PIXELS];
  #pragma unroll
  for (int p = 0; p < PIXELS; ++p) {
    const uint pixel = min(first + p, ALL_PIXELS - 1);
    const uint v = pixel / WIDTH % HEIGHT * ROW_STRIDE + tap / TAP_COLUMNS * ROW_DILATION - TOP;
    const uint u = pixel % WIDTH * COLUMN_STRIDE + tap % TAP_COLUMNS * COLUMN_DILATION - LEFT;
    counts[p] = !IS_PADDED || (v < ROWS && u < COLUMNS) ? -1 : 0;
    from[p] = (((pixel / WIDTH / HEIGHT * ROWS + v) * COLUMNS + u) * CHANNELS & counts[p]) +
              (IS_DEPTHWISE ? panel * VECTORS * 16 : panel * VECTORS * 16 / GROUP_FILTERS * DEPTH);
  }
  for (int k = 0; k < DEPTH; ++k) {
    #pragma unroll
    for (int s = 0; s < PIXELS * VECTORS; ++s) {
      const int p = s / VECTORS, v = s % VECTORS;
      const int16 w = convert_int16(vload16(((panel * TAPS + tap) * DEPTH + k) * VECTORS + v, t0));
      if (IS_DEPTHWISE) {
        sums[s] += as_uint16((convert_int16(vload16(v, x0 + from[p])) - ZERO & counts[p]) * w);
      } else {
        sums[s] += as_uint16((x0[from[p] + k] - ZERO & counts[p]) * w);
      }
    }
  }
}
for (int s = 0; s < PIXELS * VECTORS && first + s / VECTORS < ALL_PIXELS; ++s) {
  const int filter = (panel * VECTORS + s % VECTORS) * 16;
  const long16 sum = @SUM;
  const @TYPE16 result = convert_@TYPE16(@RESULT);
  global @TYPE *to = y + (first + s / VECTORS) * FILTERS + filter;
  if (FILTERS % 16 == 0 || filter + 16 <= FILTERS) {
    vstore16(result, 0, to);
  } else {
    @TYPE lanes[16];
    vstore16(result, 0, lanes);
    for (int k = 0; k < FILTERS % 16; ++k) to[k] = lanes[k];
  }
})";

// By panel of `width` filters, then by product, then by filter.
Tensor Packed(const Ints& weights, int64_t filters, int64_t width) {
  const int64_t depth = std::ssize(weights) / filters;
  Ints packed((filters + width - 1) / width * width * depth);
  for (int64_t i = 0; i < std::ssize(weights); ++i)
    packed[(i / depth / width * depth + i % depth) * width +
           i / depth % width] = weights[i];
  const auto [least, most] = std::ranges::minmax(weights);
  const bool are_bytes = least >= INT8_MIN && most <= INT8_MAX;
  return Tensor::FromInts({are_bytes ? ScalarType::kInt8 : ScalarType::kInt16,
                           {std::ssize(packed)}},
                          packed);
}

// Whether int16 times these weights sums within 32 bits.
bool SumsFit(const Ints& weights, int64_t filters) {
  Ints sizes(filters);
  for (size_t i = 0; i < weights.size(); ++i)
    sizes[i / (weights.size() / filters)] += std::abs(weights[i]);
  return std::ranges::max(sizes) <= UINT16_MAX;
}

}  // namespace

std::optional<ItemCode> FiltersCode(const Node& node) {
  if ((!node.Is("conv2d") && !node.Is("dense")) || IsFloat(node.scalar()) ||
      node.operand(1).constant() == nullptr ||
      node.operand(2).constant() == nullptr)
    return std::nullopt;
  const int64_t filters = node.tensor().channels();
  const int64_t channels = node.operand(0).tensor().channels();
  const int64_t pixels = node.tensor().elements() / filters;
  const int64_t groups = std::max<int64_t>(node.Int("groups"), 1);
  const bool is_depthwise =
      groups > 1 && groups == channels && groups == filters;
  if (groups > 1 && !is_depthwise && filters / groups % kLanes != 0)
    return std::nullopt;
  Ints weights = node.operand(1).constant()->ToInts();
  for (int64_t& weight : weights) weight -= node.Int("weight_zero_point");
  const bool is_long = node.operand(2).scalar() == ScalarType::kInt48;
  if (is_long && !SumsFit(weights, filters)) return std::nullopt;

  const Window window = node.Is("dense") ? Window{.columns = {.input = pixels}}
                                         : Window::Of(node);
  const auto& [rows, columns] = window;
  const int64_t all_vectors = (filters + kLanes - 1) / kLanes;
  int64_t vectors = kMostVectors;
  while ((is_depthwise ? all_vectors : all_vectors / groups) % vectors != 0)
    --vectors;
  const int64_t panels = all_vectors / vectors;
  const int64_t tile =
      is_depthwise ? 1 : std::min({pixels, kMostSums / vectors, kMostPixels});
  const std::pair<const char*, int64_t> constants[] = {
      {"PANELS", panels},
      {"VECTORS", vectors},
      {"PIXELS", tile},
      {"ALL_PIXELS", pixels},
      {"FILTERS", filters},
      {"GROUP_FILTERS", filters / groups},
      {"CHANNELS", channels},
      {"DEPTH", channels / groups},
      {"IS_DEPTHWISE", is_depthwise},
      {"ZERO", node.Int("input_zero_point")},
      {"TAPS", window.taps()},
      {"TAP_COLUMNS", columns.kernel},
      {"HEIGHT", rows.output()},
      {"WIDTH", columns.output()},
      {"ROWS", rows.input},
      {"COLUMNS", columns.input},
      {"ROW_STRIDE", rows.stride},
      {"COLUMN_STRIDE", columns.stride},
      {"ROW_DILATION", rows.dilation},
      {"COLUMN_DILATION", columns.dilation},
      {"TOP", rows.leading_pad},
      {"LEFT", columns.leading_pad},
      {"IS_PADDED", rows.leading_pad + rows.trailing_pad + columns.leading_pad +
                            columns.trailing_pad >
                        0}};
  ItemCode code{.tables = {Packed(weights, filters, vectors * kLanes),
                           *node.operand(2).constant()},
                .items = (pixels + tile - 1) / tile * panels,
                .reads_x0 = true};
  for (const auto& [name, value] : constants)
    absl::StrAppendFormat(&code.body, "enum { %s = %d };\n", name, value);
  if (std::optional<Tensor> ratios = RatiosOf(node))
    code.tables.push_back(*std::move(ratios));
  code.body += absl::StrReplaceAll(
      kBody, {{"@SUM", is_long ? "WRAP48(convert_long16(as_int16(sums[s])) + "
                                 "vload16(0, t1 + filter))"
                               : "convert_long16(as_int16(sums[s] + "
                                 "as_uint16(vload16(0, t1 + filter))))"},
              {"@RESULT", Staged(node, "sum", "t2", "filter", kLanes)},
              {"@TYPE", TypeName(node.scalar())}});
  return code;
}

}  // namespace qmill::opencl
