#ifndef QMILL_ANALYSIS_INTERNAL_HISTOGRAM_H_
#define QMILL_ANALYSIS_INTERNAL_HISTOGRAM_H_

#include <cfloat>
#include <cstdint>
#include <vector>

#include "qmill/ir/arithmetic.h"

namespace qmill {

// The distribution of a tensor's values, in bounded memory. Bins have a width
// that is a power of two and an edge at zero, and counts are integers, so the
// result does not depend on the order in which values are added or merged.
class Histogram {
 public:
  // Each value counts `weight` times.
  void Add(absl::Span<const float> values, int64_t weight = 1);
  void Merge(Histogram other);

  // Of the finite values; [0, 0] if there were none.
  Range extremes() const;
  bool all_finite() const { return all_finite_; }
  // How many values other than 0 lie in each of `parts` equal parts of `range`.
  Floats Counts(Range range, int parts) const;

  // Each of these ranges has 0 in it, and is to be cut into 2^bits - 1 steps.
  // The least squared error, with that of clipping times `clipping_weight`. It
  // is the whole range unless clipping clearly pays.
  Range LeastSquaresRange(int bits, double clipping_weight = 1) const;
  // The least Kullback-Leibler divergence of the rounded distribution.
  Range EntropyRange(int bits) const;
  // Leaves out up to (100 - percent) % of the values at each end.
  Range PercentileRange(double percent) const;

  Floats Serialize() const;
  static absl::StatusOr<Histogram> Parse(absl::Span<const double> numbers);

  bool operator==(const Histogram& other) const {
    return Serialize() == other.Serialize();
  }

 private:
  struct Sides;

  // Makes the bins span the extremes, and moves the loose values into them.
  void Settle();
  void Count(absl::Span<const float> values, int64_t weight);
  Sides Outward() const;

  bool all_finite_ = true;
  float min_ = FLT_MAX;
  float max_ = -FLT_MAX;
  // Zeros are exact at any scale, and have no bin.
  int64_t zeros_ = 0;
  // Values that have no bin yet: a few take less room than their bins would.
  std::vector<float> loose_;
  // Bin i starts at (first_ + i) * 2^exponent_.
  int exponent_ = -111;
  int64_t first_ = 0;
  std::vector<int64_t> bins_;
};

}  // namespace qmill

#endif  // QMILL_ANALYSIS_INTERNAL_HISTOGRAM_H_
