#include "qmill/analysis/histogram.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

namespace qmill {
namespace {

constexpr int kBinBits = 11;
constexpr int64_t kBinsPerSide = 1 << kBinBits;

// By k: the squared error, in bin widths, of clipping one side of the
// histogram k bins from zero. `side` runs outward from zero.
template <typename Iterator>
Floats ClippingErrors(const Iterator& side) {
  Floats errors(kBinsPerSide + 1);
  double count = 0;
  double distance = 0;
  for (int64_t k = kBinsPerSide - 1; k >= 0; --k) {
    // What lay beyond moves one bin further out; this bin sits half a bin out.
    errors[k] = errors[k + 1] + 2 * distance + count + side[k] / 3.0;
    distance += count + side[k] / 2.0;
    count += side[k];
  }
  return errors;
}

}  // namespace

void Histogram::Cover(int exponent) {
  if (exponent <= exponent_) return;
  const int halvings = std::min(exponent - exponent_, kBinBits);
  exponent_ = exponent;
  if (bins_.empty()) return;
  std::vector<int64_t> wider(bins_.size());
  for (int64_t i = 0; i < std::ssize(bins_); ++i) {
    wider[((i - kBinsPerSide) >> halvings) + kBinsPerSide] += bins_[i];
  }
  bins_ = std::move(wider);
}

void Histogram::Add(absl::Span<const float> values) {
  float min = min_;
  float max = max_;
  bool all_finite = true;
  for (const float value : values) {
    if (std::isfinite(value)) [[likely]] {
      min = std::min(min, value);
      max = std::max(max, value);
    } else {
      all_finite = false;
    }
  }
  // Adding 0 makes -0 and +0 the same, whichever came first.
  min_ = min + 0.0F;
  max_ = max + 0.0F;
  all_finite_ &= all_finite;
  const float largest = std::max(-min, max);
  if (!with_bins_ || largest <= 0) return;

  Cover(std::ilogb(largest) + 1);
  bins_.resize(2 * kBinsPerSide);
  const double per_unit = std::ldexp(1.0, kBinBits - exponent_);
  int64_t* const origin = &bins_[kBinsPerSide];
  // Packing the nonzero values first spares a branch that cannot be predicted.
  std::array<float, 256> kept;
  for (size_t first = 0; first < values.size(); first += kept.size()) {
    size_t count = 0;
    for (const float value : values.subspan(first, kept.size())) {
      kept[count] = value;
      const uint32_t size = std::bit_cast<uint32_t>(value) & 0x7FFFFFFF;
      count += size - 1 < 0x7F7FFFFF ? 1 : 0;
    }
    for (size_t i = 0; i < count; ++i) {
      const double position = kept[i] * per_unit;
      const auto toward_zero = static_cast<int64_t>(position);
      ++origin[toward_zero - (position < toward_zero ? 1 : 0)];
    }
  }
}

void Histogram::Merge(Histogram other) {
  all_finite_ &= other.all_finite_;
  min_ = std::min(min_, other.min_);
  max_ = std::max(max_, other.max_);
  Cover(other.exponent_);
  other.Cover(exponent_);
  bins_.resize(std::max(bins_.size(), other.bins_.size()));
  for (size_t i = 0; i < other.bins_.size(); ++i) bins_[i] += other.bins_[i];
}

Range Histogram::extremes() const {
  return min_ <= max_ ? Range{min_, max_} : Range{};
}

Range Histogram::LeastSquaresRange(int bits) const {
  const Range whole{std::min(extremes().min, 0.0),
                    std::max(extremes().max, 0.0)};
  if (bins_.empty()) return whole;
  const double width = std::ldexp(1.0, exponent_ - kBinBits);
  const Floats below = ClippingErrors(bins_.rbegin() + kBinsPerSide);
  const Floats above = ClippingErrors(bins_.begin() + kBinsPerSide);
  const double steps = std::ldexp(1.0, bits) - 1;
  const double rounding =
      std::accumulate(bins_.begin(), bins_.end(), 0.0) / (12 * steps * steps);
  const auto error = [&](int64_t low, int64_t high) {
    return below[low] + above[high] + rounding * (low + high) * (low + high);
  };

  const auto all_low = static_cast<int64_t>(std::ceil(-whole.min / width));
  const auto all_high = static_cast<int64_t>(std::ceil(whole.max / width));
  int64_t low = all_low;
  int64_t high = all_high;
  // The error is convex, so a few rounds of one end at a time settle it.
  for (int round = 0; round < 4; ++round) {
    for (int64_t k = 0; k <= all_high; ++k) {
      if (error(low, k) < error(low, high)) high = k;
    }
    for (int64_t k = 0; k <= all_low; ++k) {
      if (error(k, high) < error(low, high)) low = k;
    }
  }
  // Unseen data has longer tails than the sample, so a small gain is none.
  constexpr double kWorthClipping = 0.9;
  if (error(low, high) > kWorthClipping * error(all_low, all_high))
    return whole;
  return {std::max(whole.min, -low * width), std::min(whole.max, high * width)};
}

}  // namespace qmill
