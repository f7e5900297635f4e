#ifndef QMILL_BACKENDS_MEMORY_PLAN_H_
#define QMILL_BACKENDS_MEMORY_PLAN_H_

#include <cstdint>
#include <vector>

#include "qmill/ir/graph.h"

namespace qmill {

struct Liveness;

// Where a tensor lies: in a constant, in an input that is updated in place, or
// else in the arena.
struct TensorPlace {
  const Tensor* constant = nullptr;
  int64_t offset = 0;
  const Node* updated = nullptr;
};

struct MemoryPlan {
  int64_t arena_bytes = 0;
  // By node index, a place for each element of its result.
  std::vector<std::vector<TensorPlace>> places;
};

// Lays the graph's tensors out in one arena, reusing the memory of dead ones. A
// result never overlaps an operand, unless it views or updates it. No live
// tensor lies in the `slack` bytes after another.
QMILL_API MemoryPlan PlanMemory(const Graph& graph, int64_t alignment = 64,
                                int64_t slack = 0);
// The same, for lifetimes that the caller has changed.
QMILL_API MemoryPlan PlaceBuffers(const Liveness& live, int64_t alignment,
                                  int64_t slack);

}  // namespace qmill

#endif  // QMILL_BACKENDS_MEMORY_PLAN_H_
