#ifndef QMILL_IR_UPGRADE_H_
#define QMILL_IR_UPGRADE_H_

#include "qmill/ir/graph.h"

namespace qmill {

// The first release did not record what its integer nodes stood for, nor does
// TOSA. This works that out for the nodes that do not say, and changes no
// result. ReadModel calls it, and so do the writers that need the answers.
QMILL_API absl::Status UpgradeGraph(Graph& graph);

}  // namespace qmill

#endif  // QMILL_IR_UPGRADE_H_
