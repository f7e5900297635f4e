#ifndef QMILL_IR_REGIONS_H_
#define QMILL_IR_REGIONS_H_

#include <functional>

#include "qmill/ir/graph.h"

namespace qmill {

// InlineRegions, but the outermost regions for which `stays` is true stay
// whole.
QMILL_API absl::StatusOr<Graph> InlineRegionsBut(
    const Graph& graph, const std::function<bool(const Node&)>& stays);

}  // namespace qmill

#endif  // QMILL_IR_REGIONS_H_
