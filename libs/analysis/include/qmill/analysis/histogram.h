#ifndef QMILL_ANALYSIS_HISTOGRAM_H_
#define QMILL_ANALYSIS_HISTOGRAM_H_

#include <cfloat>
#include <cstdint>
#include <vector>

#include "qmill/ir/arithmetic.h"

namespace qmill {

// The distribution of a tensor's values, in constant memory. Bins have a width
// that is a power of two and an edge at zero, and counts are integers, so the
// result does not depend on the order in which values are added or merged.
class Histogram {
 public:
  // Without bins it keeps only the extremes.
  explicit Histogram(bool with_bins = true) : with_bins_(with_bins) {}

  void Add(absl::Span<const float> values);
  void Merge(Histogram other);

  // Of the finite values; [0, 0] if there were none.
  Range extremes() const;
  bool all_finite() const { return all_finite_; }
  // The range, with 0 in it, that gives the least squared error when it is cut
  // into 2^bits - 1 steps. It is the whole range unless clipping clearly pays.
  Range LeastSquaresRange(int bits) const;

  bool operator==(const Histogram&) const = default;

 private:
  void Cover(int exponent);

  bool with_bins_;
  bool all_finite_ = true;
  float min_ = FLT_MAX;
  float max_ = -FLT_MAX;
  // The bins span [-2^exponent, 2^exponent). Zeros are exact at any scale, and
  // are not counted.
  int exponent_ = -100;
  std::vector<int64_t> bins_;
};

}  // namespace qmill

#endif  // QMILL_ANALYSIS_HISTOGRAM_H_
