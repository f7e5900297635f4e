#ifndef QMILL_IR_OPS_COMMON_H_
#define QMILL_IR_OPS_COMMON_H_

#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <vector>

#include "qmill/ir/facets.h"
#include "qmill/ir/operators.h"
#include "qmill/ir/registry.h"

namespace qmill {

#define QMILL_OPERATORS(file, function) void function(Registrar& registrar);
#include "ops/list.inc"
#undef QMILL_OPERATORS

using Operands = std::vector<const Node*>;

OpDef& AsStructure(Structure structure, OpDef& op);

inline bool IsFloat32(const Node& node) {
  return !node.type().is_tuple() && node.scalar() == ScalarType::kFloat32;
}
// The value of a constant of one element.
std::optional<float> ScalarValue(const Node& node);
// A Simplification, for an operator that changes nothing if it keeps the type.
NodeOr DropIfSameType(const Node& node, Rewriter& rewriter);
// An AxisFlow, for an operator whose channels scale with its first operand's.
AxisFlow ScalesWithInput();

// Declares strides, dilations and pads ([top, bottom, left, right]).
OpDef& AddWindowAttributes(OpDef& op);
// Checks those attributes, and that the input is NHWC.
absl::Status CheckWindowAttributes(const Node& node, int64_t least_pad);
// The node's window, once that is done and it is known to fit.
absl::StatusOr<Window> CheckWindow(const Node& node);

// The integer form of mul, matmul and prelu, whose scale is the product of two.
NodeOr LowerProduct(const Node& node, const Operands& operands,
                    GraphBuilder& builder);

absl::Status CheckAxis(int64_t axis, const TensorType& type);
absl::Status CheckIndices(const TensorType& type);
// The type of `a` in the shape that both broadcast to. They must have one
// scalar type and one scale.
absl::StatusOr<TensorType> JoinAlike(const TensorType& a, const TensorType& b);
absl::Status CheckZeroPoint(int64_t zero_point, ScalarType type);

// The stored integers of a tensor, less a zero point.
Ints Centered(const Tensor& tensor, int64_t zero_point);

// Plain integers wrap around.
inline int64_t WrappedSum(int64_t a, int64_t b) {
  return static_cast<uint64_t>(a) + b;
}
inline int64_t WrappedProduct(int64_t a, int64_t b) {
  return static_cast<uint64_t>(a) * b;
}

// Arithmetic for code that serves floats and plain integers alike. A NaN in
// either operand gives a NaN.
struct Plus {
  double operator()(double a, double b) const { return a + b; }
  int64_t operator()(int64_t a, int64_t b) const { return WrappedSum(a, b); }
};
struct Times {
  double operator()(double a, double b) const { return a * b; }
  int64_t operator()(int64_t a, int64_t b) const {
    return WrappedProduct(a, b);
  }
};
struct Larger {
  template <typename T>
  T operator()(T a, T b) const {
    return a < b || std::isnan(b) ? b : a;
  }
};
struct Smaller {
  template <typename T>
  T operator()(T a, T b) const {
    return b < a || std::isnan(b) ? b : a;
  }
};

// The stored numbers of a tensor as float or int64_t, and back.
template <typename T>
std::vector<T> Load(const Tensor& tensor) {
  if constexpr (std::is_integral_v<T>) {
    return tensor.ToInts();
  } else {
    return tensor.ToFloats();
  }
}
inline void Store(const Ints& values, Tensor& out) { out.AssignInts(values); }
inline void Store(const std::vector<float>& values, Tensor& out) {
  out.AssignFloats(values);
}
// Calls `visit` with the numbers of a tensor, as floats or as integers.
template <typename Visitor>
void VisitNumbers(const Tensor& tensor, Visitor visit) {
  if (IsFloat(tensor.scalar())) return visit(tensor.ToFloats());
  visit(tensor.ToInts());
}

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
  const int64_t last = std::ssize(shape) - 1;
  const int64_t run = last < 0 ? 1 : shape[last];
  const int64_t a_step = last < 0 ? 0 : a_strides[last];
  const int64_t b_step = last < 0 ? 0 : b_strides[last];
  Strides index{};
  int64_t a = 0;
  int64_t b = 0;
  for (int64_t left = Product(shape); left > 0; left -= run) {
    for (int64_t i = 0; i < run; ++i) visit(a + i * a_step, b + i * b_step);
    for (int64_t axis = last - 1; axis >= 0; --axis) {
      a += a_strides[axis];
      b += b_strides[axis];
      if (++index[axis] < shape[axis]) break;
      a -= a_strides[axis] * shape[axis];
      b -= b_strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
}

// Stores function(a, b) for each element of `shape`, to which the first two
// of `in` broadcast. `a` and `b` hold their numbers.
template <typename T, typename Result, typename Function>
void MapBroadcast(Inputs in, const Shape& shape, const T* a, const T* b,
                  Result* out, Function function) {
  ForEachOffset(shape, BroadcastStrides(in[0].shape(), shape),
                BroadcastStrides(in[1].shape(), shape),
                [&](int64_t i, int64_t j) { *out++ = function(a[i], b[j]); });
}

// A shape seen as [outer, size, inner] around one axis.
struct AxisSplit {
  int64_t outer;
  int64_t size;
  int64_t inner;
};
AxisSplit SplitAt(const Shape& shape, int64_t axis);

// Calls visit(line, result) for each line of x along `axis`, to fill that
// line of `out`.
template <typename Result, typename T, typename Visitor>
void MapLines(const Node& node, const std::vector<T>& x, Tensor& out,
              Visitor visit) {
  if (out.size() == 0) return;
  const int64_t axis = node.Int("axis");
  const auto [outer, size, inner] = SplitAt(node.operand(0).shape(), axis);
  const int64_t kept = out.shape()[axis];
  std::vector<Result> values(out.size());
  std::vector<T> line(size);
  std::vector<Result> result(kept);
  for (int64_t o = 0; o < outer; ++o) {
    for (int64_t i = 0; i < inner; ++i) {
      for (int64_t k = 0; k < size; ++k)
        line[k] = x[(o * size + k) * inner + i];
      visit(line, result);
      for (int64_t k = 0; k < kept; ++k) {
        values[(o * kept + k) * inner + i] = result[k];
      }
    }
  }
  Store(values, out);
}

}  // namespace qmill

#endif  // QMILL_IR_OPS_COMMON_H_
