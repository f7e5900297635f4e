#ifndef QMILL_TRANSFORMS_QUANTIZE_MASKS_H_
#define QMILL_TRANSFORMS_QUANTIZE_MASKS_H_

#include "qmill/ir/graph.h"

namespace qmill {

// An attention mask of -1e4 or -inf would set the scale of the scores that it
// is added to. In a calibrated graph, this raises each mask to the least depth
// at which a softmax still gives it no weight, and marks the nodes that compute
// it to stay in float.
absl::Status BoundAttentionMasks(Graph& graph);

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_QUANTIZE_MASKS_H_
