#include <algorithm>
#include <cmath>

#include "qmill/ir/operators.h"
#include "source_node.h"

namespace qmill::onnx_import {
namespace {

NodeOr Constant(SourceNode& node) {
  QMILL_REQUIRE(node.attributes().size() == 1, "expected one value");
  const Attribute& value = node.attributes().begin()->second;
  if (const auto* tensor = std::get_if<Tensor>(&value))
    return node.Constant(*tensor);
  if (const auto* list = std::get_if<Ints>(&value)) return node.IntList(*list);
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
  return node.IntList({start, std::max(start, bound("end", node.rank()))});
}

NodeOr Reshape(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(Shape shape, node.ListFrom("shape", 1));
  const bool copies_zeros = node.Int("allowzero") == 0;
  for (int64_t i = 0; i < std::min(std::ssize(shape), node.rank()); ++i) {
    if (shape[i] == 0 && copies_zeros) shape[i] = node.shape()[i];
  }
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    QMILL_RETURN_IF_ERROR(CheckShape(shape, ScalarType::kInt8));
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
  Ints reversed = Sequence(0, node.rank());
  std::ranges::reverse(reversed);
  return node.Transpose(node.input(0), node.Get("perm", reversed));
}

NodeOr Concat(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const int64_t axis, node.Axis(0));
  // Exporters join empty tensors of any rank.
  Values parts = node.inputs();
  std::erase_if(parts, [&](const Node* part) {
    return part == nullptr || (part->tensor().rank() != node.rank() &&
                               part->tensor().elements() == 0);
  });
  return node.Concat(std::move(parts), axis);
}

NodeOr Split(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const int64_t axis, node.Axis(0));
  QMILL_ASSIGN_OR_RETURN(Ints sizes, node.ListFrom("split", 1));
  const int64_t total = node.shape()[axis];
  const int64_t count = node.extras().outputs;
  QMILL_REQUIRE(node.Int("num_outputs", count) == count,
                "num_outputs is not the number of its outputs");
  if (sizes.empty()) {
    const int64_t each = (total + count - 1) / count;
    for (int64_t i = 0; i < count; ++i) {
      sizes.push_back(std::clamp<int64_t>(total - i * each, 0, each));
    }
  }
  Values parts;
  int64_t begin = 0;
  for (const int64_t size : sizes) {
    QMILL_ASSIGN_OR_RETURN(parts.emplace_back(),
                           node.Slice(node.input(0), axis, begin, size));
    begin += size;
  }
  QMILL_REQUIRE(begin == total && std::ssize(sizes) == count, ToString(sizes),
                " does not split ", total, " among ", count, " outputs");
  return node.builder().Tuple(std::move(parts));
}

NodeOr Slice(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const Ints starts, node.ListFrom("starts", 1));
  QMILL_ASSIGN_OR_RETURN(const Ints ends, node.ListFrom("ends", 2));
  QMILL_ASSIGN_OR_RETURN(Ints axes, node.ListFrom("axes", 3));
  QMILL_ASSIGN_OR_RETURN(Ints strides, node.ListFrom("steps", 4));
  QMILL_ASSIGN_OR_RETURN(
      axes, NormalizeAxes(axes.empty() ? Sequence(0, starts.size()) : axes,
                          node.rank()));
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
  return node.Op("slice", {node.input(0)},
                 {{"begin", begin}, {"steps", steps}, {"shape", shape}});
}

// The index that `mode` reads for one outside an axis.
int64_t PaddingSource(const std::string& mode, int64_t index, int64_t size) {
  if (mode == "edge") return std::clamp<int64_t>(index, 0, size - 1);
  const int64_t period =
      mode == "wrap" ? size : std::max<int64_t>(2 * size - 2, 1);
  index = (index % period + period) % period;
  return index < size ? index : period - index;
}

NodeOr PadFromData(SourceNode& node, const std::string& mode,
                   const Ints& before, const Ints& after) {
  QMILL_REQUIRE(mode == "edge" || mode == "reflect" || mode == "wrap", "mode '",
                mode, "' is not supported");
  const auto cuts = [](Ints pads) {
    for (int64_t& pad : pads) pad = std::min<int64_t>(pad, 0);
    return pads;
  };
  QMILL_ASSIGN_OR_RETURN(const Node* x,
                         node.Pad(node.input(0), cuts(before), cuts(after)));
  for (int64_t axis = 0; axis < node.rank(); ++axis) {
    if (before[axis] <= 0 && after[axis] <= 0) continue;
    const int64_t size = x->shape()[axis];
    QMILL_REQUIRE(
        size > 0 && std::max({size, before[axis], after[axis]}) <= 1 << 24,
        "cannot pad an axis of ", size, " by ", before[axis], " and ",
        after[axis]);
    Ints indices = Sequence(-std::max<int64_t>(before[axis], 0),
                            size + std::max<int64_t>(after[axis], 0));
    for (int64_t& index : indices) index = PaddingSource(mode, index, size);
    QMILL_ASSIGN_OR_RETURN(
        x, node.Op("gather", {x, node.IntList(indices)}, {{"axis", axis}}));
  }
  return x;
}

NodeOr Pad(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const Ints pads, node.ListFrom("pads", 1));
  QMILL_ASSIGN_OR_RETURN(Ints axes, node.ListFrom("axes", 3));
  QMILL_ASSIGN_OR_RETURN(
      axes, NormalizeAxes(axes.empty() ? Sequence(0, node.rank()) : axes,
                          node.rank()));
  QMILL_REQUIRE(pads.size() == 2 * axes.size(),
                "expected two pads for each axis");
  Ints before(node.rank());
  Ints after(node.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = pads[i];
    after[axes[i]] = pads[axes.size() + i];
  }
  const std::string mode = node.Text("mode", "constant");
  if (mode != "constant") return PadFromData(node, mode, before, after);
  Tensor fill =
      Tensor::FromFloats({}, {static_cast<float>(node.Get("value", 0.0))});
  if (node.input(2) != nullptr) {
    QMILL_ASSIGN_OR_RETURN(fill, node.ConstantInput(2));
  }
  return node.Pad(node.input(0), before, after, &fill);
}

NodeOr CenterCropPad(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const Ints sizes, node.ListFrom("shape", 1));
  QMILL_RETURN_IF_ERROR(CheckShape(sizes, node.input(0)->scalar()));
  QMILL_ASSIGN_OR_RETURN(
      const Ints axes,
      NormalizeAxes(node.Get("axes", Sequence(0, node.rank())), node.rank()));
  QMILL_REQUIRE(sizes.size() == axes.size(), "expected a size for each axis");
  Ints before(node.rank());
  Ints after(node.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t growth = sizes[i] - node.shape()[axes[i]];
    before[axes[i]] = growth / 2;
    after[axes[i]] = growth - growth / 2;
  }
  return node.Pad(node.input(0), before, after);
}

NodeOr Tile(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const Ints repeats, node.ListFrom("repeats", 1));
  QMILL_REQUIRE(std::ssize(repeats) == node.rank(),
                "expected a count for each of ", node.rank(), " axes");
  const Node* x = node.input(0);
  for (int64_t axis = 0; axis < node.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    Shape shape = x->shape();
    const int64_t outer = Product(absl::MakeSpan(shape).first(axis));
    const int64_t inner = Product(absl::MakeSpan(shape).subspan(axis));
    QMILL_ASSIGN_OR_RETURN(
        x, node.Op("broadcast", {node.Reshape(x, {outer, 1, inner})},
                   {{"shape", Ints{outer, repeats[axis], inner}}}));
    shape[axis] *= repeats[axis];
    QMILL_ASSIGN_OR_RETURN(x, node.Reshape(x, shape));
  }
  return x;
}

NodeOr Size(SourceNode& node) {
  return node.Reshape(node.IntList({Product(node.shape())}), {});
}

NodeOr Range(SourceNode& node) {
  Floats numbers;
  for (size_t i = 0; i < 3; ++i) {
    QMILL_ASSIGN_OR_RETURN(const int64_t whole, node.IntInput(i));
    const Tensor& value = *node.input(i)->constant();
    numbers.push_back(IsFloat(value.scalar()) ? double{value.ToFloats()[0]}
                                              : whole);
  }
  const double steps = (numbers[1] - numbers[0]) / numbers[2];
  const ScalarType type = node.input(0)->scalar();
  QMILL_REQUIRE(steps <= kMaxConstantGrowth, "the range is over the limit of ",
                kMaxConstantGrowth, " elements, or its step is 0");
  const auto count = static_cast<int64_t>(std::ceil(std::max(steps, 0.0)));
  const NodeOr offsets =
      node.Op("mul", {node.Cast(node.Iota(count, 0, 1), type),
                      node.Reshape(node.input(2), {})});
  return node.Op("add", {offsets, node.Reshape(node.input(0), {})});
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

NodeOr SpaceToDepth(SourceNode& node) {
  const int64_t block = node.Int("blocksize");
  const Shape& x = node.shape();
  QMILL_REQUIRE(x.size() == 4 && block > 0 && block <= std::min(x[2], x[3]) &&
                    x[2] % block == 0 && x[3] % block == 0,
                "shape ", ToString(x), " does not suit blocks of ", block);
  const int64_t rows = x[2] / block;
  const int64_t columns = x[3] / block;
  const NodeOr blocks =
      node.Transpose(node.Reshape(node.ToNhwc(node.input(0)),
                                  {x[0], rows, block, columns, block, x[1]}),
                     node.Text("mode") == "CRD" ? Ints{0, 1, 3, 5, 2, 4}
                                                : Ints{0, 1, 3, 2, 4, 5});
  return node.FromNhwc(
      node.Reshape(blocks, {x[0], rows, columns, x[1] * block * block}));
}

}  // namespace

void AddShapeConverters(Converters& converters) {
  converters.insert({
      {"CenterCropPad", {2, CenterCropPad}},
      {"Concat", {1, Concat}},
      {"Constant", {0, Constant, /*takes_any_attribute=*/true}},
      {"ConstantOfShape", {1, ConstantOfShape}},
      {"DepthToSpace", {1, DepthToSpace}},
      {"Expand", {2, Expand}},
      {"Flatten", {1, Flatten}},
      {"Identity", {1, [](SourceNode& node) { return node.input(0); }}},
      {"Pad", {1, Pad}},
      {"Range", {3, Range}},
      {"Reshape", {2, Reshape}},
      {"Shape", {1, ShapeOf}},
      {"Size", {1, Size}},
      {"Slice", {1, Slice}},
      {"SpaceToDepth", {1, SpaceToDepth}},
      {"Split", {1, Split}},
      {"Squeeze", {1, Squeeze}},
      {"Tile", {2, Tile}},
      {"Transpose", {1, Transpose}},
      {"Unsqueeze", {1, Unsqueeze}},
  });
}

}  // namespace qmill::onnx_import
