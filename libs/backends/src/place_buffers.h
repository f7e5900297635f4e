#ifndef QMILL_BACKENDS_PLACE_BUFFERS_H_
#define QMILL_BACKENDS_PLACE_BUFFERS_H_

#include "qmill/analysis/liveness.h"
#include "qmill/backends/memory_plan.h"

namespace qmill {

// PlanMemory, for lifetimes that the caller has changed.
MemoryPlan PlaceBuffers(const Liveness& live, int64_t alignment, int64_t slack);

}  // namespace qmill

#endif  // QMILL_BACKENDS_PLACE_BUFFERS_H_
