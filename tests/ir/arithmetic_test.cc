#include "qmill/ir/arithmetic.h"

#include <cmath>

#include "qmill/ir/requantization.h"
#include "support/support.h"

namespace qmill::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using enum RequantizeMethod;
using enum ScalarType;

TensorType Scaled(ScalarType scalar, double scale, int64_t zero_point = 0) {
  return {scalar, {1}, Quantization::PerTensor(scale, zero_point)};
}

TEST(Rounding, SingleAndDoubleRoundingDiffer) {
  EXPECT_EQ(SingleRound(7984, 1583594044, 40), 11);
  EXPECT_EQ(DoubleRound(7984, 1583594044, 40), 12);
  const FixedPoint quarter = FixedPoint::FromRatio(0.25);
  EXPECT_EQ(SingleRound(5, quarter.multiplier, quarter.shift), 1);
  EXPECT_EQ(DoubleRound(5, quarter.multiplier, quarter.shift), 2);
  EXPECT_EQ(SingleRound(-2, quarter.multiplier, quarter.shift), 0);
  EXPECT_EQ(DoubleRound(-2, quarter.multiplier, quarter.shift), -1);
}

TEST(Rounding, DoubleRoundIsAHighMultiplyThenAShiftAwayFromZero) {
  std::mt19937 random(1);
  for (int i = 0; i < 100'000; ++i) {
    const int64_t x = static_cast<int32_t>(random()) >> random() % 31;
    const int64_t m = (1 << 30) + random() % (1 << 30);
    const int64_t s = 32 + random() % 31;
    const auto high =
        static_cast<int64_t>(std::floor(std::ldexp(1.0L * x * m, -31) + 0.5L));
    ASSERT_EQ(DoubleRound(x, m, s), std::llround(std::ldexp(high, 31 - s)))
        << x << " " << m << " " << s;
  }
}

TEST(Requantization, TiesGoToEvenWithTheZeroPointIncluded) {
  const Requantization r = Check(Requantization::Between(
      Scaled(kInt32, 0.5), Scaled(kInt8, 1, 1), kFractionalZero));
  EXPECT_THAT(
      (Ints{r.Apply(-3), r.Apply(-1), r.Apply(1), r.Apply(3), r.Apply(999)}),
      ElementsAre(0, 0, 2, 2, 127));
  const Requantization shift{
      .method = kArithFolded, .multipliers = {1}, .shifts = {2}};
  EXPECT_THAT(
      (Ints{shift.Apply(2), shift.Apply(6), shift.Apply(-6), shift.Apply(7)}),
      ElementsAre(0, 2, -2, 2));
}

TEST(Requantization, FractionalZeroLowersItsShiftUntilTheZeroPointFits) {
  const Requantization r = Check(Requantization::Between(
      Scaled(kInt32, 0x1p-30), Scaled(kInt8, 1, -128), kFractionalZero));
  EXPECT_THAT(r.shifts, ElementsAre(53));
  EXPECT_EQ(r.Apply(INT32_MAX), -126);
}

TEST(Requantization, Int48RoundsOnceWithSixteenBits) {
  const Requantization r = Check(Requantization::Between(
      Scaled(kInt48, 0.75 / (1 << 20)), Scaled(kInt16, 1)));
  EXPECT_EQ(r.method, kSingleRound);
  EXPECT_THAT(r.multipliers, ElementsAre(24576));
  EXPECT_EQ(r.Apply(int64_t{1} << 34), 12288);
}

TEST(Requantization, ExtremeRatiosKeepTheShiftInRange) {
  const Requantization tiny = Check(
      Requantization::Between(Scaled(kInt32, 1e-12), Scaled(kInt8, 1, 5)));
  EXPECT_THAT(tiny.shifts, ElementsAre(62));
  EXPECT_EQ(tiny.Apply(INT32_MIN), 5);
  const Requantization huge =
      Check(Requantization::Between(Scaled(kInt32, 1e12), Scaled(kInt8, 1)));
  EXPECT_THAT(huge.shifts, ElementsAre(2));
  EXPECT_EQ(huge.Apply(-1), -128);
  EXPECT_THAT(
      ErrorOf(Requantization{.multipliers = {1}, .shifts = {63}}.Validate(
          {kInt32})),
      HasSubstr("outside 2 to 62"));
}

TEST(QuantizeValue, FollowsTheTieRuleAndSaturates) {
  const IntegerRange range = IntegerRangeOf(kInt8);
  EXPECT_EQ(QuantizeValue(2.5, 1, 1, range), 3);
  EXPECT_EQ(QuantizeValue(2.5, 1, 1, range, Ties::kAwayFromZero), 4);
  EXPECT_EQ(QuantizeValue(-INFINITY, 1, 1, range), -128);
  EXPECT_EQ(QuantizeValue(NAN, 1, 7, range), 7);
}

TEST(Helpers, SamePaddingPutsTheOddPadLast) {
  const auto fields = [](Padding p) {
    return Ints{p.leading, p.trailing, p.output};
  };
  EXPECT_THAT(fields(SamePadding(224, 3, 2)), ElementsAre(0, 1, 112));
  EXPECT_THAT(fields(SamePadding(7, 3, 1, 2)), ElementsAre(2, 2, 7));
  EXPECT_THAT(fields(SamePadding(8, 1, 4)), ElementsAre(0, 0, 2));
}

TEST(Helpers, RangesOfScalarTypes) {
  EXPECT_EQ(RangeOf(kInt4), (Range{-8, 7}));
  EXPECT_EQ(RangeOf(kUint8), (Range{0, 255}));
  EXPECT_EQ(RangeOf(kInt48), (Range{-0x1p47, 0x1p47 - 1}));
  EXPECT_EQ(RangeOf(kFloat16), (Range{-65504, 65504}));
  EXPECT_EQ(IntegerRangeOf(kInt16, 10), (IntegerRange{-512, 511}));
  EXPECT_EQ(IntegerRangeOf(kInt64), (IntegerRange{INT64_MIN, INT64_MAX}));
}

TEST(Helpers, WorstCaseConvOutput) {
  // x is in [-69, 58.5] and w in [-128 * 0.25, 127 * 0.5]: -4381.5 to 3714.75.
  const TensorType weights{kInt8, {2, 3, 3, 1}, {{0.25, 0.5}, {0, 0}, 0}};
  const Quantization q =
      WorstCaseConvOutput(Scaled(kInt8, 0.5, 10), weights, 9, kInt8);
  EXPECT_DOUBLE_EQ(q.scale(), 9 * (4381.5 + 3714.75) / 255);
  EXPECT_EQ(q.zero_point(), 10);
}

TEST(Helpers, FusedActivationBounds) {
  const auto bounds = [](Activation activation, double scale,
                         Ties ties = Ties::kToEven) {
    return FusedActivationBounds(activation, Scaled(kInt8, scale, -3), ties);
  };
  EXPECT_EQ(bounds(Activation::kNone, 1), (IntegerRange{-128, 127}));
  EXPECT_EQ(bounds(Activation::kRelu, 1), (IntegerRange{-3, 127}));
  EXPECT_EQ(bounds(Activation::kRelu6, 0.25), (IntegerRange{-3, 21}));
  EXPECT_EQ(bounds(Activation::kRelu6, 0.01), (IntegerRange{-3, 127}));
  EXPECT_EQ(bounds(Activation::kReluN1To1, 2), (IntegerRange{-3, -3}));
  EXPECT_EQ(bounds(Activation::kReluN1To1, 2, Ties::kAwayFromZero),
            (IntegerRange{-4, -2}));
}

TEST(HalfFloats, EveryValueSurvivesFloat32AndTiesGoToEven) {
  for (const ScalarType type : {kFloat16, kBfloat16}) {
    Tensor all({type, {65536}});
    std::iota(all.mutable_data<uint16_t>(),
              all.mutable_data<uint16_t>() + 65536, 0);
    const std::vector<float> values = all.ToFloats();
    const Tensor back = Tensor::FromFloats(all.type(), values);
    for (int i = 0; i < 65536; ++i) {
      ASSERT_TRUE(std::isnan(values[i]) || back.data<uint16_t>()[i] == i) << i;
    }
  }
  EXPECT_THAT(Tensor::FromFloats({kFloat16, {4}}, {2049, 2051, 65520, 0x1p-25F})
                  .ToFloats(),
              ElementsAre(2048, 2052, INFINITY, 0));
  EXPECT_THAT(Tensor::FromFloats({kBfloat16, {2}}, {257, 259}).ToFloats(),
              ElementsAre(256, 260));
}

}  // namespace
}  // namespace qmill::test
