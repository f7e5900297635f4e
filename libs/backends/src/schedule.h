#ifndef QMILL_BACKENDS_SCHEDULE_H_
#define QMILL_BACKENDS_SCHEDULE_H_

#include <memory>
#include <vector>

#include "kernels/chain.h"
#include "qmill/backends/memory_plan.h"

namespace qmill {

struct PlannedStep {
  // Its result is that of the last.
  std::vector<const Node*> nodes;
  std::vector<const Node*> operands;
  // Null if it has none.
  const HostKernel* kernel;
};

// A flat graph's nodes other than constants, as steps, and their memory.
struct Schedule {
  // `kernels` is by node index. Each chain becomes one step.
  static Schedule Of(const Graph& graph,
                     absl::Span<const std::unique_ptr<HostKernel>> kernels,
                     absl::Span<const Chain> chains);

  std::vector<PlannedStep> steps;
  MemoryPlan memory;
};

}  // namespace qmill

#endif  // QMILL_BACKENDS_SCHEDULE_H_
