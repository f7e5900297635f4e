#include "kernels/float_line.h"

#include <array>
#include <cmath>

namespace qmill {
namespace {

constexpr int kMaxSteps = 255;
// Above this ratio every step lies below 2^24, where floats hold integers, and
// doubles hold the sums of products below without rounding.
constexpr double kLeastRatio = 0x1p-16;

// The size of the result must be below `level` at `before`, and reach it at
// the next sum.
struct Step {
  double before;
  double level;
};

// The least real number that a fused multiply-add rounds to k or more.
constexpr std::array<double, kMaxSteps + 1> kLevels = [] {
  std::array<double, kMaxSteps + 1> levels{};
  for (int k = 1, power = 1; k <= kMaxSteps; ++k) {
    if (2 * power < k) power *= 2;
    levels[k] = k - power * (k == 1 ? 0x1p-25 : 0x1p-24);
  }
  return levels;
}();

// Appends the steps of (x * multiplier + addend) >> shift for x >= 0.
Step* ListSteps(FixedPoint ratio, int64_t addend, int64_t count, Step* steps) {
  const int64_t m = ratio.multiplier;
  const int64_t one = int64_t{1} << ratio.shift;
  int64_t before = (one - addend - 1) / m;
  int64_t remainder = (one - addend - 1) % m;
  for (int64_t k = 1; k <= count; ++k) {
    *steps++ = {static_cast<double>(before), kLevels[k]};
    remainder += one % m;
    before += one / m + (remainder >= m ? 1 : 0);
    remainder -= remainder >= m ? m : 0;
  }
  return steps;
}

}  // namespace

std::optional<FloatLine> FindFloatLine(FixedPoint ratio,
                                       const int64_t (&addends)[2],
                                       IntegerRange sums,
                                       IntegerRange results) {
  const auto result = [&](int64_t x) {
    return (x * ratio.multiplier + addends[x < 0 ? 1 : 0]) >> ratio.shift;
  };
  if (result(sums.min) == 0 && result(sums.max) == 0) return FloatLine{0, 0};
  const double slope = std::ldexp(ratio.multiplier, -ratio.shift);
  if (slope < kLeastRatio || slope > 0.5 || ratio.shift > 54)
    return std::nullopt;

  // Below zero the line is mirrored, and so the staircase is too.
  std::array<Step, kMaxSteps> steps;
  const int64_t mirrored = (int64_t{1} << ratio.shift) - 1 - addends[1];
  Step* end = ListSteps(ratio, addends[0], results.max, steps.data());
  end = ListSteps(ratio, mirrored, -results.min, end);

  const auto nearest = static_cast<float>(slope);
  for (const float a : {nearest, std::nextafter(nearest, 0.0F),
                        std::nextafter(nearest, 1.0F)}) {
    double least = 0;
    double limit = kLevels[1];
    for (const Step* step = steps.data(); step != end; ++step) {
      const double room = step->level - step->before * a;
      least = std::max(least, room - a);
      limit = std::min(limit, room);
    }
    const auto b = static_cast<float>((least + limit) / 2);
    if (least <= b && b < limit) return FloatLine{a, b};
  }
  return std::nullopt;
}

}  // namespace qmill
