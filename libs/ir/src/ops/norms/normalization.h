#ifndef QMILL_IR_OPS_NORMS_NORMALIZATION_H_
#define QMILL_IR_OPS_NORMS_NORMALIZATION_H_

#include "ops/common.h"

// The norms that compute x / sqrt(mean(x * x) + epsilon) * gain + bias. A line
// is the elements that are normalized together.
namespace qmill {

struct NormKind {
  // Whether the mean is taken off first.
  bool centers;
  // Whether it has `axes`, and a gain and a bias that broadcast. Else it works
  // along the last axis, which is also their shape.
  bool has_axes;
};

// The longest line of an integer norm without `axes`.
inline constexpr int64_t kMaxLayerNormRow = 1 << 14;

// Declares such an operator, with all its facets but a recognizer.
OpDef& AddNorm(Registrar& registrar, const char* name, NormKind kind);

// A float norm with `axes`, one gain for all elements, and no bias.
NodeOr PlainNorm(const char* op, const Node* x, const Ints& axes,
                 double epsilon, float gain, GraphBuilder& builder);

// How many elements of `x` lie along these axes.
int64_t CountAlong(const Shape& x, const Ints& axes);
// Whether an integer norm with `axes` can take so many together.
absl::Status CheckNormLength(int64_t count, ScalarType type);

}  // namespace qmill

#endif  // QMILL_IR_OPS_NORMS_NORMALIZATION_H_
