#include "qmill/ir/arithmetic.h"

#include <bit>
#include <cfloat>
#include <cmath>

namespace qmill {

Range RangeOf(ScalarType type) {
  if (type == ScalarType::kFloat32) return {-FLT_MAX, FLT_MAX};
  if (type == ScalarType::kBfloat16) return {-0x1.FEp127, 0x1.FEp127};
  if (type == ScalarType::kFloat16) return {-65504, 65504};
  const IntegerRange range = IntegerRangeOf(type);
  return {static_cast<double>(range.min), static_cast<double>(range.max)};
}

IntegerRange IntegerRangeOf(ScalarType type, int bits) {
  if (bits <= 0 || bits > BitsOf(type)) bits = BitsOf(type);
  if (type == ScalarType::kUint8 || type == ScalarType::kBool) {
    return {0, (int64_t{1} << bits) - 1};
  }
  const int64_t max = INT64_MAX >> (64 - bits);
  return {-max - 1, max};
}

int64_t QuantizeValue(float real, double scale, int64_t zero_point,
                      IntegerRange range, Ties ties) {
  const float steps = real / static_cast<float>(scale);
  if (std::isnan(steps)) return range.Clamp(zero_point);
  const float rounded =
      ties == Ties::kToEven ? std::rint(steps) : std::round(steps);
  const double value = rounded + static_cast<double>(zero_point);
  if (value <= static_cast<double>(range.min)) return range.min;
  if (value >= static_cast<double>(range.max)) return range.max;
  return static_cast<int64_t>(value);
}

FixedPoint FixedPoint::FromRatio(double ratio) {
  if (!(ratio < 0x1p29)) return {INT32_MAX, 2};
  int exponent = 0;
  int64_t multiplier = std::llround(std::frexp(ratio, &exponent) * 0x1p31);
  if (multiplier > INT32_MAX) {
    multiplier /= 2;
    ++exponent;
  }
  if (exponent > 29) return {INT32_MAX, 2};
  if (exponent < -31) return {0, 62};
  return {multiplier, 31 - exponent};
}

FixedPoint FixedPoint::To16Bit() const {
  if (shift < 18) return {INT16_MAX, 2};
  return {std::min<int64_t>((multiplier + (1 << 15)) >> 16, INT16_MAX),
          shift - 16};
}

FixedPoint FixedPoint::DividedBy(int64_t count) const {
  if (count <= 1) return *this;
  const int64_t log2 = std::bit_width(static_cast<uint64_t>(count)) - 1;
  const int64_t extra = std::min({log2, int64_t{32}, 62 - shift});
  return {(multiplier << extra) / count, shift + extra};
}

Padding SamePadding(int64_t input, int64_t kernel, int64_t stride,
                    int64_t dilation) {
  stride = std::max<int64_t>(stride, 1);
  const int64_t output = (input + stride - 1) / stride;
  const int64_t total = std::max<int64_t>(
      0, (output - 1) * stride + dilation * (kernel - 1) + 1 - input);
  return {total / 2, total - total / 2, output};
}

Quantization WorstCaseConvOutput(const TensorType& input,
                                 const TensorType& weights, int64_t taps,
                                 ScalarType output) {
  const auto extremes = [](const TensorType& type) -> Range {
    const Quantization& q = type.quantization;
    const Range stored = RangeOf(type.scalar);
    if (q.empty()) return stored;
    const auto [smallest, largest] = std::ranges::minmax_element(q.scales);
    const auto real = [&](double value, Floats::const_iterator scale) {
      return *scale * (value - q.zero_point(scale - q.scales.begin()));
    };
    return {real(stored.min, smallest), real(stored.max, largest)};
  };
  const Range x = extremes(input);
  const Range w = extremes(weights);
  const auto [lo, hi] =
      std::minmax({x.min * w.min, x.min * w.max, x.max * w.min, x.max * w.max});
  const Range stored = RangeOf(output);
  const double scale = (hi - lo) * taps / (stored.max - stored.min);
  return Quantization::PerTensor(
      scale, static_cast<int64_t>(stored.min - lo * taps / scale));
}

Range BoundsOf(Activation activation) {
  switch (activation) {
    case Activation::kRelu:
      return {0, INFINITY};
    case Activation::kRelu6:
      return {0, 6};
    case Activation::kReluN1To1:
      return {-1, 1};
    case Activation::kNone:
      break;
  }
  return {-INFINITY, INFINITY};
}

IntegerRange QuantizeBounds(Range bounds, const TensorType& type, Ties ties) {
  const auto quantize = [&](double real) {
    return QuantizeValue(static_cast<float>(real), type.quantization.scale(),
                         type.quantization.zero_point(),
                         IntegerRangeOf(type.scalar), ties);
  };
  return {quantize(bounds.min), quantize(bounds.max)};
}

IntegerRange FusedActivationBounds(Activation activation,
                                   const TensorType& type, Ties ties) {
  return QuantizeBounds(BoundsOf(activation), type, ties);
}

}  // namespace qmill
