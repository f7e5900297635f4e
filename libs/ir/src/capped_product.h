#ifndef QMILL_IR_CAPPED_PRODUCT_H_
#define QMILL_IR_CAPPED_PRODUCT_H_

#include <cstdint>

namespace qmill {

// For counts of work, which two valid sizes can take past 64 bits.
inline int64_t CappedProduct(int64_t a, int64_t b) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

}  // namespace qmill

#endif  // QMILL_IR_CAPPED_PRODUCT_H_
