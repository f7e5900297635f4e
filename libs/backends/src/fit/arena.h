#ifndef QMILL_BACKENDS_FIT_ARENA_H_
#define QMILL_BACKENDS_FIT_ARENA_H_

#include <cstdint>
#include <vector>

#include "qmill/ir/type.h"

namespace qmill {

// Bytes `begin` to before `end`, in use from step `first` to `last`, inclusive.
struct Piece {
  int64_t begin;
  int64_t end;
  int64_t first;
  int64_t last;
};

// Pieces that move together, in order. The first begins at 0.
using Block = std::vector<Piece>;

struct PackedBlocks {
  int64_t bytes = 0;
  Ints offsets;
  int64_t peak_bytes = 0;
  int64_t peak_step = 0;
};

// Each block ends at a multiple of `alignment`, and is put at one.
PackedBlocks PackBlocks(const std::vector<Block>& blocks, int64_t alignment,
                        int64_t enough);

}  // namespace qmill

#endif  // QMILL_BACKENDS_FIT_ARENA_H_
