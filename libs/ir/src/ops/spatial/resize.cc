#include <algorithm>
#include <array>
#include <cstring>

#include "ops/pieces.h"

namespace qmill {
namespace {

// Output index i reads the input at (i * step + offset) / denominator. Exact
// fractions make "nearest" mean the same pixel on every target.
struct Sampler {
  int64_t step;
  int64_t offset;
  int64_t denominator;
  int64_t size;

  explicit Sampler(const ResizeSampling& axis)
      : step(axis.step),
        offset(axis.offset),
        denominator(axis.denominator),
        size(axis.input) {}

  struct Sample {
    int64_t below;
    int64_t above;
    int64_t remainder;  // The weight of `above`, over the denominator.
  };
  Sample At(int64_t i) const {
    const int64_t position =
        std::clamp<int64_t>(i * step + offset, 0, (size - 1) * denominator);
    const int64_t below = position / denominator;
    return {below, std::min(below + 1, size - 1), position % denominator};
  }
};

bool IsNearest(const Node& node) { return node.String("mode") == "nearest"; }

absl::Status CheckIntegerForm(const Node& node, ScalarType) {
  QMILL_REQUIRE(IsNearest(node) ||
                    Product(node.IntList("denominators")) <= int64_t{1} << 46,
                "the denominators are too large for exact integer sums");
  return absl::OkStatus();
}

absl::StatusOr<Type> InferResize(const Node& node) {
  TensorType type = node.operand(0).tensor();
  QMILL_REQUIRE(type.rank() == 4 && type.elements() > 0,
                "expected an NHWC input");
  QMILL_REQUIRE(
      IsNearest(node) || (node.String("mode") == "linear" &&
                          (IsFloat(type.scalar) || IsNarrow(type.scalar))),
      "the mode must be nearest, or linear on floats or narrow integers");
  for (const char* name : {"size", "steps", "offsets", "denominators"}) {
    const Ints& pair = node.IntList(name);
    const int64_t least = absl::string_view(name) == "offsets" ? -(1 << 30) : 0;
    QMILL_REQUIRE(pair.size() == 2 && std::min(pair[0], pair[1]) >= least &&
                      std::max(pair[0], pair[1]) <= 1 << 30,
                  "'", name, "' must be two numbers from ", least, " to 2^30");
  }
  QMILL_REQUIRE(Product(node.IntList("denominators")) > 0,
                "a denominator is 0");
  if (!IsFloat(type.scalar))
    QMILL_RETURN_IF_ERROR(CheckIntegerForm(node, type.scalar));
  std::ranges::copy(node.IntList("size"), type.shape.begin() + 1);
  return type;
}

// Pixels are top left, top right, bottom left and bottom right.
using Corners = std::array<const std::byte*, 4>;
using Weights = std::array<int64_t, 4>;

// Integers are blended exactly, zero point and all, and rounded half away from
// zero. With denominators of 1024 that is TFLite's arithmetic.
template <typename T>
void Blend(const Corners& corners, const Weights& weights, int64_t total,
           int64_t channels, std::byte* target) {
  using Sum = std::conditional_t<std::is_integral_v<T>, int64_t, float>;
  std::array<Sum, 4> factors;
  for (size_t i = 0; i < factors.size(); ++i) {
    factors[i] =
        static_cast<Sum>(weights[i]) / (std::is_integral_v<T> ? 1 : total);
  }
  for (int64_t c = 0; c < channels; ++c) {
    Sum sum = 0;
    for (size_t i = 0; i < factors.size(); ++i) {
      sum += factors[i] * reinterpret_cast<const T*>(corners[i])[c];
    }
    if constexpr (std::is_integral_v<T>) sum = DivideTiesAway(sum, total);
    reinterpret_cast<T*>(target)[c] = static_cast<T>(sum);
  }
}

auto BlendFor(ScalarType type) {
  if (IsFloat(type)) return Blend<float>;
  if (type == ScalarType::kInt16) return Blend<int16_t>;
  return type == ScalarType::kUint8 ? Blend<uint8_t> : Blend<int8_t>;
}

absl::Status EvaluateResize(const Node& node, Inputs in, Outputs out) {
  const Sampler rows(ResizeSampling::Of(node, 0));
  const Sampler columns(ResizeSampling::Of(node, 1));
  const Shape& shape = out[0].shape();
  const int64_t pixel_bytes = shape[3] * SizeOf(in[0].scalar());
  const bool nearest = IsNearest(node);
  const auto blend = BlendFor(in[0].scalar());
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
      const int64_t top = rows.denominator - y.remainder;
      const int64_t left = columns.denominator - x.remainder;
      blend({pixel(y.below, x.below), pixel(y.below, x.above),
             pixel(y.above, x.below), pixel(y.above, x.above)},
            {top * left, top * x.remainder, y.remainder * left,
             y.remainder * x.remainder},
            rows.denominator * columns.denominator, shape[3], target);
    }
  }
  return absl::OkStatus();
}

// One axis at a time. Integers would be rounded twice in a blend.
NodeOr DecomposeResize(const Node& node, GraphBuilder& builder) {
  if (!IsNearest(node) && !IsFloat(node.scalar())) return nullptr;
  const Pieces p(builder);
  NodeOr x = &node.operand(0);
  for (const int i : {0, 1}) {
    const auto axis = ResizeSampling::Of(node, i);
    const auto pixels = [&](int64_t after) {
      const Tensor indices = Tensor::FromInts({ScalarType::kInt32, {axis.size}},
                                              axis.Pixels(after));
      return p("gather", {x, builder.Constant(indices)}, {{"axis", i + 1}});
    };
    const NodeOr before = pixels(0);
    if (IsNearest(node)) {
      x = before;
      continue;
    }
    std::vector<float> fractions;
    for (const double position : axis.Positions()) {
      fractions.push_back(position - std::floor(position));
    }
    TensorType type{.shape = {1, 1, 1, 1}};
    type.shape[i + 1] = axis.size;
    x = p("add",
          {before,
           p("mul", {p("sub", {pixels(1), before}),
                     builder.Constant(Tensor::FromFloats(type, fractions))})});
  }
  if (node.spec().quantization.empty()) return x;
  return builder.Op("reshape", {x}, {{"shape", node.shape()}},
                    node.spec().quantization);
}

std::optional<NodeSpec> FloatResize(const Node& node) {
  return NodeSpec{.op = "resize", .attributes = node.spec().attributes};
}

}  // namespace

ResizeSampling ResizeSampling::Of(const Node& resize, int axis) {
  return {resize.operand(0).shape()[axis + 1], resize.IntList("size")[axis],
          resize.IntList("steps")[axis], resize.IntList("offsets")[axis],
          resize.IntList("denominators")[axis]};
}

ResizeSampling ResizeSampling::Usual(bool align_corners,
                                     bool half_pixel) const {
  const int64_t ends = align_corners && size > 1 ? 1 : 0;
  return {input, size, 2 * (input - ends), half_pixel ? input - size : 0,
          2 * (size - ends)};
}

Floats ResizeSampling::Positions() const {
  Floats positions;
  for (int64_t i = 0; i < size; ++i) {
    positions.push_back(std::clamp<double>(
        static_cast<double>(i * step + offset) / denominator, 0, input - 1));
  }
  return positions;
}

Ints ResizeSampling::Pixels(int64_t after) const {
  const Sampler sampler(*this);
  Ints pixels(size);
  for (int64_t i = 0; i < size; ++i)
    pixels[i] = std::min(sampler.At(i).below + after, input - 1);
  return pixels;
}

void AddResize(Registrar& registrar) {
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
      .Attach(Decompose{DecomposeResize})
      .Attach(FloatForm{FloatResize})
      .Attach(ScalesWithInput())
      .Attach(QuantRule{.kind = QuantRule::Kind::kKeepParameters,
                        .check = CheckIntegerForm});
}

}  // namespace qmill
