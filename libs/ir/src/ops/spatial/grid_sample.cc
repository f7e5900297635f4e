#include <algorithm>
#include <cmath>

#include "ops/common.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferGridSample(const Node& node) {
  const TensorType& x = node.operand(0).tensor();
  const TensorType& grid = node.operand(1).tensor();
  QMILL_REQUIRE(IsFloat(x.scalar) && x.rank() == 4 && x.elements() > 0,
                "expected NHWC floats, not ", ToString(x));
  QMILL_REQUIRE(IsFloat(grid.scalar) && grid.rank() == 4 &&
                    grid.shape[0] == x.shape[0] && grid.channels() == 2,
                "expected a grid of floats [", x.shape[0], ",H,W,2], not ",
                ToString(grid));
  const std::string& mode = node.String("mode");
  QMILL_REQUIRE(mode == "nearest" || mode == "linear" || mode == "cubic",
                "the mode must be nearest, linear or cubic");
  const std::string& padding = node.String("padding");
  QMILL_REQUIRE(
      padding == "zeros" || padding == "border" || padding == "reflection",
      "the padding must be zeros, border or reflection");
  return TensorType{x.scalar,
                    {x.shape[0], grid.shape[1], grid.shape[2], x.channels()}};
}

// Keys' kernel with a = -3/4, for a distance of at most 2.
float CubicWeight(float distance) {
  constexpr float kA = -0.75F;
  if (distance <= 1)
    return ((kA + 2) * distance - (kA + 3)) * distance * distance + 1;
  return kA * (((distance - 5) * distance + 8) * distance - 4);
}

// Finds the pixels along one axis that a coordinate blends.
class AxisSampler {
 public:
  struct Tap {
    int64_t index;
    float weight;
  };

  AxisSampler(const Node& node, int64_t size)
      : size_(size),
        width_(node.String("mode") == "nearest"  ? 1
               : node.String("mode") == "linear" ? 2
                                                 : 4),
        aligned_(node.Int("align_corners") != 0),
        clamps_(node.String("padding") == "border"),
        reflects_(node.String("padding") == "reflection") {}

  // Valid until the next call.
  const std::vector<Tap>& At(float coordinate) {
    constexpr float kFar = 0x1p40F;
    float position = aligned_ ? (coordinate + 1) / 2 * (size_ - 1)
                              : ((coordinate + 1) * size_ - 1) / 2;
    position = std::isnan(position) ? -kFar : std::clamp(position, -kFar, kFar);
    taps_.clear();
    if (width_ == 1) {
      Add(std::llrint(position), 1);
      return taps_;
    }
    const float below = std::floor(position);
    for (int offset = 1 - width_ / 2; offset <= width_ / 2; ++offset) {
      const float distance = std::fabs(position - below - offset);
      Add(static_cast<int64_t>(below) + offset,
          width_ == 2 ? 1 - distance : CubicWeight(distance));
    }
    return taps_;
  }

 private:
  void Add(int64_t index, float weight) {
    if (clamps_) index = std::clamp<int64_t>(index, 0, size_ - 1);
    if (reflects_) {
      // The mirror is on the centre of the last pixel, or on its edge.
      const int64_t period =
          aligned_ ? std::max<int64_t>(2 * size_ - 2, 1) : 2 * size_;
      index = (index % period + period) % period;
      if (index >= size_) index = period - index - (aligned_ ? 0 : 1);
    }
    if (index >= 0 && index < size_) taps_.push_back({index, weight});
  }

  int64_t size_;
  int width_;
  bool aligned_;
  bool clamps_;
  bool reflects_;
  std::vector<Tap> taps_;
};

absl::Status EvaluateGridSample(const Node& node, Inputs in, Outputs out) {
  const Shape& x = in[0].shape();
  const int64_t channels = x[3];
  const int64_t points = in[1].shape()[1] * in[1].shape()[2];
  AxisSampler rows(node, x[1]);
  AxisSampler columns(node, x[2]);
  const auto* grid = in[1].data<float>();
  auto* target = out[0].mutable_data<float>();
  std::fill_n(target, out[0].size(), 0);
  for (int64_t i = 0; i < x[0] * points; ++i, target += channels) {
    const auto& column_taps = columns.At(grid[2 * i]);
    for (const AxisSampler::Tap& row : rows.At(grid[2 * i + 1])) {
      for (const AxisSampler::Tap& column : column_taps) {
        const float* pixel =
            in[0].data<float>() +
            ((i / points * x[1] + row.index) * x[2] + column.index) * channels;
        const float weight = row.weight * column.weight;
        for (int64_t c = 0; c < channels; ++c) target[c] += weight * pixel[c];
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

void AddGridSample(Registrar& registrar) {
  registrar.AddOp("grid_sample")
      .Summary("Samples NHWC at (x, y) points, where -1 to 1 spans the image")
      .Input("x")
      .Input("grid")
      .Attr("mode", "linear")
      .Attr("padding", "zeros")
      .Attr("align_corners", 0)
      .Traits(kPure)
      .Infer(InferGridSample)
      .Attach(Evaluate{EvaluateGridSample});
}

}  // namespace qmill
