#include <algorithm>
#include <numeric>

#include "qmill/ir/operators.h"
#include "source_node.h"

namespace qmill::onnx_import {
namespace {

Ints Count(int64_t size) {
  Ints numbers(size);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

Tensor IntVector(const Ints& values) {
  return Tensor::FromInts({ScalarType::kInt64, {std::ssize(values)}}, values);
}

absl::StatusOr<Ints> NormalizeAxes(Ints axes, int64_t rank) {
  for (int64_t& axis : axes) {
    QMILL_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, rank));
  }
  return axes;
}

NodeOr Constant(SourceNode& node) {
  QMILL_REQUIRE(node.attributes().size() == 1, "expected one value");
  const Attribute& value = node.attributes().begin()->second;
  if (const auto* tensor = std::get_if<Tensor>(&value))
    return node.Constant(*tensor);
  if (const auto* list = std::get_if<Ints>(&value))
    return node.Constant(IntVector(*list));
  if (const auto* number = std::get_if<double>(&value))
    return node.Scalar(*number);
  if (const auto* number = std::get_if<int64_t>(&value)) {
    return node.Constant(Tensor::FromInts({ScalarType::kInt64}, {*number}));
  }
  const auto* list = std::get_if<Floats>(&value);
  QMILL_REQUIRE(list != nullptr, "strings are not supported");
  return node.Constant(
      Tensor::FromFloats({.shape = {std::ssize(*list)}},
                         std::vector<float>(list->begin(), list->end())));
}

NodeOr ConstantOfShape(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const Ints shape, node.ListFrom("shape", 0));
  const NodeOr value = node.Constant(node.Get("value", Tensor(TensorType{})));
  return node.Op("broadcast", {node.Reshape(value, {})}, {{"shape", shape}});
}

NodeOr ShapeOf(SourceNode& node) {
  const auto bound = [&](const char* name, int64_t fallback) {
    const int64_t axis = node.Int(name, fallback);
    return node.shape().begin() +
           std::clamp<int64_t>(axis < 0 ? axis + node.rank() : axis, 0,
                               node.rank());
  };
  const auto start = bound("start", 0);
  return node.Constant(
      IntVector({start, std::max(start, bound("end", node.rank()))}));
}

NodeOr Reshape(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(Shape shape, node.ListFrom("shape", 1));
  for (int64_t i = 0; i < std::min(std::ssize(shape), node.rank()); ++i) {
    if (shape[i] == 0 && node.Int("allowzero") == 0) shape[i] = node.shape()[i];
  }
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    QMILL_RETURN_IF_ERROR(TensorType{ScalarType::kInt8, shape}.Validate());
    *open = Product(node.shape()) / std::max<int64_t>(Product(shape), 1);
  }
  return node.Reshape(node.input(0), std::move(shape));
}

NodeOr Flatten(SourceNode& node) {
  int64_t axis = node.Int("axis", 1);
  if (axis != node.rank()) {
    QMILL_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, node.rank()));
  }
  const auto sizes = absl::MakeSpan(node.shape());
  return node.Reshape(node.input(0), {Product(sizes.first(axis)),
                                      Product(sizes.subspan(axis))});
}

NodeOr Squeeze(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(Ints axes, node.ListFrom("axes", 1));
  QMILL_ASSIGN_OR_RETURN(axes, NormalizeAxes(axes, node.rank()));
  Shape shape;
  for (int64_t axis = 0; axis < node.rank(); ++axis) {
    const int64_t size = node.shape()[axis];
    if (axes.empty() ? size != 1 : std::ranges::count(axes, axis) == 0)
      shape.push_back(size);
  }
  return node.Reshape(node.input(0), std::move(shape));
}

NodeOr Unsqueeze(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(Ints axes, node.ListFrom("axes", 1));
  QMILL_ASSIGN_OR_RETURN(axes,
                         NormalizeAxes(axes, node.rank() + std::ssize(axes)));
  std::ranges::sort(axes);
  QMILL_REQUIRE(std::ranges::adjacent_find(axes) == axes.end(),
                "an axis is given twice");
  Shape shape = node.shape();
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return node.Reshape(node.input(0), std::move(shape));
}

NodeOr Transpose(SourceNode& node) {
  Ints reversed = Count(node.rank());
  std::ranges::reverse(reversed);
  return node.Transpose(node.input(0), node.Get("perm", reversed));
}

// The operator keeps the node's operands, and takes its axis.
NodeOr AlongAxis(const char* op, SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const int64_t axis,
                         NormalizeAxis(node.Int("axis"), node.rank()));
  return node.Add(
      {.op = op, .operands = node.inputs(), .attributes = {{"axis", axis}}});
}

NodeOr SliceOf(SourceNode& node, const NodeOr& x, Ints begin, Ints steps,
               Shape shape) {
  return node.Op("slice", {x},
                 {{"begin", std::move(begin)},
                  {"steps", std::move(steps)},
                  {"shape", std::move(shape)}});
}

NodeOr Slice(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const Ints starts, node.ListFrom("starts", 1));
  QMILL_ASSIGN_OR_RETURN(const Ints ends, node.ListFrom("ends", 2));
  QMILL_ASSIGN_OR_RETURN(Ints axes, node.ListFrom("axes", 3));
  QMILL_ASSIGN_OR_RETURN(Ints strides, node.ListFrom("steps", 4));
  QMILL_ASSIGN_OR_RETURN(
      axes,
      NormalizeAxes(axes.empty() ? Count(starts.size()) : axes, node.rank()));
  if (strides.empty()) strides.assign(starts.size(), 1);
  QMILL_REQUIRE(
      ends.size() == starts.size() && axes.size() == starts.size() &&
          strides.size() == starts.size() &&
          std::ranges::count(strides, 0) == 0,
      "expected a start, an end and a step other than 0 for each axis");
  Ints begin(node.rank());
  Ints steps(node.rank(), 1);
  Shape shape = node.shape();
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t size = node.shape()[axes[i]];
    if (size == 0) continue;
    const int64_t step = std::clamp(strides[i], -size, size);
    const int64_t last = step > 0 ? size : size - 1;
    const auto bound = [&](int64_t index, int64_t least) {
      return std::clamp(index < 0 ? index + size : index, least, last);
    };
    const int64_t first = bound(starts[i], 0);
    const int64_t distance = bound(ends[i], step > 0 ? 0 : -1) - first;
    begin[axes[i]] = first;
    steps[axes[i]] = step;
    shape[axes[i]] =
        std::max<int64_t>((distance + step - (step > 0 ? 1 : -1)) / step, 0);
  }
  return SliceOf(node, node.input(0), begin, steps, shape);
}

NodeOr Pad(SourceNode& node) {
  const auto mode = node.Get<std::string>("mode", "constant");
  QMILL_REQUIRE(mode == "constant", "mode '", mode, "' is not supported");
  QMILL_ASSIGN_OR_RETURN(const Ints pads, node.ListFrom("pads", 1));
  QMILL_ASSIGN_OR_RETURN(Ints axes, node.ListFrom("axes", 3));
  QMILL_ASSIGN_OR_RETURN(
      axes,
      NormalizeAxes(axes.empty() ? Count(node.rank()) : axes, node.rank()));
  QMILL_REQUIRE(pads.size() == 2 * axes.size(),
                "expected two pads for each axis");
  Tensor fill = Tensor::FromFloats(
      {node.input(0)->scalar()}, {static_cast<float>(node.Get("value", 0.0))});
  if (node.input(2) != nullptr) {
    QMILL_ASSIGN_OR_RETURN(const Tensor given, node.ConstantInput(2));
    fill.Assign(given);
  }
  Ints before(node.rank());
  Ints after(node.rank());
  // A negative pad cuts.
  Ints begin(node.rank());
  Shape kept = node.shape();
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t leading = std::max(pads[i], -kept[axes[i]]);
    const int64_t trailing = std::max(pads[axes.size() + i], -kept[axes[i]]);
    before[axes[i]] = std::max<int64_t>(leading, 0);
    after[axes[i]] = std::max<int64_t>(trailing, 0);
    begin[axes[i]] = before[axes[i]] - leading;
    kept[axes[i]] -= begin[axes[i]] + (after[axes[i]] - trailing);
  }
  NodeOr x = node.input(0);
  if (kept != node.shape())
    x = SliceOf(node, x, begin, Ints(node.rank(), 1), kept);
  return node.Op("pad", {x},
                 {{"before", before}, {"after", after}, {"fill", fill}});
}

NodeOr Expand(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(Shape shape, node.ListFrom("shape", 1));
  QMILL_ASSIGN_OR_RETURN(shape, BroadcastShapes(node.shape(), shape));
  return node.Op("broadcast", {node.input(0)}, {{"shape", shape}});
}

// In NHWC, where it follows a convolution without another transpose.
NodeOr DepthToSpace(SourceNode& node) {
  const int64_t block = node.Int("blocksize");
  const Shape& x = node.shape();
  QMILL_REQUIRE(x.size() == 4 && block > 0 && block <= x[1] &&
                    x[1] % (block * block) == 0,
                "shape ", ToString(x), " does not suit blocks of ", block);
  const int64_t channels = x[1] / (block * block);
  const NodeOr nhwc = node.ToNhwc(node.input(0));
  const NodeOr spread =
      node.Get<std::string>("mode") == "CRD"
          ? node.Transpose(
                node.Reshape(nhwc, {x[0], x[2], x[3], channels, block, block}),
                {0, 1, 4, 2, 5, 3})
          : node.Transpose(
                node.Reshape(nhwc, {x[0], x[2], x[3], block, block, channels}),
                {0, 1, 3, 2, 4, 5});
  return node.FromNhwc(
      node.Reshape(spread, {x[0], x[2] * block, x[3] * block, channels}));
}

}  // namespace

void AddShapeConverters(Converters& converters) {
  converters.insert({
      {"Concat", {1, std::bind_front(AlongAxis, "concat")}},
      {"Constant", {0, Constant}},
      {"ConstantOfShape", {1, ConstantOfShape}},
      {"DepthToSpace", {1, DepthToSpace}},
      {"Expand", {2, Expand}},
      {"Flatten", {1, Flatten}},
      {"Gather", {2, std::bind_front(AlongAxis, "gather")}},
      {"Identity", {1, [](SourceNode& node) { return node.input(0); }}},
      {"Pad", {1, Pad}},
      {"Reshape", {2, Reshape}},
      {"Shape", {1, ShapeOf}},
      {"Slice", {1, Slice}},
      {"Squeeze", {1, Squeeze}},
      {"Transpose", {1, Transpose}},
      {"Unsqueeze", {1, Unsqueeze}},
  });
}

}  // namespace qmill::onnx_import
