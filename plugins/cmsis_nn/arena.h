#ifndef QMILL_PLUGINS_CMSIS_NN_ARENA_H_
#define QMILL_PLUGINS_CMSIS_NN_ARENA_H_

#include <cstdint>
#include <vector>

#include "qmill/ir/type.h"

namespace qmill::cmsis_nn {

// Memory that is in use from step `first` to `last`, inclusive.
struct Block {
  int64_t bytes;
  int64_t first;
  int64_t last;
};

struct Arena {
  int64_t bytes = 0;
  Ints offsets;
  // The most that is in use at once, which no layout can beat, and its step.
  int64_t peak_bytes = 0;
  int64_t peak_step = 0;
};

// Unlike PlanMemory, which takes one pass, this searches for a layout that is
// as small as the peak. Offsets are sums of the blocks' sizes.
Arena LayOut(const std::vector<Block>& blocks);

}  // namespace qmill::cmsis_nn

#endif  // QMILL_PLUGINS_CMSIS_NN_ARENA_H_
