#ifndef QMILL_KERNELS_FLOAT_LINE_H_
#define QMILL_KERNELS_FLOAT_LINE_H_

#include <optional>

#include "kernels/simd.h"
#include "qmill/ir/arithmetic.h"

namespace qmill {

// A requantization to 8 bits is a staircase of at most 255 steps. A line in
// float32 does it in a third of the instructions, if it has its steps at the
// very same sums. This finds such a line, or nothing.
//
// The staircase is (x * multiplier + addend) >> shift, with addends[x < 0]. The
// line must agree for each x in `sums`, once both are clamped to `results`.
std::optional<FloatLine> FindFloatLine(FixedPoint ratio,
                                       const int64_t (&addends)[2],
                                       IntegerRange sums, IntegerRange results);

}  // namespace qmill

#endif  // QMILL_KERNELS_FLOAT_LINE_H_
