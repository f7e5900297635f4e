#ifndef QMILL_PLUGINS_OPENCL_PROGRAM_H_
#define QMILL_PLUGINS_OPENCL_PROGRAM_H_

#include <cstdint>
#include <string>
#include <vector>

#include "qmill/ir/findings.h"
#include "qmill/ir/graph.h"

namespace qmill::opencl {

// One run of a kernel, whose arguments are the arena, the constants, and where
// in the constants the offsets of its tensors are listed.
struct Launch {
  std::string kernel;
  uint32_t offsets;
  int64_t items;
  // Without its time.
  StepTime step;
};

// A region as OpenCL C, with its memory planned.
struct Program {
  // A Refusal if the region has a node that cannot be written.
  static absl::StatusOr<Program> Of(const Graph& region, bool divides_exactly);

  std::string source;
  std::vector<Launch> launches;
  std::string constants;
  // It starts with an int that a bad index sets.
  int64_t arena_bytes = 0;
  bool can_fail = false;
  // Offsets in the arena.
  Ints inputs;
  Ints outputs;
};

}  // namespace qmill::opencl

#endif  // QMILL_PLUGINS_OPENCL_PROGRAM_H_
