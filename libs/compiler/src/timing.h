#ifndef QMILL_COMPILER_TIMING_H_
#define QMILL_COMPILER_TIMING_H_

#include <vector>

#include "qmill/ir/findings.h"
#include "qmill/ir/graph.h"

namespace qmill::compiler {

// The steps of a few runs on one thread, with random inputs.
absl::StatusOr<std::vector<StepTime>> QuickProfile(const Graph& graph);

}  // namespace qmill::compiler

#endif  // QMILL_COMPILER_TIMING_H_
