#ifndef QMILL_IR_OPS_STRIDED_COPY_H_
#define QMILL_IR_OPS_STRIDED_COPY_H_

#include "ops/common.h"

namespace qmill {

// Where the elements of a block lie in a tensor, counted in elements.
struct Placement {
  int64_t offset = 0;
  Strides strides{};
};

// Copies a block of the given shape. It allocates nothing.
void StridedCopy(absl::Span<const int64_t> shape, int element_size,
                 const std::byte* source, const Placement& from,
                 std::byte* target, const Placement& to);

}  // namespace qmill

#endif  // QMILL_IR_OPS_STRIDED_COPY_H_
