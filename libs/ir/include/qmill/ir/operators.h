#ifndef QMILL_IR_OPERATORS_H_
#define QMILL_IR_OPERATORS_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "qmill/ir/arithmetic.h"
#include "qmill/ir/graph.h"

// What backends and plugins need to read the standard operators.
namespace qmill {

// How a window moves along one axis.
struct WindowAxis {
  int64_t input = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t leading_pad = 0;
  int64_t trailing_pad = 0;

  int64_t span() const { return (kernel - 1) * dilation + 1; }
  int64_t output() const {
    return (input + leading_pad + trailing_pad - span()) / stride + 1;
  }
  // The input index under a tap; it may lie in the padding.
  int64_t Source(int64_t output_index, int64_t tap) const {
    return output_index * stride + tap * dilation - leading_pad;
  }
  bool Inside(int64_t index) const { return index >= 0 && index < input; }
  // Whether one window sees the whole axis, and nothing else.
  bool IsGlobal() const {
    return kernel == input && span() == input && leading_pad == 0 &&
           trailing_pad == 0;
  }
};

// The window of a conv2d, max_pool or avg_pool node.
struct QMILL_API Window {
  WindowAxis rows;
  WindowAxis columns;

  static Window Of(const Node& node);
  int64_t taps() const { return rows.kernel * columns.kernel; }
};

// The window of a conv2d_transpose node, as that of the convolution that takes
// its result back to its operand. Its pads may be negative.
QMILL_API Window TransposedWindowOf(const Node& node);

// One axis of a resize: index i reads at (i * step + offset) / denominator.
struct QMILL_API ResizeSampling {
  int64_t input;
  int64_t size;
  int64_t step = 1;
  int64_t offset = 0;
  int64_t denominator = 1;

  // Axis 0 is the rows, and 1 the columns.
  static ResizeSampling Of(const Node& resize, int axis);
  // The usual rules for the same sizes.
  ResizeSampling Usual(bool align_corners, bool half_pixel) const;
  Floats Positions() const;
  // The pixels at or before the positions, or those after them.
  Ints Pixels(int64_t after = 0) const;
};

// What an integer norm divides a line of n values by, from their sum (0 unless
// it centers them) and that of their squares.
struct QMILL_API NormDivisor {
  // Of a normalized value, before it meets the gain.
  static constexpr int kFractionBits = 16;

  static NormDivisor Of(int64_t n, int64_t sum, int64_t squares,
                        int64_t epsilon);
  // Takes n times a value, less the sum.
  int64_t Divide(int64_t centered) const {
    return DivideTiesAway(centered << shift, deviation);
  }

  int shift;
  int64_t deviation;
};

// How row_dense rounds a row of floats, from their largest size.
struct RowScale {
  static constexpr float kSteps = 127;
  // What stands for the size of a row of zeros.
  static constexpr float kLeastSize = 0x1p-100F;

  static RowScale Of(float largest) {
    const float size = std::max(largest, kLeastSize);
    return {kSteps / size, size / kSteps};
  }

  float steps_per_unit;
  float step;
};

// A `scan`. Its first `carried` operands and results go from step to step. The
// others have an element for each step along their first axis.
struct QMILL_API Scan {
  static Scan Of(const Node& node);
  // The element that a trip reads and writes.
  int64_t ElementAt(int64_t trip) const {
    return reverse ? steps - 1 - trip : trip;
  }

  int64_t carried;
  int64_t steps;
  bool reverse;
};

// x, if the node is x with zeros in place of its NaNs; else the node.
QMILL_API const Node* WithoutNanGuard(const Node& node);

// What a `mean` divides by: its count, or 1 if it stands for a sum. It is 1 for
// any other node.
QMILL_API int64_t DivisorOf(const Node& node);

// The real value of a step of an integer node before its output stage, going by
// the scale of its result.
QMILL_API double StepBeforeStage(const Node& node, int64_t channel = 0);

// Whether the transposition moves only axes of size 1, and so no data.
QMILL_API bool TransposeKeepsOrder(const Shape& shape, Ints permutation);

// The type that sums products of this type: int32 for 8 bits, int48 for 16,
// and a float type for itself.
QMILL_API ScalarType AccumulatorOf(ScalarType type);

// The bits by which integer add and sub shift their operands left.
constexpr int AddLeftShift(ScalarType type) {
  return type == ScalarType::kInt16 ? 15 : 20;
}

// The slope of an integer prelu is an int16 with this many fraction bits.
inline constexpr int kSlopeFractionBits = 12;

// The fused clip of a float node; unbounded if it has none.
QMILL_API Range ClipOf(const Node& node);

// For an operator with kOutputStage: its result type, given the type before
// the stage, and the stage applied to values on their way into `output`.
QMILL_API absl::StatusOr<Type> InferOutputStage(const Node& node,
                                                TensorType raw);
QMILL_API void StoreClipped(const Node& node, std::vector<float> values,
                            Tensor& output);
QMILL_API void StoreRequantized(const Node& node, ScalarType raw, Ints values,
                                Tensor& output);

// NumPy's broadcasting.
QMILL_API absl::StatusOr<Shape> BroadcastShapes(const Shape& a, const Shape& b);

}  // namespace qmill

#endif  // QMILL_IR_OPERATORS_H_
