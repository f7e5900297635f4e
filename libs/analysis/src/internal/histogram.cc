#include "internal/histogram.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "internal/wide_vectors.h"

namespace qmill {
namespace {

// Each side of zero has up to 2^kBinBits bins.
constexpr int kBinBits = 11;
constexpr size_t kMostLoose = 1024;

constexpr int32_t kAllButSign = 0x7FFFFFFF;
constexpr int32_t kLargestFinite = 0x7F7FFFFF;

int32_t BinOf(float value, double per_unit) {
  return static_cast<int32_t>(std::floor(value * per_unit));
}

QMILL_WIDE_VECTORS void FindBins(absl::Span<const float> values,
                                 double per_unit, int32_t* bins) {
  for (const float value : values) *bins++ = BinOf(value, per_unit);
}

// Turns the bits of floats into integers of the same order, and back. Unlike
// floats, compilers find the least of those in vectors.
int32_t Ordered(int32_t bits) { return bits ^ (bits >> 31 & kAllButSign); }

// Moves the bounds out to the finite values, and tells whether all are that.
QMILL_WIDE_VECTORS bool WidenToFinite(absl::Span<const float> values,
                                      float& least, float& most) {
  int32_t min = Ordered(std::bit_cast<int32_t>(least));
  int32_t max = Ordered(std::bit_cast<int32_t>(most));
  int32_t all_finite = -1;
  for (const float value : values) {
    const auto bits = std::bit_cast<int32_t>(value);
    const int32_t is_finite = (bits & kAllButSign) <= kLargestFinite ? -1 : 0;
    const int32_t order = Ordered(bits) & is_finite;
    min = std::min(min, order | (INT32_MAX & ~is_finite));
    max = std::max(max, order | (INT32_MIN & ~is_finite));
    all_finite &= is_finite;
  }
  // Adding 0 makes -0 and +0 the same, whichever came first.
  least = std::bit_cast<float>(Ordered(min)) + 0.0F;
  most = std::bit_cast<float>(Ordered(max)) + 0.0F;
  return all_finite != 0;
}

double Sum(absl::Span<const double> counts) {
  return std::accumulate(counts.begin(), counts.end(), 0.0);
}

// By k: the squared error, in bin widths, of clipping a side k bins from zero.
Floats ClippingErrors(const Floats& side) {
  Floats errors(side.size() + 1);
  double count = 0;
  double distance = 0;
  for (int64_t k = std::ssize(side) - 1; k >= 0; --k) {
    // What lay beyond moves one bin further out; this bin sits half a bin out.
    errors[k] = errors[k + 1] + 2 * distance + count + side[k] / 3.0;
    distance += count + side[k] / 2.0;
    count += side[k];
  }
  return errors;
}

// Of the bins `kept`, merged into `levels`, from the same bins with the counts
// that were cut off added at their ends.
double Divergence(absl::Span<const double> kept, double cut_below,
                  double cut_above, size_t levels) {
  Floats clipped(kept.begin(), kept.end());
  clipped.front() += cut_below;
  clipped.back() += cut_above;
  const double total = Sum(clipped);
  const double total_kept = total - cut_below - cut_above;
  if (total_kept <= 0) return HUGE_VAL;
  double divergence = 0;
  for (size_t level = 0; level < levels; ++level) {
    const size_t first = level * kept.size() / levels;
    const size_t size = (level + 1) * kept.size() / levels - first;
    const auto part = absl::MakeConstSpan(clipped).subspan(first, size);
    const double used = size - std::ranges::count(part, 0.0);
    // Half a count keeps an empty level from making it infinite.
    const double mass = std::max(Sum(kept.subspan(first, size)), 0.5);
    for (const double count : part) {
      if (count == 0) continue;
      divergence += count * std::log(count * used * total_kept / mass / total);
    }
  }
  return divergence / total;
}

}  // namespace

// The counts on each side, from zero outward.
struct Histogram::Sides {
  Floats below;
  Floats above;
  double width;
  double zeros;
  Range whole;

  Range Keeping(int64_t low, int64_t high) const {
    return {std::max(whole.min, -low * width),
            std::min(whole.max, high * width)};
  }
};

void Histogram::Settle() {
  const float largest = std::max(-min_, max_);
  if (largest > 0) {
    const int exponent =
        std::max(exponent_, std::ilogb(largest) + 1 - kBinBits);
    const double per_unit = std::ldexp(1.0, -exponent);
    const int64_t first = BinOf(min_, per_unit);
    const int64_t size = BinOf(max_, per_unit) + 1 - first;
    if (exponent != exponent_ || size != std::ssize(bins_)) {
      const int halvings = std::min(exponent - exponent_, kBinBits);
      std::vector<int64_t> wider(size);
      for (int64_t i = 0; i < std::ssize(bins_); ++i) {
        wider[((first_ + i) >> halvings) - first] += bins_[i];
      }
      bins_ = std::move(wider);
      exponent_ = exponent;
      first_ = first;
    }
  }
  Count(std::exchange(loose_, {}), 1);
}

void Histogram::Count(absl::Span<const float> values, int64_t weight) {
  const double per_unit = std::ldexp(1.0, -exponent_);
  int64_t* const bins = bins_.data();
  const int64_t origin = -first_;
  // Packing the nonzero values first spares a branch that cannot be predicted.
  std::array<float, 256> kept;
  std::array<int32_t, kept.size()> places;
  for (size_t first = 0; first < values.size(); first += kept.size()) {
    size_t count = 0;
    for (const float value : values.subspan(first, kept.size())) {
      kept[count] = value;
      const uint32_t size = std::bit_cast<uint32_t>(value) & kAllButSign;
      count += size - 1 < kLargestFinite ? 1 : 0;
    }
    FindBins({kept.data(), count}, per_unit, places.data());
    for (size_t i = 0; i < count; ++i) bins[origin + places[i]] += weight;
  }
  // Counted in the loop above, they would bring that branch back.
  zeros_ += weight * std::ranges::count(values, 0.0F);
}

void Histogram::Add(absl::Span<const float> values, int64_t weight) {
  all_finite_ &= WidenToFinite(values, min_, max_);
  if (weight == 1 && loose_.size() + values.size() <= kMostLoose) {
    loose_.insert(loose_.end(), values.begin(), values.end());
    return;
  }
  Settle();
  Count(values, weight);
}

void Histogram::Merge(Histogram other) {
  all_finite_ &= other.all_finite_;
  other.min_ = min_ = std::min(min_, other.min_);
  other.max_ = max_ = std::max(max_, other.max_);
  Settle();
  other.Settle();
  zeros_ += other.zeros_;
  for (size_t i = 0; i < bins_.size(); ++i) bins_[i] += other.bins_[i];
}

Range Histogram::extremes() const {
  return min_ <= max_ ? Range{min_, max_} : Range{};
}

Histogram::Sides Histogram::Outward() const {
  Histogram settled = *this;
  settled.Settle();
  const int64_t end = settled.first_ + std::ssize(settled.bins_);
  Sides sides{Floats(std::max<int64_t>(-settled.first_, 0)),
              Floats(std::max<int64_t>(end, 0)),
              std::ldexp(1.0, settled.exponent_),
              static_cast<double>(settled.zeros_),
              {std::min(extremes().min, 0.0), std::max(extremes().max, 0.0)}};
  for (int64_t bin = settled.first_; bin < end; ++bin) {
    (bin < 0 ? sides.below[-1 - bin] : sides.above[bin]) =
        settled.bins_[bin - settled.first_];
  }
  return sides;
}

Floats Histogram::Counts(Range range, int parts) const {
  const Sides sides = Outward();
  Floats counts(std::max(parts, 0));
  for (int64_t bin = -std::ssize(sides.below); bin < std::ssize(sides.above);
       ++bin) {
    const double middle =
        std::clamp((bin + 0.5) * sides.width, sides.whole.min, sides.whole.max);
    const double part = (middle - range.min) / (range.max - range.min) * parts;
    if (!(part >= 0 && part <= parts && parts > 0)) continue;
    counts[std::min<int>(part, parts - 1)] +=
        bin < 0 ? sides.below[-1 - bin] : sides.above[bin];
  }
  return counts;
}

Range Histogram::LeastSquaresRange(int bits, double clipping_weight) const {
  const Sides sides = Outward();
  const Floats below = ClippingErrors(sides.below);
  const Floats above = ClippingErrors(sides.above);
  const double steps = std::ldexp(1.0, bits) - 1;
  const double rounding = (Sum(sides.below) + Sum(sides.above)) /
                          (12 * steps * steps * clipping_weight);
  const auto error = [&](int64_t low, int64_t high) {
    return below[low] + above[high] + rounding * (low + high) * (low + high);
  };

  int64_t low = std::ssize(sides.below);
  int64_t high = std::ssize(sides.above);
  const double unclipped = error(low, high);
  // The error is convex, and moving one end in only makes the other cheaper to
  // keep, so a few rounds of one end at a time settle it.
  for (int round = 0; round < 3; ++round) {
    high = std::ssize(sides.above);
    while (high > 0 && error(low, high - 1) < error(low, high)) --high;
    low = std::ssize(sides.below);
    while (low > 0 && error(low - 1, high) < error(low, high)) --low;
  }
  // Unseen data has longer tails than the sample, so a small gain is none.
  constexpr double kWorthClipping = 0.9;
  return error(low, high) < kWorthClipping * unclipped
             ? sides.Keeping(low, high)
             : sides.whole;
}

Range Histogram::EntropyRange(int bits) const {
  constexpr size_t kBinsBetweenTries = 16;
  const Sides sides = Outward();
  const size_t levels = size_t{1} << bits;
  Floats bins(sides.below.rbegin(), sides.below.rend());
  bins.insert(bins.end(), sides.above.begin(), sides.above.end());
  const auto all = absl::MakeConstSpan(bins);
  Range best = sides.whole;
  double least = HUGE_VAL;
  for (size_t reach = std::max(sides.below.size(), sides.above.size());;
       reach -= kBinsBetweenTries) {
    const size_t low = std::min(reach, sides.below.size());
    const size_t high = std::min(reach, sides.above.size());
    if (low + high < std::max(levels, 2 * kBinsBetweenTries)) return best;
    const size_t first = sides.below.size() - low;
    const double divergence =
        Divergence(all.subspan(first, low + high), Sum(all.first(first)),
                   Sum(all.subspan(first + low + high)), levels);
    if (divergence < least) {
      least = divergence;
      best = sides.Keeping(low, high);
    }
  }
}

Range Histogram::PercentileRange(double percent) const {
  const Sides sides = Outward();
  const double spare = (Sum(sides.below) + Sum(sides.above) + sides.zeros) *
                       (100 - percent) / 100;
  if (spare < 1) return sides.whole;
  const auto kept = [&](const Floats& side) {
    int64_t bins = std::ssize(side);
    for (double cut = 0; bins > 0 && cut + side[bins - 1] <= spare; --bins) {
      cut += side[bins - 1];
    }
    return bins;
  };
  // A tensor that is nearly always 0 has all its meaning in the rest.
  const Range range = sides.Keeping(kept(sides.below), kept(sides.above));
  return range == Range{} ? sides.whole : range;
}

Floats Histogram::Serialize() const {
  Histogram settled = *this;
  settled.Settle();
  Floats numbers = {all_finite_ ? 1.0 : 0.0, min_, max_,
                    static_cast<double>(settled.zeros_)};
  numbers.insert(numbers.end(), settled.bins_.begin(), settled.bins_.end());
  return numbers;
}

absl::StatusOr<Histogram> Histogram::Parse(absl::Span<const double> numbers) {
  const auto is_count = [](double x) { return x >= 0 && x <= 0x1p53; };
  QMILL_REQUIRE(numbers.size() >= 4 && std::fabs(numbers[1]) <= FLT_MAX &&
                    std::fabs(numbers[2]) <= FLT_MAX &&
                    std::ranges::all_of(numbers.subspan(3), is_count),
                "a histogram is damaged");
  Histogram histogram;
  histogram.all_finite_ = numbers[0] != 0;
  if (numbers[1] <= numbers[2]) {
    histogram.min_ = numbers[1];
    histogram.max_ = numbers[2];
  }
  histogram.zeros_ = numbers[3];
  histogram.Settle();
  QMILL_REQUIRE(histogram.bins_.size() == numbers.size() - 4,
                "a histogram is damaged");
  std::ranges::copy(numbers.subspan(4), histogram.bins_.begin());
  return histogram;
}

}  // namespace qmill
