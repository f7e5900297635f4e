#include "ops/norms/fixed_point_softmax.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "qmill/ir/lookup_table.h"

namespace qmill {
namespace {

// The 8-bit exponential takes Q5.26 numbers.
constexpr int kFractionBits = 26;

int64_t Q31Product(int64_t a, int64_t b) { return SingleRound(a, b, 31); }

int64_t ShiftTiesAway(int64_t x, int64_t shift) {
  return DivideTiesAway(x, int64_t{1} << shift);
}

int64_t Saturated(int64_t x) {
  return std::clamp<int64_t>(x, INT32_MIN, INT32_MAX);
}

// e^x in Q31 for Q31 x in [-1/4, 0): the Taylor series of degree 4 at -1/8.
int64_t ExpNearZero(int64_t x) {
  constexpr int64_t kExpOfMinusEighth = 1895147668;
  constexpr int64_t kThird = 715827883;
  const int64_t d = x + (1 << 28);
  const int64_t d2 = Q31Product(d, d);
  const int64_t d3 = Q31Product(d2, d);
  const int64_t d4 = Q31Product(d2, d2);
  const int64_t higher_terms =
      ShiftTiesAway(Q31Product(ShiftTiesAway(d4, 2) + d3, kThird) + d2, 1);
  return kExpOfMinusEighth + Q31Product(kExpOfMinusEighth, d + higher_terms);
}

// e^x in Q31 for Q5.26 x <= 0.
int64_t ExpOfNegative(int64_t x) {
  // e^(-1/4), e^(-1/2), e^-1, ... e^-16.
  constexpr std::array<int64_t, 7> kPowers = {
      1672461947, 1302514674, 790015084, 290630308, 39332535, 720401, 242};
  constexpr int64_t kQuarter = 1 << (kFractionBits - 2);
  if (x == 0) return INT32_MAX;
  const int64_t near_zero = (x & (kQuarter - 1)) - kQuarter;
  int64_t quarters = (near_zero - x) / kQuarter;
  int64_t result = ExpNearZero(near_zero << (31 - kFractionBits));
  for (const int64_t power : kPowers) {
    if ((quarters & 1) != 0) result = Q31Product(result, power);
    quarters >>= 1;
  }
  return result;
}

// 1 / (1 + x) in Q31 for Q31 x in [0, 1): three Newton steps in Q2.29.
int64_t ReciprocalOfOnePlus(int64_t x) {
  constexpr int64_t k48Over17 = 1515870810;
  constexpr int64_t kMinus32Over17 = -1010580540;
  const int64_t half = ShiftTiesAway(x + INT32_MAX, 1);
  int64_t estimate = k48Over17 + Q31Product(half, kMinus32Over17);
  for (int i = 0; i < 3; ++i) {
    const int64_t error = (1 << 29) - Q31Product(half, estimate);
    estimate += Saturated(Q31Product(estimate, error) * 4);
  }
  return Saturated(estimate * 2);
}

int64_t Scaled(int64_t difference, FixedPoint ratio) {
  if (ratio.shift == 0) return difference * ratio.multiplier;
  return DoubleRound(difference, ratio.multiplier, ratio.shift);
}

// e^x in Q31 for a difference of 8-bit logits that is at most 0.
int64_t ExpOfDifference(int64_t difference, FixedPoint ratio) {
  // Larger differences would overflow Q5.26, and count as zero.
  const int64_t radius =
      (int64_t{31} << kFractionBits << ratio.shift % 32) >> 31;
  if (ratio.shift < 32 && -difference > radius) return 0;
  return ExpOfNegative(Scaled(difference, ratio));
}

template <typename T>
int64_t RowMax(const T* x, int64_t size, int64_t step) {
  T max = x[0];
  for (int64_t i = 1; i < size; ++i) max = std::max(max, x[i * step]);
  return max;
}

template <typename T>
void SoftmaxOfBytes(const T* x, int64_t size, int64_t step, FixedPoint ratio,
                    T* out) {
  const int64_t max = RowMax(x, size, step);
  const auto exponential = [&](int64_t i) {
    return ExpOfDifference(x[i * step] - max, ratio);
  };
  int64_t sum = 0;
  for (int64_t i = 0; i < size; ++i) {
    sum += ShiftTiesAway(exponential(i), kSoftmaxSumBits);
  }
  const auto [reciprocal, shift] = SoftmaxReciprocal(ScalarType::kInt8, sum);
  for (int64_t i = 0; i < size; ++i) {
    const int64_t steps =
        ShiftTiesAway(Q31Product(reciprocal, exponential(i)), shift);
    out[i * step] = static_cast<T>(std::min<int64_t>(steps, 255) +
                                   std::numeric_limits<T>::min());
  }
}

// A function from int16 to int16, by 512 straight pieces.
class PiecewiseLinear {
 public:
  // The input stands for [first, last], and the output for [-1, 1].
  PiecewiseLinear(float first, float last, float (*function)(float)) {
    constexpr float kOutputStep = 2.0F / 65535;
    constexpr float kToSteps =
        65536 / (kOutputStep * 32767 + kOutputStep * 32768);
    const float step = (last - first) / 512;
    const auto store = [&](int i, float value) {
      entries_[i] =
          static_cast<int16_t>(std::clamp(value, -32768.0F, 32767.0F));
    };
    for (int i = 0; i < 512; ++i) {
      const float start = std::round(function(first + i * step) * kToSteps);
      const float end = function(first + (i + 1) * step) * kToSteps;
      const float middle = function(first + i * step + step / 2) * kToSteps;
      // Share the error at the middle of the piece with its start.
      const float error = std::round((end + start) / 2) - std::round(middle);
      store(i, start - std::round(error / 2));
    }
    store(512, std::round(function(last) * kToSteps));
  }

  int64_t operator()(int64_t x) const {
    x = std::clamp<int64_t>(x, INT16_MIN, INT16_MAX);
    const int16_t* entry = &entries_[256 + (x >> 7)];
    return entry[0] + SingleRound(entry[1] - entry[0], x & 127, 7);
  }

  absl::Span<const int16_t> entries() const { return entries_; }

 private:
  std::array<int16_t, 513> entries_;
};

const PiecewiseLinear& Exponential() {
  static const PiecewiseLinear kExp(10.0F / 65535 * -65535, 0,
                                    [](float v) { return std::exp(v); });
  return kExp;
}

// e^x in Q15 for a difference of int16 logits that is at most 0.
int64_t ExpOfInt16(int64_t difference, FixedPoint ratio) {
  return Exponential()(Scaled(difference, ratio) + INT16_MAX);
}

const PiecewiseLinear& Reciprocal() {
  static const PiecewiseLinear kReciprocal(0, 1.0F / 65535 * 65535,
                                           [](float v) { return 1 / (1 + v); });
  return kReciprocal;
}

}  // namespace

SoftmaxTables Int16SoftmaxTables() {
  return {Exponential().entries(), Reciprocal().entries()};
}

FixedPoint SoftmaxInputRatio(ScalarType type, double input_scale) {
  const double ratio = type == ScalarType::kInt16
                           ? input_scale / (10.0 / 65535)
                           : std::ldexp(input_scale, kFractionBits);
  if (ratio < 1) return FixedPoint::FromRatio(ratio);
  const FixedPoint quarter = FixedPoint::FromRatio(ratio / 4);
  return {quarter.multiplier, quarter.shift - 2};
}

void SoftmaxRow(const int8_t* x, int64_t size, int64_t step, FixedPoint ratio,
                int8_t* out) {
  SoftmaxOfBytes(x, size, step, ratio, out);
}

void SoftmaxRow(const uint8_t* x, int64_t size, int64_t step, FixedPoint ratio,
                uint8_t* out) {
  SoftmaxOfBytes(x, size, step, ratio, out);
}

void SoftmaxRow(const int16_t* x, int64_t size, int64_t step, FixedPoint ratio,
                int16_t* out) {
  const int64_t max = RowMax(x, size, step);
  int64_t sum = 0;
  for (int64_t i = 0; i < size; ++i) {
    out[i * step] = static_cast<int16_t>(ExpOfInt16(x[i * step] - max, ratio));
    sum += out[i * step];
  }
  const auto [reciprocal, shift] = SoftmaxReciprocal(ScalarType::kInt16, sum);
  for (int64_t i = 0; i < size; ++i) {
    out[i * step] = static_cast<int16_t>(std::clamp<int64_t>(
        SingleRound(out[i * step], reciprocal, shift), 0, INT16_MAX));
  }
}

Ints SoftmaxExponentials(const Node& softmax) {
  const FixedPoint ratio{softmax.Int("input_multiplier"),
                         softmax.Int("input_shift")};
  const bool is_int16 = softmax.scalar() == ScalarType::kInt16;
  Ints table(is_int16 ? 1 << 16 : 256);
  for (int i = 0; i < std::ssize(table); ++i) {
    table[i] = (is_int16 ? ExpOfInt16 : ExpOfDifference)(-i, ratio);
  }
  return table;
}

FixedPoint SoftmaxReciprocal(ScalarType type, int64_t sum) {
  // The sum is (1 + fraction) * 2^(width - 1).
  const int width = std::bit_width(static_cast<uint64_t>(sum));
  if (type == ScalarType::kInt16) {
    const int64_t normalized = SingleRound(sum, 1 << 17, width);
    return {Reciprocal()(normalized - (1 << 16) - (1 << 15)), width - 1};
  }
  // In 64 bits, so that a long row of equal logits cannot overflow.
  const int64_t normalized =
      width <= 32 ? sum << (32 - width) : sum >> (width - 32);
  return {ReciprocalOfOnePlus(normalized - (int64_t{1} << 31)),
          width - (32 - kSoftmaxSumBits) + 31 - 8};
}

}  // namespace qmill
