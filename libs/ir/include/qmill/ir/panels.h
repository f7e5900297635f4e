#ifndef QMILL_IR_PANELS_H_
#define QMILL_IR_PANELS_H_

#include <cstdint>

#include "qmill/ir/graph.h"

namespace qmill {

// The weights of panel_dense and panel_gather, stored as kernels read them, so
// that a mapped file needs no second copy. A panel is kWidth filters.
//
// With 8 bits they are int8[panels, depth / 4, kWidth, 4]. With 4 they are
// uint8[panels, depth / 8, kWidth, 4], whose low halves are four weights and
// whose high halves the next four. A weight is then its half byte less 8, times
// the step of its block: int8[panels, depth / kBlock, kWidth].
struct QMILL_API Panels {
  static constexpr int64_t kWidth = 32;
  static constexpr int64_t kBlock = 32;
  // Two neighbours then sum to at most 128, which any CPU multiplies quickly.
  static constexpr int kLargestStep = 8;

  // Zeros, to be Set. `depth` is a multiple of kBlock.
  static Panels For(int64_t filters, int64_t depth, int bits);
  // Of a node that has them as operands, from the second on.
  static Panels Of(const Node& node);

  bool has_steps() const { return steps.size() > 0; }
  int64_t filters() const { return scales.size(); }
  int64_t depth() const { return weights.shape()[1] * (has_steps() ? 8 : 4); }

  // The integer that the filter's scale multiplies.
  int8_t At(int64_t filter, int64_t index) const;
  // With steps, `count` is of those, and from -8 to 7.
  void Set(int64_t filter, int64_t index, int count);
  void SetStep(int64_t filter, int64_t block, int step);

  Tensor weights;
  Tensor scales;
  Tensor steps;
};

}  // namespace qmill

#endif  // QMILL_IR_PANELS_H_
