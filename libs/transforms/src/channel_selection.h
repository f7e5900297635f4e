#ifndef QMILL_TRANSFORMS_CHANNEL_SELECTION_H_
#define QMILL_TRANSFORMS_CHANNEL_SELECTION_H_

#include <optional>
#include <vector>

#include "qmill/ir/rewriter.h"

namespace qmill {

// Whether it copies elements of its first operand, from places that are fixed.
bool OnlyMoves(const Node& node);

// For each element that such moves give, its index in what they start from. The
// last move comes first in `chain`.
std::optional<Tensor> TraceMoves(const std::vector<const Node*>& chain);

// Channels-first models split and shuffle channels by reshaping, which no
// transpose can pass. If `node` ends such a chain, this does the same on the
// channels-last tensor that the chain started from, and transposes after it.
NodeOr SelectChannelsLast(const Node& node, Rewriter& rewriter);

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_CHANNEL_SELECTION_H_
