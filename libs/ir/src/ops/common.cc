#include "ops/common.h"

#include <algorithm>

namespace qmill {

OpDef& AddWindowAttributes(OpDef& op) {
  return op.Attr("strides", Ints{1, 1})
      .Attr("dilations", Ints{1, 1})
      .Attr("pads", Ints{0, 0, 0, 0});
}

absl::StatusOr<Window> CheckWindow(const Node& node) {
  constexpr int64_t kLargest = 1 << 24;
  const auto check = [&](const char* name, size_t count,
                         int64_t least) -> absl::Status {
    const Ints& list = node.IntList(name);
    const auto fits = [&](int64_t n) { return n >= least && n <= kLargest; };
    QMILL_REQUIRE(list.size() == count && std::ranges::all_of(list, fits), "'",
                  name, "' must be ", count, " numbers from ", least, " to ",
                  kLargest);
    return absl::OkStatus();
  };
  QMILL_REQUIRE(node.operand(0).tensor().rank() == 4,
                "expected an NHWC input, not ",
                ToString(node.operand(0).shape()));
  if (node.Has("window")) QMILL_RETURN_IF_ERROR(check("window", 2, 1));
  QMILL_RETURN_IF_ERROR(check("strides", 2, 1));
  QMILL_RETURN_IF_ERROR(check("dilations", 2, 1));
  QMILL_RETURN_IF_ERROR(check("pads", 4, 0));
  const Window window = Window::Of(node);
  for (const WindowAxis& axis : {window.rows, window.columns}) {
    const int64_t padded = axis.input + axis.leading_pad + axis.trailing_pad;
    QMILL_REQUIRE(axis.kernel > 0 && axis.span() <= padded, "a window of ",
                  axis.span(), " does not fit a padded input of ", padded);
  }
  return window;
}

OpDef& AddAccumulatorSchema(OpDef& op) {
  return op.Input("x")
      .Input("weights")
      .Input("bias")
      .Attr("input_zero_point", 0)
      .Attr("weight_zero_point", 0)
      .Traits(kPure | kOutputStage)
      .Attach(QuantRule::Accumulate());
}

absl::Status CheckAccumulator(const Node& node) {
  const ScalarType x = node.operand(0).scalar();
  const TensorType& weights = node.operand(1).tensor();
  const TensorType& bias = node.operand(2).tensor();
  QMILL_REQUIRE(bias.shape == Shape{weights.shape[0]}, "expected ",
                weights.shape[0], " biases, not ", ToString(bias.shape));
  if (IsFloat(x)) {
    QMILL_REQUIRE(weights.scalar == x && IsFloat(bias.scalar), "a ", NameOf(x),
                  " input needs weights of that type and a float bias");
    return absl::OkStatus();
  }
  QMILL_REQUIRE(IsNarrow(x) && IsNarrow(weights.scalar) &&
                    BitsOf(weights.scalar) <= 8 &&
                    bias.scalar == AccumulatorOf(x),
                "cannot sum ", NameOf(x), " times ", NameOf(weights.scalar),
                " with a bias of ", NameOf(bias.scalar));
  QMILL_RETURN_IF_ERROR(CheckZeroPoint(node.Int("input_zero_point"), x));
  return CheckZeroPoint(node.Int("weight_zero_point"), weights.scalar);
}

absl::Status CheckAxis(int64_t axis, const TensorType& type) {
  QMILL_REQUIRE(axis >= 0 && axis < type.rank(), "axis ", axis,
                " is outside the shape ", ToString(type.shape));
  return absl::OkStatus();
}

absl::Status CheckIndices(const TensorType& type) {
  QMILL_REQUIRE(
      type.scalar == ScalarType::kInt32 || type.scalar == ScalarType::kInt64,
      "indices must be int32 or int64");
  return absl::OkStatus();
}

absl::StatusOr<TensorType> JoinAlike(const TensorType& a, const TensorType& b) {
  QMILL_REQUIRE(a.scalar == b.scalar && a.quantization == b.quantization &&
                    !a.quantization.per_channel(),
                "expected operands of one type and scale, not ", ToString(a),
                " and ", ToString(b));
  TensorType type = a;
  QMILL_ASSIGN_OR_RETURN(type.shape, BroadcastShapes(a.shape, b.shape));
  return type;
}

absl::Status CheckZeroPoint(int64_t zero_point, ScalarType type) {
  QMILL_REQUIRE(type != ScalarType::kInt16 || zero_point == 0,
                "int16 operands have no zero point");
  QMILL_REQUIRE(IntegerRangeOf(type).Contains(zero_point), "zero point ",
                zero_point, " does not fit ", NameOf(type));
  return absl::OkStatus();
}

Ints Centered(const Tensor& tensor, int64_t zero_point) {
  Ints values = tensor.ToInts();
  for (int64_t& value : values) value -= zero_point;
  return values;
}

Strides DenseStrides(const Shape& shape) {
  Strides strides{};
  int64_t step = 1;
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    strides[axis] = step;
    step *= shape[axis];
  }
  return strides;
}

Strides BroadcastStrides(const Shape& shape, const Shape& result) {
  const Strides dense = DenseStrides(shape);
  Strides strides{};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    strides[result.size() - shape.size() + axis] = dense[axis];
  }
  return strides;
}

AxisSplit SplitAt(const Shape& shape, int64_t axis) {
  const auto sizes = absl::MakeConstSpan(shape);
  return {Product(sizes.first(axis)), shape[axis],
          Product(sizes.subspan(axis + 1))};
}

}  // namespace qmill
