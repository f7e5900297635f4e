#include "qmill/ir/operators.h"

#include <algorithm>
#include <cmath>

#include "qmill/ir/requantization.h"

namespace qmill {

Window Window::Of(const Node& node) {
  const auto at = [&](const char* name, size_t i, int64_t fallback) {
    const Ints& list = node.IntList(name);
    return i < list.size() ? list[i] : fallback;
  };
  const auto axis = [&](size_t i) -> WindowAxis {
    return {.input = node.operand(0).shape()[i + 1],
            .kernel = node.Has("window") ? at("window", i, 1)
                                         : node.operand(1).shape()[i + 1],
            .stride = at("strides", i, 1),
            .dilation = at("dilations", i, 1),
            .leading_pad = at("pads", 2 * i, 0),
            .trailing_pad = at("pads", 2 * i + 1, 0)};
  };
  return {axis(0), axis(1)};
}

ScalarType AccumulatorOf(ScalarType type) {
  if (IsFloat(type)) return type;
  return type == ScalarType::kInt16 ? ScalarType::kInt48 : ScalarType::kInt32;
}

Range ClipOf(const Node& node) {
  const Floats& clip = node.FloatList("clip");
  return clip.size() == 2 ? Range{clip[0], clip[1]}
                          : BoundsOf(Activation::kNone);
}

double StepBeforeStage(const Node& node, int64_t channel) {
  const Quantization& q = node.tensor().quantization;
  if (!node.Has("to")) return q.scale(channel);
  const Ints& shifts = node.IntList("shift");
  const int64_t i = shifts.size() == 1 ? 0 : channel;
  return q.scale() *
         std::ldexp(static_cast<double>(node.IntList("multiplier")[i]),
                    -static_cast<int>(shifts[i]));
}

absl::StatusOr<Type> InferOutputStage(const Node& node, TensorType raw) {
  if (node.Has("clip")) {
    const Floats& clip = node.FloatList("clip");
    QMILL_REQUIRE(IsFloat(raw.scalar), "'clip' is for floats; use 'clamp'");
    QMILL_REQUIRE(clip.size() == 2 && clip[0] <= clip[1],
                  "'clip' must be [min, max]");
  }
  if (!node.Has("to")) {
    for (const char* name : {"multiplier", "shift", "clamp", "method",
                             "source_zero_point", "output_zero_point"}) {
      QMILL_REQUIRE(!node.Has(name), "'", name, "' needs 'to'");
    }
    return raw;
  }
  QMILL_RETURN_IF_ERROR(ParseScalarType(node.String("to")).status());
  QMILL_RETURN_IF_ERROR(ParseRequantizeMethod(node.String("method")).status());
  QMILL_REQUIRE(!node.Has("clamp") || node.IntList("clamp").size() == 2,
                "'clamp' must be [min, max]");
  const Requantization stage = *Requantization::Of(node);
  QMILL_RETURN_IF_ERROR(stage.Validate(raw));
  return TensorType{stage.to, std::move(raw.shape)};
}

void StoreClipped(const Node& node, std::vector<float> values, Tensor& output) {
  const Range clip = ClipOf(node);
  for (float& value : values) {
    value = std::clamp<float>(value, clip.min, clip.max);
  }
  output.AssignFloats(values);
}

void StoreRequantized(const Node& node, ScalarType raw, Ints values,
                      Tensor& output) {
  const std::optional<Requantization> stage = Requantization::Of(node);
  const int64_t channels = output.type().channels();
  // A sum that overflows its accumulator wraps, as it does in hardware.
  const int unused_bits = IsWide(raw) ? 64 - BitsOf(raw) : 0;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    values[i] = values[i] << unused_bits >> unused_bits;
    if (stage) values[i] = stage->Apply(values[i], i % channels);
  }
  output.AssignInts(values);
}

absl::StatusOr<Shape> BroadcastShapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    int64_t& size = result[result.size() - shorter.size() + i];
    QMILL_REQUIRE(size == shorter[i] || size == 1 || shorter[i] == 1, "shapes ",
                  ToString(a), " and ", ToString(b), " do not broadcast");
    if (size == 1) size = shorter[i];
  }
  return result;
}

}  // namespace qmill
