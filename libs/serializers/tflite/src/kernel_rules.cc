#include "kernel_rules.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "qmill/ir/arithmetic.h"
#include "qmill/ir/rewriter.h"

namespace qmill::tflite_rules {
namespace {

float ScaleOf(const TensorType& type) {
  return static_cast<float>(type.quantization.scale());
}

// `function` takes and gives numbers without their zero points.
template <typename Function>
Ints Table(const TensorType& from, const TensorType& to, Function function) {
  Ints entries(256);
  std::iota(entries.begin(), entries.end(), IntegerRangeOf(from.scalar).min);
  for (int64_t& entry : entries) {
    entry = IntegerRangeOf(to.scalar).Clamp(
        function(entry - from.quantization.zero_point()) +
        to.quantization.zero_point());
  }
  return entries;
}

}  // namespace

Ints LeakyReluTable(const TensorType& from, const TensorType& to, float alpha) {
  const FixedPoint above = FixedPoint::FromRatio(ScaleOf(from) / ScaleOf(to));
  const FixedPoint below =
      FixedPoint::FromRatio(ScaleOf(from) * alpha / ScaleOf(to));
  return Table(from, to, [&](int64_t x) {
    const FixedPoint& ratio = x >= 0 ? above : below;
    return DoubleRound(x, ratio.multiplier, ratio.shift);
  });
}

std::optional<Ints> HardSwishTable(const TensorType& from,
                                   const TensorType& to) {
  // The kernel works in Q15, on the input shifted left by 7.
  const float fine = ScaleOf(from) / 128;
  const FixedPoint to_output =
      FixedPoint::FromRatio(fine / ScaleOf(to)).To16Bit();
  const FixedPoint to_gate =
      FixedPoint::FromRatio(fine / (3.0F / 32768)).To16Bit();
  if (to_output.shift < 15) return std::nullopt;
  const IntegerRange q15 = IntegerRangeOf(ScalarType::kInt16);
  // x / 3, limited to [-1, 1].
  const auto third = [&](int64_t x) {
    const int64_t left = 15 - to_gate.shift;
    if (left <= 0) {
      return DivideTiesAway(SingleRound(x, to_gate.multiplier, 15),
                            int64_t{1} << -left);
    }
    return q15.Clamp(
        2 * SingleRound(q15.Clamp(x << (left - 1)), to_gate.multiplier, 15));
  };
  return Table(from, to, [&](int64_t centered) {
    const int64_t x = centered << 7;
    const int64_t gate = (third(x) + 32768) >> 1;
    const int64_t gated =
        gate * SingleRound(x, to_output.multiplier, 15) / 32768;
    return DivideTiesAway(gated, int64_t{1} << (to_output.shift - 15));
  });
}

std::optional<Ints> MicroTable(const std::string& op, const TensorType& from,
                               const TensorType& to, const Registry& registry) {
  Ints stored(256);
  std::iota(stored.begin(), stored.end(), INT8_MIN);
  GraphBuilder builder(registry);
  const NodeOr all = builder.Constant(
      Tensor::FromInts({from.scalar, {256}, from.quantization}, stored));
  const NodeOr results =
      Folded(builder.Op(op, {all}, {}, to.quantization), builder);
  if (!results.ok() || (*results)->scalar() != ScalarType::kInt8)
    return std::nullopt;
  return (*results)->constant()->ToInts();
}

TensorType SigmoidResult(const std::string& function, ScalarType type) {
  if (type == ScalarType::kInt16)
    return {type, {}, Quantization::PerTensor(0x1p-15)};
  return {type,
          {},
          function == "tanh" ? Quantization::PerTensor(0x1p-7)
                             : Quantization::PerTensor(0x1p-8, -128)};
}

ResizeSampling BilinearSampling(int64_t input, int64_t size, bool align_corners,
                                bool half_pixel_centers) {
  constexpr int64_t kOne = 1 << 10;
  const int64_t ends = align_corners && size > 1 ? 1 : 0;
  const int64_t gaps = size - ends;
  const int64_t step = (kOne * (input - ends) + gaps / 2) / gaps;
  return {input, size, step, half_pixel_centers ? step / 2 - kOne / 2 : 0,
          kOne};
}

Ints NearestPixels(int64_t input, int64_t size, bool align_corners,
                   bool half_pixel_centers) {
  const int ends = align_corners && size > 1 ? 1 : 0;
  const float scale =
      static_cast<float>(input - ends) / static_cast<float>(size - ends);
  Ints pixels(size);
  for (int64_t i = 0; i < size; ++i) {
    const float at = (i + (half_pixel_centers ? 0.5F : 0.0F)) * scale;
    pixels[i] = std::min<int64_t>(
        align_corners ? std::round(at) : std::floor(at), input - 1);
  }
  return pixels;
}

}  // namespace qmill::tflite_rules
