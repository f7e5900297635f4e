#include <algorithm>
#include <cmath>
#include <cstring>

#include "ops/common.h"

namespace qmill {
namespace {

// Output index i reads the input at (i * step + offset) / denominator. Exact
// fractions make "nearest" mean the same pixel on every target.
struct Sampler {
  int64_t step;
  int64_t offset;
  int64_t denominator;
  int64_t size;

  Sampler(const Node& node, int axis)
      : step(node.IntList("steps")[axis]),
        offset(node.IntList("offsets")[axis]),
        denominator(node.IntList("denominators")[axis]),
        size(node.operand(0).shape()[axis + 1]) {}

  struct Sample {
    int64_t below;
    int64_t above;
    float fraction;
  };
  Sample At(int64_t i) const {
    const int64_t position =
        std::clamp<int64_t>(i * step + offset, 0, (size - 1) * denominator);
    const int64_t below = position / denominator;
    return {below, std::min(below + 1, size - 1),
            static_cast<float>(position % denominator) / denominator};
  }
};

bool IsNearest(const Node& node) { return node.String("mode") == "nearest"; }

absl::StatusOr<Type> InferResize(const Node& node) {
  TensorType type = node.operand(0).tensor();
  QMILL_REQUIRE(type.rank() == 4 && type.elements() > 0,
                "expected an NHWC input");
  QMILL_REQUIRE(IsNearest(node) ||
                    (node.String("mode") == "linear" && IsFloat(type.scalar)),
                "the mode must be nearest, or linear on floats");
  for (const char* name : {"size", "steps", "offsets", "denominators"}) {
    const Ints& pair = node.IntList(name);
    const int64_t least = absl::string_view(name) == "offsets" ? -(1 << 30) : 0;
    QMILL_REQUIRE(pair.size() == 2 && std::min(pair[0], pair[1]) >= least &&
                      std::max(pair[0], pair[1]) <= 1 << 30,
                  "'", name, "' must be two numbers from ", least, " to 2^30");
  }
  QMILL_REQUIRE(Product(node.IntList("denominators")) > 0,
                "a denominator is 0");
  std::ranges::copy(node.IntList("size"), type.shape.begin() + 1);
  return type;
}

absl::Status EvaluateResize(const Node& node, Inputs in, Outputs out) {
  const Sampler rows(node, 0);
  const Sampler columns(node, 1);
  const Shape& shape = out[0].shape();
  const int64_t pixel_bytes = shape[3] * SizeOf(in[0].scalar());
  const bool nearest = IsNearest(node);
  std::byte* target = out[0].mutable_data();
  for (int64_t line = 0; line < shape[0] * shape[1]; ++line) {
    const Sampler::Sample y = rows.At(line % shape[1]);
    const auto pixel = [&](int64_t row, int64_t column) {
      const int64_t source_line = line / shape[1] * rows.size + row;
      return in[0].data() + (source_line * columns.size + column) * pixel_bytes;
    };
    for (int64_t column = 0; column < shape[2];
         ++column, target += pixel_bytes) {
      const Sampler::Sample x = columns.At(column);
      if (nearest) {
        std::memcpy(target, pixel(y.below, x.below), pixel_bytes);
        continue;
      }
      const auto along = [&](int64_t row, int64_t c) {
        return std::lerp(reinterpret_cast<const float*>(pixel(row, x.below))[c],
                         reinterpret_cast<const float*>(pixel(row, x.above))[c],
                         x.fraction);
      };
      for (int64_t c = 0; c < shape[3]; ++c) {
        reinterpret_cast<float*>(target)[c] =
            std::lerp(along(y.below, c), along(y.above, c), y.fraction);
      }
    }
  }
  return absl::OkStatus();
}

absl::Status CheckIntegerForm(const Node& node, ScalarType) {
  QMILL_REQUIRE(IsNearest(node), "linear resize has no integer form");
  return absl::OkStatus();
}

}  // namespace

void AddResizeOp(Registrar& registrar) {
  registrar.AddOp("resize")
      .Summary("Samples NHWC at (index * step + offset) / denominator")
      .Input("x")
      .RequiredAttr("mode", "")
      .RequiredAttr("size", Ints{})
      .RequiredAttr("steps", Ints{})
      .RequiredAttr("offsets", Ints{})
      .RequiredAttr("denominators", Ints{})
      .Traits(kPure)
      .Infer(InferResize)
      .Attach(Evaluate{EvaluateResize})
      .Attach(QuantRule{.kind = QuantRule::Kind::kKeepParameters,
                        .check = CheckIntegerForm});
}

}  // namespace qmill
