#include "ops/strided_copy.h"

#include <cstring>

namespace qmill {
namespace {

// A copy whose last axis is the inner loop.
struct Loops {
  int rank = 0;
  Strides sizes{};
  Strides from{};
  Strides to{};
};

// Drops axes of size 1, and joins those that are adjacent on both sides.
Loops Collapse(absl::Span<const int64_t> shape, const Strides& from,
               const Strides& to) {
  Loops loops;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const int last = loops.rank - 1;
    if (last >= 0 && loops.from[last] == from[axis] * shape[axis] &&
        loops.to[last] == to[axis] * shape[axis]) {
      loops.sizes[last] *= shape[axis];
    } else {
      loops.sizes[loops.rank++] = shape[axis];
    }
    loops.from[loops.rank - 1] = from[axis];
    loops.to[loops.rank - 1] = to[axis];
  }
  if (loops.rank == 0) loops.sizes[loops.rank++] = 1;
  // A short inner loop, as over the three channels of an image, is mostly
  // overhead.
  if (const int last = loops.rank - 1;
      last > 0 && loops.sizes[last] < 8 &&
      loops.sizes[last - 1] > loops.sizes[last]) {
    for (Strides* list : {&loops.sizes, &loops.from, &loops.to}) {
      std::swap((*list)[last], (*list)[last - 1]);
    }
  }
  return loops;
}

template <int Size>
void Copy(const Loops& loops, const std::byte* source, std::byte* target) {
  const int last = loops.rank - 1;
  const int64_t count = loops.sizes[last];
  const int64_t from_step = loops.from[last] * Size;
  const int64_t to_step = loops.to[last] * Size;
  const auto copy_run = [=](int64_t from, int64_t to) {
    const std::byte* in = source + from * Size;
    std::byte* out = target + to * Size;
    if (from_step == Size && to_step == Size) {
      std::memcpy(out, in, count * Size);
      return;
    }
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(out + i * to_step, in + i * from_step, Size);
    }
  };
  ForEachOffset(absl::MakeSpan(loops.sizes).first(last), loops.from, loops.to,
                copy_run);
}

}  // namespace

void StridedCopy(absl::Span<const int64_t> shape, int element_size,
                 const std::byte* source, const Placement& from,
                 std::byte* target, const Placement& to) {
  if (Product(shape) == 0) return;
  const Loops loops = Collapse(shape, from.strides, to.strides);
  source += from.offset * element_size;
  target += to.offset * element_size;
  switch (element_size) {
    case 1:
      return Copy<1>(loops, source, target);
    case 2:
      return Copy<2>(loops, source, target);
    case 4:
      return Copy<4>(loops, source, target);
    default:
      return Copy<8>(loops, source, target);
  }
}

}  // namespace qmill
