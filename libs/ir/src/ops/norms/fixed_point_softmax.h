#ifndef QMILL_IR_OPS_FIXED_POINT_SOFTMAX_H_
#define QMILL_IR_OPS_FIXED_POINT_SOFTMAX_H_

#include <cstdint>

#include "qmill/ir/arithmetic.h"

// TFLite Micro's integer softmax, on one row whose elements are `step` apart.
namespace qmill {

// The ratio that takes a difference of logits to the argument of the integer
// exponential. Its shift may be as low as 0.
FixedPoint SoftmaxInputRatio(ScalarType type, double input_scale);

// The result has scale 1/256, and the least value of its type as zero point.
void SoftmaxRow(const int8_t* x, int64_t size, int64_t step, FixedPoint ratio,
                int8_t* out);
void SoftmaxRow(const uint8_t* x, int64_t size, int64_t step, FixedPoint ratio,
                uint8_t* out);
// The result has scale 1/32768.
void SoftmaxRow(const int16_t* x, int64_t size, int64_t step, FixedPoint ratio,
                int16_t* out);

}  // namespace qmill

#endif  // QMILL_IR_OPS_FIXED_POINT_SOFTMAX_H_
