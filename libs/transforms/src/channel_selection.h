#ifndef QMILL_TRANSFORMS_CHANNEL_SELECTION_H_
#define QMILL_TRANSFORMS_CHANNEL_SELECTION_H_

#include "qmill/ir/rewriter.h"

namespace qmill {

// Channels-first models split and shuffle channels by reshaping, which no
// transpose can pass. If `node` ends such a chain, this does the same on the
// channels-last tensor that the chain started from, and transposes after it.
NodeOr SelectChannelsLast(const Node& node, Rewriter& rewriter);

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_CHANNEL_SELECTION_H_
