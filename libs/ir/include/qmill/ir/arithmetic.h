#ifndef QMILL_IR_ARITHMETIC_H_
#define QMILL_IR_ARITHMETIC_H_

#include <algorithm>
#include <cstdint>

#include "qmill/ir/type.h"

// The rules that importers, the quantizer, kernels and test generators share.
namespace qmill {

struct Range {
  double min = 0;
  double max = 0;
  bool operator==(const Range&) const = default;
};

struct IntegerRange {
  int64_t min = 0;
  int64_t max = 0;

  bool Contains(int64_t value) const { return value >= min && value <= max; }
  int64_t Clamp(int64_t value) const { return std::clamp(value, min, max); }
  bool operator==(const IntegerRange&) const = default;
};

// The least and greatest finite values of any scalar type.
QMILL_API Range RangeOf(ScalarType type);
// The same, exactly, for an integer type that uses `bits` bits (0: all).
QMILL_API IntegerRange IntegerRangeOf(ScalarType type, int bits = 0);

enum class Ties : uint8_t { kToEven, kAwayFromZero };

// Divides in float32, rounds to nearest, and saturates. NaN counts as 0.
QMILL_API int64_t QuantizeValue(float real, double scale, int64_t zero_point,
                                IntegerRange range, Ties ties = Ties::kToEven);

inline float DequantizeValue(int64_t value, double scale, int64_t zero_point) {
  return static_cast<float>(value - zero_point) * static_cast<float>(scale);
}

// The ratio multiplier / 2^shift.
struct QMILL_API FixedPoint {
  int64_t multiplier = 0;
  int64_t shift = 2;

  // A Q31 multiplier with 2 <= shift <= 62. A ratio below 2^-32 becomes 0, and
  // one of 2^29 or more saturates.
  static FixedPoint FromRatio(double ratio);
  // The Q15 form that scales an int48 sum.
  FixedPoint To16Bit() const;
  // The ratio over `count`, derived as TFLite Micro's mean derives it.
  FixedPoint DividedBy(int64_t count) const;
};

constexpr int64_t SingleRound(int64_t x, int64_t multiplier, int64_t shift) {
  return (x * multiplier + (int64_t{1} << (shift - 1))) >> shift;
}

constexpr int64_t DoubleRound(int64_t x, int64_t multiplier, int64_t shift) {
  int64_t rounding = int64_t{1} << (shift - 1);
  if (shift > 31) rounding += x >= 0 ? 1 << 30 : -(1 << 30);
  return (x * multiplier + rounding) >> shift;
}

constexpr int64_t ShiftTiesToEven(int64_t x, int64_t shift) {
  return (x + (int64_t{1} << (shift - 1)) - 1 + (x >> shift & 1)) >> shift;
}

constexpr int64_t DivideTiesAway(int64_t x, int64_t divisor) {
  return (x >= 0 ? x + divisor / 2 : x - divisor / 2) / divisor;
}

struct Padding {
  int64_t leading = 0;
  int64_t trailing = 0;
  int64_t output = 0;  // The size of the axis after the operator.
};

// SAME padding of one axis, with any odd pad on the trailing side.
QMILL_API Padding SamePadding(int64_t input, int64_t kernel, int64_t stride,
                              int64_t dilation = 1);

// Parameters under which no output of a convolution can saturate. `taps` is
// the number of products in an output: kh * kw * cin, or kh * kw if depthwise.
QMILL_API Quantization WorstCaseConvOutput(const TensorType& input,
                                           const TensorType& weights,
                                           int64_t taps, ScalarType output);

enum class Activation : uint8_t { kNone, kRelu, kRelu6, kReluN1To1 };

QMILL_API Range BoundsOf(Activation activation);
// The integer clamp that stands for real bounds on a per-tensor `type`.
QMILL_API IntegerRange QuantizeBounds(Range bounds, const TensorType& type,
                                      Ties ties = Ties::kToEven);
QMILL_API IntegerRange FusedActivationBounds(Activation activation,
                                             const TensorType& type, Ties ties);

}  // namespace qmill

#endif  // QMILL_IR_ARITHMETIC_H_
