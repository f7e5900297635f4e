#ifndef QMILL_IR_OPERATORS_H_
#define QMILL_IR_OPERATORS_H_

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
