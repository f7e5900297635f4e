#include "ops/common.h"

#include <algorithm>

namespace qmill {

OpDef& AsStructure(Structure structure, OpDef& op) {
  op.structure_ = structure;
  return op;
}

std::optional<float> ScalarValue(const Node& node) {
  if (node.constant() == nullptr || node.constant()->size() != 1) {
    return std::nullopt;
  }
  return node.constant()->ToFloats()[0];
}

NodeOr DropIfSameType(const Node& node, Rewriter&) {
  return node.type() == node.operand(0).type() ? &node.operand(0) : nullptr;
}

AxisFlow ScalesWithInput() {
  return {.gains = [](const Node&) { return AxisFlow::Gains::kFirst; }};
}

NodeOr LowerProduct(const Node& node, const Operands& operands,
                    GraphBuilder& builder) {
  const Quantization& a = operands[0]->tensor().quantization;
  const Quantization& b = operands[1]->tensor().quantization;
  return builder.Op(
      node.op().name(), {operands[0], operands[1]},
      {{"input_zero_points", Ints{a.zero_point(), b.zero_point()}}},
      Quantization::PerTensor(a.scale() * b.scale()));
}

OpDef& AddWindowAttributes(OpDef& op) {
  return op.Attr("strides", Ints{1, 1})
      .Attr("dilations", Ints{1, 1})
      .Attr("pads", Ints{0, 0, 0, 0});
}

absl::Status CheckWindowAttributes(const Node& node, int64_t least_pad) {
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
  return check("pads", 4, least_pad);
}

absl::StatusOr<Window> CheckWindow(const Node& node) {
  QMILL_RETURN_IF_ERROR(CheckWindowAttributes(node, /*least_pad=*/0));
  const Window window = Window::Of(node);
  for (const WindowAxis& axis : {window.rows, window.columns}) {
    const int64_t padded = axis.input + axis.leading_pad + axis.trailing_pad;
    QMILL_REQUIRE(axis.kernel > 0 && axis.span() <= padded, "a window of ",
                  axis.span(), " does not fit a padded input of ", padded);
  }
  return window;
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
