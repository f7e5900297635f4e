#ifndef QMILL_BACKENDS_KERNELS_SOFTMAX_H_
#define QMILL_BACKENDS_KERNELS_SOFTMAX_H_

#include <vector>

#include "kernels/kernels.h"

namespace qmill {

// Rows of an integer softmax. The exponential of each distance from a row's
// largest logit is in a table.
class IntegerSoftmax {
 public:
  // The sums of longer rows would leave their lanes.
  static constexpr int64_t kLongestRow = 1 << 14;

  IntegerSoftmax(const Node& node, const Simd& simd);

  int64_t scratch_bytes() const { return RoundUp(4 * size_ + kOverrun, 64); }
  // `out` may be `in`.
  void RunRow(const std::byte* in, std::byte* out, std::byte* scratch) const;

 private:
  const Simd& simd_;
  ScalarType type_;
  int64_t size_;
  Epilogue epilogue_;
  std::vector<int32_t> table_;
};

}  // namespace qmill

#endif  // QMILL_BACKENDS_KERNELS_SOFTMAX_H_
