#include <algorithm>
#include <cmath>

#include "source_node.h"

namespace qmill::onnx_import {
namespace {

// The size of one axis of the result, and its scale as `above / below`.
struct AxisScale {
  int64_t size;
  int64_t above;
  int64_t below;
  // The part of the axis that tf_crop_and_resize reads.
  double start = 0;
  double end = 1;

  double ratio() const { return static_cast<double>(above) / below; }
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
  QMILL_REQUIRE(above() > 0, "scale ", scale, " is too small");
  return AxisScale{size, above(), below};
}

std::string CoordinateMode(const SourceNode& node) {
  return node.opset() < 11
             ? "asymmetric"
             : node.Text("coordinate_transformation_mode", "half_pixel");
}

std::string NearestMode(const SourceNode& node, const AxisScale& scale) {
  if (node.opset() >= 11)
    return node.Text("nearest_mode", "round_prefer_floor");
  // Early opsets leave it unsaid; this is what ONNX Runtime does.
  return scale.above < scale.below ? "ceil" : "floor";
}

// Gives the axes one scale, if the node asks for that.
absl::Status KeepAspectRatio(const SourceNode& node, const Ints& axes,
                             std::vector<AxisScale>& scales) {
  const std::string policy = node.Text("keep_aspect_ratio_policy", "stretch");
  if (policy == "stretch" || axes.empty()) return absl::OkStatus();
  QMILL_REQUIRE(policy == "not_larger" || policy == "not_smaller", "policy '",
                policy, "' is not supported");
  const auto [least, most] = std::ranges::minmax(
      axes, {}, [&](int64_t axis) { return scales[axis].ratio(); });
  AxisScale common = scales[policy == "not_larger" ? least : most];
  for (const int64_t axis : axes) {
    common.size = std::llround(common.ratio() * node.shape()[axis]);
    QMILL_REQUIRE(common.size > 0 && common.size < 1 << 24, "size ",
                  common.size, " is out of range");
    scales[axis] = common;
  }
  return absl::OkStatus();
}

absl::Status ReadRegion(const SourceNode& node, const Ints& axes,
                        std::vector<AxisScale>& scales) {
  if (CoordinateMode(node) != "tf_crop_and_resize") return absl::OkStatus();
  QMILL_ASSIGN_OR_RETURN(const Tensor region, node.ConstantInput(1));
  const std::vector<float> bounds = region.ToFloats();
  QMILL_REQUIRE(
      bounds.size() == 2 * axes.size() &&
          std::ranges::all_of(bounds, [](float b) { return std::isfinite(b); }),
      "expected a start and an end for each axis");
  for (size_t i = 0; i < axes.size(); ++i) {
    scales[axes[i]].start = bounds[i];
    scales[axes[i]].end = bounds[axes.size() + i];
  }
  return absl::OkStatus();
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
  QMILL_ASSIGN_OR_RETURN(
      const Ints axes,
      NormalizeAxes(node.Get("axes", Sequence(0, node.rank())), node.rank()));
  QMILL_REQUIRE(std::max(scales.size(), sizes.size()) == axes.size(),
                "expected a scale or a size for each of ", axes.size(),
                " axes");

  std::vector<AxisScale> result;
  for (const int64_t size : node.shape()) result.push_back({size, 1, 1});
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = axes[i];
    if (sizes.size() == axes.size()) {
      QMILL_REQUIRE(sizes[i] > 0 && sizes[i] < 1 << 24, "size ", sizes[i],
                    " is out of range");
      result[axis] = {sizes[i], sizes[i], node.shape()[axis]};
    } else {
      QMILL_ASSIGN_OR_RETURN(result[axis],
                             FromScale(node.shape()[axis], scales[i]));
    }
  }
  if (!sizes.empty())
    QMILL_RETURN_IF_ERROR(KeepAspectRatio(node, axes, result));
  QMILL_RETURN_IF_ERROR(ReadRegion(node, axes, result));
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
  const int64_t size = scale.size;
  const int64_t above = scale.above;
  const int64_t below = scale.below;
  if (mode == "asymmetric") return Sampling{2 * below, 0, 2 * above};
  if (mode == "tf_half_pixel_for_nn")
    return Sampling{2 * below, below, 2 * above};
  if (size == 1 && (mode == "align_corners" || mode == "pytorch_half_pixel"))
    return Sampling{};
  if (mode == "align_corners")
    return Sampling{2 * (input - 1), 0, 2 * (size - 1)};
  // This centres the result where rounding its size has cut off a fraction.
  if (mode == "half_pixel_symmetric")
    return Sampling{2 * below, below - above + input * above - size * below,
                    2 * above};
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

// With the node's rounding included, if it picks the nearest pixel.
absl::StatusOr<Sampling> ReadSampling(const SourceNode& node, int64_t input,
                                      const AxisScale& scale) {
  QMILL_ASSIGN_OR_RETURN(Sampling sampling,
                         SamplingOf(CoordinateMode(node), input, scale));
  if (node.Text("mode", "nearest") != "nearest") return sampling;
  QMILL_ASSIGN_OR_RETURN(
      const int64_t rounding,
      RoundingOffset(NearestMode(node, scale), sampling.denominator));
  sampling.offset += rounding;
  return sampling;
}

NodeOr ResizeImage(SourceNode& node, std::vector<AxisScale> scales) {
  QMILL_ASSIGN_OR_RETURN(const Node* x, node.ToNhwc(node.input(0)));
  if (node.rank() == 3) scales.insert(scales.begin() + 2, {1, 1, 1});
  std::map<std::string, Ints> lists;
  for (size_t i = 0; i < 2; ++i) {
    QMILL_ASSIGN_OR_RETURN(
        const Sampling sampling,
        ReadSampling(node, x->shape()[1 + i], scales[2 + i]));
    lists["size"].push_back(scales[2 + i].size);
    lists["steps"].push_back(sampling.step);
    lists["offsets"].push_back(sampling.offset);
    lists["denominators"].push_back(sampling.denominator);
  }
  Attributes attributes = {{"mode", node.Text("mode", "nearest")}};
  attributes.insert(lists.begin(), lists.end());
  return node.FromNhwc(node.Op("resize", {x}, std::move(attributes)));
}

// Where each output index reads; a NaN where it takes the extrapolation value.
// To pick the nearest pixel, round these down.
absl::StatusOr<Floats> SourcePositions(const SourceNode& node, int64_t input,
                                       const AxisScale& scale) {
  Floats positions(scale.size);
  if (CoordinateMode(node) != "tf_crop_and_resize") {
    QMILL_ASSIGN_OR_RETURN(const Sampling sampling,
                           ReadSampling(node, input, scale));
    for (int64_t i = 0; i < scale.size; ++i) {
      positions[i] = static_cast<double>(i * sampling.step + sampling.offset) /
                     sampling.denominator;
    }
    return positions;
  }
  constexpr int64_t kFinest = 1 << 20;
  int64_t rounding = 0;
  if (node.Text("mode", "nearest") == "nearest") {
    QMILL_ASSIGN_OR_RETURN(rounding,
                           RoundingOffset(NearestMode(node, scale), kFinest));
  }
  for (int64_t i = 0; i < scale.size; ++i) {
    const double along = scale.size > 1 ? i / (scale.size - 1.0) : 0.5;
    const double position =
        std::lerp(scale.start, scale.end, along) * (input - 1);
    positions[i] = position < 0 || position > input - 1
                       ? NAN
                       : position + static_cast<double>(rounding) / kFinest;
  }
  return positions;
}

double CubicWeight(double distance, double a) {
  if (distance <= 1)
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4)
                      : 0;
}

// The matrix [input, output] that interpolates along one axis.
absl::StatusOr<Tensor> Interpolation(const SourceNode& node, int64_t input,
                                     const AxisScale& scale,
                                     const Floats& positions) {
  QMILL_REQUIRE(input * scale.size <= 1 << 26, "resizing ", input, " to ",
                scale.size, " in this mode takes too large a matrix");
  const bool is_cubic = node.Text("mode") == "cubic";
  const double a = node.Get("cubic_coeff_a", -0.75);
  const bool excludes = node.Int("exclude_outside") != 0;
  const double squeeze =
      node.Int("antialias") != 0 ? std::min(scale.ratio(), 1.0) : 1;
  const double reach = (is_cubic ? 2 : 1) / squeeze;
  Tensor matrix({.shape = {input, scale.size}});
  for (int64_t i = 0; i < scale.size; ++i) {
    if (std::isnan(positions[i])) continue;
    float* column = matrix.mutable_data<float>() + i;
    double total = 0;
    for (auto tap = static_cast<int64_t>(std::ceil(positions[i] - reach));
         tap <= positions[i] + reach; ++tap) {
      const int64_t source = std::clamp<int64_t>(tap, 0, input - 1);
      if (excludes && source != tap) continue;
      const double distance = std::fabs(tap - positions[i]) * squeeze;
      const double weight = is_cubic ? CubicWeight(distance, a) : 1 - distance;
      column[source * scale.size] += weight;
      total += weight;
    }
    for (int64_t j = 0; total != 0 && j < input; ++j)
      column[j * scale.size] /= total;
  }
  return matrix;
}

NodeOr ResizeAxis(SourceNode& node, const Node* x, int64_t axis,
                  const AxisScale& scale) {
  const int64_t input = x->shape()[axis];
  QMILL_ASSIGN_OR_RETURN(const Floats positions,
                         SourcePositions(node, input, scale));
  NodeOr resized;
  if (node.Text("mode", "nearest") == "nearest") {
    Ints indices;
    for (const double position : positions) {
      indices.push_back(
          std::isnan(position) ? 0 : std::clamp(position, 0.0, input - 1.0));
    }
    resized = node.Op("gather", {x, node.IntList(indices)}, {{"axis", axis}});
  } else {
    QMILL_ASSIGN_OR_RETURN(const Tensor matrix,
                           Interpolation(node, input, scale, positions));
    QMILL_REQUIRE(IsFloat(x->scalar()), "only floats can be interpolated");
    // matmul takes no vectors.
    Shape shape = x->shape();
    shape.insert(shape.begin(), 1);
    const NodeOr lines =
        node.MoveAxis(node.Reshape(x, shape), axis + 1, node.rank());
    resized = node.MoveAxis(node.Op("matmul", {lines, node.Constant(matrix)}),
                            node.rank(), axis + 1);
    shape = x->shape();
    shape[axis] = scale.size;
    resized = node.Reshape(resized, shape);
  }
  Ints outside;
  for (const double position : positions)
    outside.push_back(std::isnan(position) ? 1 : 0);
  if (std::ranges::count(outside, 1) == 0) return resized;
  TensorType mask{ScalarType::kBool, Shape(node.rank(), 1)};
  mask.shape[axis] = scale.size;
  return node.Op(
      "where",
      {node.Constant(Tensor::FromInts(mask, outside)),
       node.ScalarLike(x, node.Get("extrapolation_value", 0.0)), resized});
}

NodeOr Resize(SourceNode& node) {
  const std::string mode = node.Text("mode", "nearest");
  QMILL_REQUIRE(mode == "nearest" || mode == "linear" || mode == "cubic",
                "mode '", mode, "' is not supported");
  QMILL_REQUIRE(Product(node.shape()) > 0, "the input is empty");
  QMILL_ASSIGN_OR_RETURN(const std::vector<AxisScale> scales, ReadScales(node));
  const auto stays = [&](int64_t axis) {
    const AxisScale& scale = scales[axis];
    return scale.above == scale.below && scale.start == 0 && scale.end == 1;
  };
  if ((node.rank() == 3 || node.rank() == 4) && stays(0) && stays(1) &&
      mode != "cubic" && node.Int("antialias") == 0 &&
      CoordinateMode(node) != "tf_crop_and_resize") {
    return ResizeImage(node, scales);
  }
  // Every mode separates by axis.
  const Node* x = node.input(0);
  for (int64_t axis = node.rank() - 1; axis >= 0; --axis) {
    if (stays(axis)) continue;
    QMILL_ASSIGN_OR_RETURN(x, ResizeAxis(node, x, axis, scales[axis]));
  }
  return x;
}

NodeOr GridSample(SourceNode& node) {
  QMILL_REQUIRE(node.rank() == 4, "only 2 spatial axes are supported");
  std::string mode = node.Text("mode", "linear");
  // Before opset 20, the modes were bilinear and bicubic.
  if (mode.starts_with("bi")) mode.erase(0, 2);
  return node.FromNhwc(node.Op("grid_sample",
                               {node.ToNhwc(node.input(0)), node.input(1)},
                               {{"mode", mode},
                                {"padding", node.Text("padding_mode", "zeros")},
                                {"align_corners", node.Int("align_corners")}}));
}

}  // namespace

void AddResizeConverters(Converters& converters) {
  converters.insert({{"GridSample", {2, GridSample}},
                     {"Resize", {1, Resize}},
                     {"Upsample", {1, Resize}}});
}

}  // namespace qmill::onnx_import
