#ifndef QMILL_KERNELS_FILTERS_H_
#define QMILL_KERNELS_FILTERS_H_

#include <vector>

#include "qmill/ir/graph.h"

namespace qmill {

// The constant weights and bias of a conv2d or dense node.
struct Filters {
  explicit Filters(const Node& node);

  bool is_float() const { return floats != nullptr; }

  const Tensor& bias;
  int64_t size;  // Of one filter.
  const float* floats = nullptr;

  // The rest is for integers.
  std::vector<int16_t> centered;
  Ints totals;  // Of each filter's weights.
  bool fit_bytes = true;
  // Whether no two weights that meet a pair of bytes can give over 16 bits.
  bool pairs_fit_words = true;
  // Bounds on any output, whatever the input: without its bias, and with it.
  int64_t largest_product = 0;
  int64_t largest_sum = 0;
};

}  // namespace qmill

#endif  // QMILL_KERNELS_FILTERS_H_
