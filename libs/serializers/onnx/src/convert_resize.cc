#include <cmath>
#include <numeric>

#include "source_node.h"

namespace qmill::onnx_import {
namespace {

// The size of one axis of the result, and its scale as `above / below`.
struct AxisScale {
  int64_t size;
  int64_t above;
  int64_t below;
};

absl::StatusOr<AxisScale> FromScale(int64_t input, float scale) {
  const float exact = static_cast<float>(input) * scale;
  QMILL_REQUIRE(exact >= 1 && exact < 0x1p24F, "scale ", scale,
                " is out of range");
  const auto size = static_cast<int64_t>(exact);
  if (exact == static_cast<float>(size)) return AxisScale{size, size, input};
  // A scale such as 0.6 is taken for the simplest fraction that rounds to it.
  constexpr int64_t kFinest = 1 << 16;
  int64_t below = 1;
  const auto above = [&] { return std::llround(double{scale} * below); };
  while (below < kFinest &&
         static_cast<float>(static_cast<double>(above()) / below) != scale) {
    ++below;
  }
  return AxisScale{size, above(), below};
}

absl::StatusOr<std::vector<AxisScale>> ReadScales(const SourceNode& node) {
  const size_t scales_input = node.opset() < 11 ? 1 : 2;
  Floats scales = node.Get<Floats>("scales");
  if (node.input(scales_input) != nullptr) {
    QMILL_ASSIGN_OR_RETURN(const Tensor given,
                           node.ConstantInput(scales_input));
    for (const float scale : given.ToFloats()) scales.push_back(scale);
  }
  QMILL_ASSIGN_OR_RETURN(const Ints sizes, node.ListFrom("sizes", 3));
  Ints axes(node.rank());
  std::iota(axes.begin(), axes.end(), 0);
  axes = node.Get("axes", axes);
  QMILL_REQUIRE(std::max(scales.size(), sizes.size()) == axes.size(),
                "expected a scale or a size for each of ", axes.size(),
                " axes");

  std::vector<AxisScale> result;
  for (const int64_t size : node.shape()) result.push_back({size, 1, 1});
  for (size_t i = 0; i < axes.size(); ++i) {
    QMILL_ASSIGN_OR_RETURN(const int64_t axis,
                           NormalizeAxis(axes[i], node.rank()));
    if (sizes.size() == axes.size()) {
      QMILL_REQUIRE(sizes[i] > 0 && sizes[i] < 1 << 24, "size ", sizes[i],
                    " is out of range");
      result[axis] = {sizes[i], sizes[i], node.shape()[axis]};
    } else {
      QMILL_ASSIGN_OR_RETURN(result[axis],
                             FromScale(node.shape()[axis], scales[i]));
    }
  }
  return result;
}

// The source of output index i is (i * step + offset) / denominator.
struct Sampling {
  int64_t step = 0;
  int64_t offset = 0;
  int64_t denominator = 2;
};

// The denominator is even, so that rounding can add a half.
absl::StatusOr<Sampling> SamplingOf(const std::string& mode, int64_t input,
                                    const AxisScale& scale) {
  const auto [size, above, below] = scale;
  if (mode == "asymmetric") return Sampling{2 * below, 0, 2 * above};
  if (mode == "tf_half_pixel_for_nn")
    return Sampling{2 * below, below, 2 * above};
  if (size == 1 && (mode == "align_corners" || mode == "pytorch_half_pixel"))
    return Sampling{};
  if (mode == "align_corners")
    return Sampling{2 * (input - 1), 0, 2 * (size - 1)};
  QMILL_REQUIRE(mode == "half_pixel" || mode == "pytorch_half_pixel",
                "coordinate mode '", mode, "' is not supported");
  return Sampling{2 * below, below - above, 2 * above};
}

// What to add to a position so that rounding it down picks the right pixel.
absl::StatusOr<int64_t> RoundingOffset(const std::string& mode,
                                       int64_t denominator) {
  if (mode == "floor") return 0;
  if (mode == "ceil") return denominator - 1;
  if (mode == "round_prefer_ceil") return denominator / 2;
  QMILL_REQUIRE(mode == "round_prefer_floor", "nearest mode '", mode,
                "' is not supported");
  return denominator / 2 - 1;
}

NodeOr Resize(SourceNode& node) {
  const auto text = [&](const char* name, const char* fallback) {
    return node.Get<std::string>(name, fallback);
  };
  const std::string mode = text("mode", "nearest");
  QMILL_REQUIRE(mode == "nearest" || mode == "linear", "mode '", mode,
                "' is not supported");
  QMILL_REQUIRE(node.Int("antialias") == 0 &&
                    text("keep_aspect_ratio_policy", "stretch") == "stretch",
                "antialias and keep_aspect_ratio_policy are not supported");
  QMILL_ASSIGN_OR_RETURN(const Node* x, node.ToNhwc(node.input(0)));
  QMILL_ASSIGN_OR_RETURN(std::vector<AxisScale> scales, ReadScales(node));
  QMILL_REQUIRE(
      scales[0].above == scales[0].below && scales[1].above == scales[1].below,
      "only the axes after batch and channels can be resized");
  if (node.rank() == 3) scales.insert(scales.begin() + 2, {1, 1, 1});

  const bool is_early = node.opset() < 11;
  Attributes attributes = {{"mode", mode}};
  std::map<std::string, Ints> lists;
  for (size_t i = 0; i < 2; ++i) {
    const AxisScale& scale = scales[2 + i];
    QMILL_ASSIGN_OR_RETURN(
        Sampling sampling,
        SamplingOf(is_early
                       ? "asymmetric"
                       : text("coordinate_transformation_mode", "half_pixel"),
                   x->shape()[1 + i], scale));
    if (mode == "nearest") {
      // Early opsets leave it unsaid; this is what ONNX Runtime does.
      const char* early = scale.above < scale.below ? "ceil" : "floor";
      QMILL_ASSIGN_OR_RETURN(
          const int64_t rounding,
          RoundingOffset(
              is_early ? early : text("nearest_mode", "round_prefer_floor"),
              sampling.denominator));
      sampling.offset += rounding;
    }
    lists["size"].push_back(scale.size);
    lists["steps"].push_back(sampling.step);
    lists["offsets"].push_back(sampling.offset);
    lists["denominators"].push_back(sampling.denominator);
  }
  attributes.insert(lists.begin(), lists.end());
  return node.FromNhwc(node.Op("resize", {x}, std::move(attributes)));
}

}  // namespace

void AddResizeConverters(Converters& converters) {
  converters.insert({{"Resize", {1, Resize}}, {"Upsample", {1, Resize}}});
}

}  // namespace qmill::onnx_import
