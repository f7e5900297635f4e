#ifndef QMILL_PLUGINS_MLA_TARGET_H_
#define QMILL_PLUGINS_MLA_TARGET_H_

#include <vector>

#include "qmill/ir/graph.h"
#include "qmill/ir/options.h"

namespace qmill::mla {

// The keys of a target description.
std::vector<OptionSpec> TargetSpecs();

// OK, or the limit of the target that the node is over.
absl::Status CheckNode(const Node& node, const Options& target);

}  // namespace qmill::mla

#endif  // QMILL_PLUGINS_MLA_TARGET_H_
