#ifndef QMILL_TRANSFORMS_QUANTIZE_DIVISORS_H_
#define QMILL_TRANSFORMS_QUANTIZE_DIVISORS_H_

#include "qmill/ir/graph.h"

namespace qmill {

// A divisor that comes near 0 would be rounded to it, as in a norm whose pieces
// were not recognized. This marks what computes one to stay in float.
void KeepSmallDivisorsInFloat(Graph& graph);

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_QUANTIZE_DIVISORS_H_
