#ifndef QMILL_IR_OPS_COMMON_H_
#define QMILL_IR_OPS_COMMON_H_

#include <array>
#include <cstdint>

#include "qmill/ir/facets.h"
#include "qmill/ir/operators.h"
#include "qmill/ir/registry.h"

namespace qmill {

void AddBatchNormOp(Registrar& registrar);
void AddBinaryOps(Registrar& registrar);
void AddConversionOps(Registrar& registrar);
void AddConvolutionOp(Registrar& registrar);
void AddMatrixOps(Registrar& registrar);
void AddMovementOps(Registrar& registrar);
void AddPoolingOps(Registrar& registrar);
void AddReductionOps(Registrar& registrar);
void AddResizeOp(Registrar& registrar);
void AddSoftmaxOp(Registrar& registrar);
void AddStructureOps(Registrar& registrar);
void AddTableOp(Registrar& registrar);
void AddUnaryOps(Registrar& registrar);

using Operands = std::vector<const Node*>;

// Declares strides, dilations and pads ([top, bottom, left, right]).
OpDef& AddWindowAttributes(OpDef& op);
// The node's window, once its attributes and its NHWC input are checked.
absl::StatusOr<Window> CheckWindow(const Node& node);

// For conv2d and dense: declares their operands and zero points, and checks
// the types of x, weights and bias.
OpDef& AddAccumulatorSchema(OpDef& op);
absl::Status CheckAccumulator(const Node& node);

// The integer form of mul and matmul, whose scale is the product of two.
NodeOr LowerProduct(const Node& node, const Operands& operands,
                    GraphBuilder& builder);

absl::Status CheckAxis(int64_t axis, const TensorType& type);
absl::Status CheckZeroPoint(int64_t zero_point, ScalarType type);

// The stored integers of a tensor, less a zero point.
Ints Centered(const Tensor& tensor, int64_t zero_point);

// Steps in elements along each axis.
using Strides = std::array<int64_t, kMaxRank>;
Strides DenseStrides(const Shape& shape);
// The steps through `shape` that follow the axes of `result`: 0 where it is
// broadcast.
Strides BroadcastStrides(const Shape& shape, const Shape& result);

// Calls visit(a, b) for each index of `shape` in row-major order, with its
// offsets under two sets of strides.
template <typename Visitor>
void ForEachOffset(absl::Span<const int64_t> shape, const Strides& a_strides,
                   const Strides& b_strides, Visitor visit) {
  Strides index{};
  int64_t a = 0;
  int64_t b = 0;
  for (int64_t left = Product(shape); left > 0; --left) {
    visit(a, b);
    for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
      a += a_strides[axis];
      b += b_strides[axis];
      if (++index[axis] < shape[axis]) break;
      a -= a_strides[axis] * shape[axis];
      b -= b_strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
}

// A shape seen as [outer, size, inner] around one axis.
struct AxisSplit {
  int64_t outer;
  int64_t size;
  int64_t inner;
};
AxisSplit SplitAt(const Shape& shape, int64_t axis);

}  // namespace qmill

#endif  // QMILL_IR_OPS_COMMON_H_
