#ifndef QMILL_TRANSFORMS_QUANTIZE_EXACT_VALUES_H_
#define QMILL_TRANSFORMS_QUANTIZE_EXACT_VALUES_H_

#include "qmill/ir/graph.h"

namespace qmill {

// Some values are not signals: the least rounding of an index, of a large angle
// or of a divisor near 0 ruins the result. This follows such uses backward, and
// marks what computes nothing else to stay in float.
void KeepExactValuesInFloat(Graph& graph);

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_QUANTIZE_EXACT_VALUES_H_
