// Operators that move data, or compute with shapes.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "integer_forms.h"
#include "qmill/ir/operators.h"

namespace qmill::tflite_import {
namespace {

// The most elements in a constant that a few bytes of the file may ask for.
constexpr int64_t kLongestList = 1 << 24;

NodeOr ListOf(SourceNode& node, const Ints& values) {
  return node.Constant(
      Tensor::FromInts({node.output().scalar, {std::ssize(values)}}, values));
}

NodeOr ShapeOf(SourceNode& node) { return ListOf(node, node.shape()); }

NodeOr Rank(SourceNode& node) {
  return node.Reshape(ListOf(node, {node.rank()}), {});
}

NodeOr BroadcastArgs(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const Shape a, node.List(0));
  QMILL_ASSIGN_OR_RETURN(const Shape b, node.List(1));
  QMILL_ASSIGN_OR_RETURN(const Shape joint, BroadcastShapes(a, b));
  return ListOf(node, joint);
}

NodeOr Sequence(SourceNode& node) {
  const TensorType& first = node.input(0)->tensor();
  Floats numbers;
  for (size_t i = 0; i < 3; ++i) {
    QMILL_ASSIGN_OR_RETURN(const Ints whole, node.List(i, 1));
    numbers.push_back(IsFloat(first.scalar)
                          ? double{node.input(i)->constant()->ToFloats()[0]}
                          : whole[0]);
  }
  const double step = numbers[2];
  double steps = (numbers[1] - numbers[0]) / step;
  if (IsFloat(first.scalar)) steps = static_cast<float>(steps);
  QMILL_REQUIRE(steps >= 0 && steps <= kLongestList, "the range from ",
                numbers[0], " to ", numbers[1], " cannot have step ", step);
  const auto count = static_cast<int64_t>(std::ceil(steps));
  if (IsFloat(first.scalar)) {
    std::vector<float> values(count, numbers[0]);
    for (int64_t i = 1; i < count; ++i) values[i] = values[i - 1] + step;
    return node.Constant(Tensor::FromFloats({.shape = {count}}, values));
  }
  Ints values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = numbers[0] + i * step;
  return ListOf(node, values);
}

NodeOr Broadcast(size_t value, size_t sizes, SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const Shape shape, node.List(sizes));
  return node.Op("broadcast", {node.input(value)}, {{"shape", shape}});
}

NodeOr ZerosLike(SourceNode& node) {
  const Tensor zero = Tensor::FromReal(node.output(), {0.0F});
  return node.Op("broadcast", {node.Constant(zero)}, {{"shape", node.shape()}});
}

NodeOr Reshape(SourceNode& node) {
  Shape shape = ToInts(node.options<schema::Reshape>().shape());
  if (node.input(1) != nullptr && node.rank(1) == 1) {
    QMILL_ASSIGN_OR_RETURN(shape, node.List(1));
  } else if (shape == Shape{0}) {
    shape.clear();  // How old files ask for a scalar.
  }
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    QMILL_RETURN_IF_ERROR(TensorType{ScalarType::kInt8, shape}.Validate());
    *open = Product(node.shape()) / std::max<int64_t>(Product(shape), 1);
  }
  return node.Reshape(node.input(0), std::move(shape));
}

NodeOr Squeeze(SourceNode& node) {
  Ints axes = ToInts(node.options<schema::Squeeze>().axes());
  for (int64_t& axis : axes) {
    QMILL_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, node.rank()));
  }
  Shape shape;
  for (int64_t axis = 0; axis < node.rank(); ++axis) {
    const bool drops = axes.empty() ? node.shape()[axis] == 1
                                    : std::ranges::count(axes, axis) > 0;
    if (!drops) shape.push_back(node.shape()[axis]);
  }
  return node.Reshape(node.input(0), std::move(shape));
}

Shape WithAxis(Shape shape, int64_t axis) {
  shape.insert(shape.begin() + axis, 1);
  return shape;
}

NodeOr ExpandDims(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const int64_t axis, node.Axis(1, node.rank() + 1));
  return node.Reshape(node.input(0), WithAxis(node.shape(), axis));
}

NodeOr Transpose(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(Ints permutation, node.List(1));
  for (int64_t& axis : permutation) {
    QMILL_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, node.rank()));
  }
  return node.Transpose(node.input(0), std::move(permutation));
}

// An input in the scale of the output, converted in float as TFLite does for a
// concatenation.
NodeOr InOutputScale(SourceNode& node, size_t i) {
  QMILL_REQUIRE(node.input(i) != nullptr, "input ", i, " is missing");
  const Quantization& from = node.quantization(i);
  const Quantization& to = node.output().quantization;
  if (from == to || from.empty() || to.empty()) return node.input(i);
  if (BitsOf(node.input(i)->scalar()) != 8) return node.AsOutput(node.Real(i));
  const float ratio =
      static_cast<float>(from.scale()) * (1 / static_cast<float>(to.scale()));
  return Tabulated(node, i, [&](int64_t stored) {
    return QuantizeValue(stored * ratio - from.zero_point() * ratio, 1,
                         to.zero_point(), IntegerRangeOf(node.output().scalar),
                         Ties::kAwayFromZero);
  });
}

NodeOr Join(SourceNode& node, int64_t listed_axis, bool adds_axis) {
  QMILL_ASSIGN_OR_RETURN(
      const int64_t axis,
      NormalizeAxis(listed_axis, node.rank() + (adds_axis ? 1 : 0)));
  NodeSpec spec{.op = "concat", .attributes = {{"axis", axis}}};
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    QMILL_ASSIGN_OR_RETURN(const Node* part, InOutputScale(node, i));
    if (adds_axis) {
      QMILL_REQUIRE(node.shape(i) == node.shape(), "the shapes differ");
      QMILL_ASSIGN_OR_RETURN(part,
                             node.Reshape(part, WithAxis(node.shape(), axis)));
    }
    spec.operands.push_back(part);
  }
  return node.Add(std::move(spec));
}

NodeOr Concatenation(SourceNode& node) {
  const auto& options = node.options<schema::Concatenation>();
  return Activated(node, Join(node, options.axis(), false),
                   options.activation());
}

NodeOr Pack(SourceNode& node) {
  return Join(node, node.options<schema::Pack>().axis(), true);
}

NodeOr Pieces(SourceNode& node, const Node* x, int64_t axis, const Ints& sizes,
              bool drops_axis = false) {
  std::vector<const Node*> pieces;
  int64_t begin = 0;
  for (const int64_t size : sizes) {
    QMILL_ASSIGN_OR_RETURN(const Node* piece, node.Slice(x, axis, begin, size));
    Shape shape = piece->shape();
    if (drops_axis) shape.erase(shape.begin() + axis);
    QMILL_ASSIGN_OR_RETURN(pieces.emplace_back(), node.Reshape(piece, shape));
    begin += size;
  }
  QMILL_REQUIRE(begin == x->shape()[axis], "pieces ", ToString(sizes),
                " do not make up an axis of ", x->shape()[axis]);
  return node.builder().Tuple(std::move(pieces));
}

NodeOr Split(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const int64_t axis, node.Axis(0, node.rank(1)));
  const int64_t count = node.output_count();
  return Pieces(node, node.input(1), axis,
                Ints(count, node.shape(1)[axis] / count));
}

NodeOr SplitBySizes(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(Ints sizes, node.List(1, node.output_count()));
  QMILL_ASSIGN_OR_RETURN(const int64_t axis, node.Axis(2, node.rank()));
  int64_t rest = node.shape()[axis];
  for (const int64_t size : sizes) rest -= std::max<int64_t>(size, 0);
  std::ranges::replace(sizes, -1, rest);
  return Pieces(node, node.input(0), axis, sizes);
}

NodeOr Unpack(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(
      const int64_t axis,
      NormalizeAxis(node.options<schema::Unpack>().axis(), node.rank()));
  return Pieces(node, node.input(0), axis, Ints(node.output_count(), 1), true);
}

NodeOr Slice(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const Ints begin, node.List(1, node.rank()));
  QMILL_ASSIGN_OR_RETURN(Shape shape, node.List(2, node.rank()));
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == -1) shape[i] = node.shape()[i] - begin[i];
  }
  return node.Op(
      "slice", {node.input(0)},
      {{"begin", begin}, {"steps", Ints(shape.size(), 1)}, {"shape", shape}});
}

// NumPy's indexing, with a mask for each of its special forms.
NodeOr StridedSlice(SourceNode& node) {
  const auto& options = node.options<schema::StridedSlice>();
  QMILL_ASSIGN_OR_RETURN(const Ints begins, node.List(1));
  const int64_t entries = std::ssize(begins);
  QMILL_ASSIGN_OR_RETURN(const Ints ends, node.List(2, entries));
  QMILL_ASSIGN_OR_RETURN(const Ints strides, node.List(3, entries));
  const auto has = [](int32_t mask, int64_t i) {
    return i < 32 && (mask >> i & 1) != 0;
  };
  const Shape& x = node.shape();
  Ints begin(x.size());
  Ints steps(x.size(), 1);
  Shape sizes = x;
  Shape result;
  int64_t axis = 0;
  for (int64_t i = 0; i < entries; ++i) {
    if (has(options.ellipsis_mask(), i)) {
      int64_t later = 0;
      for (int64_t j = i + 1; j < entries; ++j) {
        later += has(options.new_axis_mask(), j) ? 0 : 1;
      }
      while (axis < node.rank() - later) result.push_back(x[axis++]);
      continue;
    }
    if (has(options.new_axis_mask(), i)) {
      result.push_back(1);
      continue;
    }
    const int64_t step = strides[i];
    QMILL_REQUIRE(axis < node.rank() && step != 0, "entry ", i,
                  " has no axis, or a stride of 0");
    const IntegerRange reach =
        step > 0 ? IntegerRange{0, x[axis]} : IntegerRange{-1, x[axis] - 1};
    const auto place = [&](int64_t index) {
      return reach.Clamp(index < 0 ? index + x[axis] : index);
    };
    const int64_t first = has(options.begin_mask(), i)
                              ? (step > 0 ? reach.min : reach.max)
                              : place(begins[i]);
    const int64_t end =
        has(options.end_mask(), i)
            ? (step > 0 ? reach.max : reach.min)
            : place(ends[i] + (options.end_is_offset() ? first : 0));
    const bool shrinks = has(options.shrink_axis_mask(), i);
    const int64_t count = (end - first + step + (step > 0 ? -1 : 1)) / step;
    begin[axis] = first;
    sizes[axis] = shrinks ? 1 : std::max<int64_t>(count, 0);
    if (sizes[axis] > 1) steps[axis] = step;
    if (!shrinks) result.push_back(sizes[axis]);
    ++axis;
  }
  result.insert(result.end(), x.begin() + axis, x.end());
  return node.Reshape(
      node.Op("slice", {node.input(0)},
              {{"begin", begin}, {"steps", steps}, {"shape", sizes}}),
      std::move(result));
}

NodeOr Reverse(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const Ints axes, node.List(1));
  NodeOr x = node.input(0);
  for (int64_t axis : axes) {
    QMILL_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, node.rank()));
    x = node.Slice(x, axis, node.shape()[axis] - 1, node.shape()[axis], -1);
  }
  return x;
}

struct Margins {
  Ints before;
  Ints after;
};

// Input `i` has a pair for each of `count` axes of input 0, from `first` on.
absl::StatusOr<Margins> ReadMargins(const SourceNode& node, size_t i,
                                    int64_t first, int64_t count) {
  QMILL_ASSIGN_OR_RETURN(const Ints pairs, node.List(i, 2 * count));
  Margins margins{Ints(node.rank()), Ints(node.rank())};
  for (int64_t axis = 0; axis < count; ++axis) {
    margins.before[first + axis] = pairs[2 * axis];
    margins.after[first + axis] = pairs[2 * axis + 1];
  }
  return margins;
}

NodeOr Pad(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const Margins pads,
                         ReadMargins(node, 1, 0, node.rank()));
  const Node* fill = node.input(2);
  if (fill == nullptr) return node.Pad(node.input(0), pads.before, pads.after);
  QMILL_RETURN_IF_ERROR(node.List(2, 1).status());
  return node.Op("pad", {node.input(0)},
                 {{"before", pads.before},
                  {"after", pads.after},
                  {"fill", fill->constant()->View({fill->scalar()})}});
}

NodeOr MirrorPad(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const Margins pads,
                         ReadMargins(node, 1, 0, node.rank()));
  const int64_t skipped =
      node.options<schema::MirrorPad>().mode() == schema::Mirror::REFLECT;
  NodeOr x = node.input(0);
  for (int64_t axis = 0; axis < node.rank(); ++axis) {
    const int64_t size = node.shape()[axis];
    const int64_t before = pads.before[axis];
    const int64_t after = pads.after[axis];
    if (before == 0 && after == 0) continue;
    QMILL_REQUIRE(std::max(before, after) <= size - skipped, "an axis of ",
                  size, " is too short for its pads");
    x = node.Op("concat",
                {node.Slice(x, axis, before - 1 + skipped, before, -1), x,
                 node.Slice(x, axis, size - 1 - skipped, after, -1)},
                {{"axis", axis}});
  }
  return x;
}

NodeOr Tile(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const Ints repeats, node.List(1, node.rank()));
  const Node* x = node.input(0);
  for (int64_t axis = 0; axis < node.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    Shape shape = x->shape();
    const int64_t outer = Product(absl::MakeSpan(shape).first(axis));
    const int64_t inner = Product(absl::MakeSpan(shape).subspan(axis));
    shape[axis] *= repeats[axis];
    const NodeOr repeated =
        node.Op("broadcast", {node.Reshape(x, {outer, 1, inner})},
                {{"shape", Shape{outer, repeats[axis], inner}}});
    QMILL_ASSIGN_OR_RETURN(x, node.Reshape(repeated, std::move(shape)));
  }
  return x;
}

// A hybrid model looks floats up in a quantized table.
NodeOr LookUp(SourceNode& node, size_t table, size_t indices, int64_t axis) {
  const NodeOr values =
      IsFloat(node.output().scalar) ? node.Real(table) : node.input(table);
  return node.Op("gather", {values, node.input(indices)}, {{"axis", axis}});
}

NodeOr Gather(SourceNode& node) {
  const auto& options = node.options<schema::Gather>();
  QMILL_REQUIRE(options.batch_axes() == 0, "batch_dims is not supported");
  QMILL_ASSIGN_OR_RETURN(const int64_t axis,
                         NormalizeAxis(options.axis(), node.rank()));
  return LookUp(node, 0, 1, axis);
}

NodeOr EmbeddingLookup(SourceNode& node) { return LookUp(node, 1, 0, 0); }

NodeOr GatherNd(SourceNode& node) {
  return node.Op("gather_nd", {node.input(0), node.input(1)});
}

NodeOr OneHot(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const Ints depth, node.List(1, 1));
  QMILL_REQUIRE(depth[0] >= 0 && depth[0] <= kLongestList, "depth ", depth[0],
                " is out of range");
  QMILL_ASSIGN_OR_RETURN(
      const int64_t axis,
      NormalizeAxis(node.options<schema::OneHot>().axis(), node.rank() + 1));
  Ints classes(depth[0]);
  std::iota(classes.begin(), classes.end(), 0);
  TensorType type{node.input(0)->scalar(), Shape(node.rank() + 1, 1)};
  type.shape[axis] = depth[0];
  const NodeOr is_hot = node.Op(
      "equal", {node.Reshape(node.input(0), WithAxis(node.shape(), axis)),
                node.Constant(Tensor::FromInts(type, classes))});
  return node.Op("where", {is_hot, node.input(2), node.input(3)});
}

absl::Status CheckBlock(const SourceNode& node, const Ints& block) {
  QMILL_REQUIRE(node.rank() == 4 && std::ranges::min(block) > 0 &&
                    std::ranges::max(block) <= 1 << 12,
                "cannot take blocks of ", ToString(block), " from ",
                ToString(node.shape()));
  return absl::OkStatus();
}

NodeOr Shuffle(SourceNode& node, const NodeOr& x, Shape split, Ints permutation,
               Shape joined) {
  return node.Reshape(
      node.Transpose(node.Reshape(x, std::move(split)), std::move(permutation)),
      std::move(joined));
}

NodeOr DepthToSpace(SourceNode& node) {
  const int64_t b = node.options<schema::DepthToSpace>().block();
  QMILL_RETURN_IF_ERROR(CheckBlock(node, {b, b}));
  const Shape& x = node.shape();
  const int64_t depth = x[3] / (b * b);
  return Shuffle(node, node.input(0), {x[0], x[1], x[2], b, b, depth},
                 {0, 1, 3, 2, 4, 5}, {x[0], x[1] * b, x[2] * b, depth});
}

NodeOr SpaceToDepth(SourceNode& node) {
  const int64_t b = node.options<schema::SpaceToDepth>().block();
  QMILL_RETURN_IF_ERROR(CheckBlock(node, {b, b}));
  const Shape& x = node.shape();
  return Shuffle(node, node.input(0), {x[0], x[1] / b, b, x[2] / b, b, x[3]},
                 {0, 1, 3, 2, 4, 5}, {x[0], x[1] / b, x[2] / b, x[3] * b * b});
}

NodeOr SpaceToBatch(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const Ints b, node.List(1, 2));
  QMILL_RETURN_IF_ERROR(CheckBlock(node, b));
  QMILL_ASSIGN_OR_RETURN(const Margins pads, ReadMargins(node, 2, 1, 2));
  QMILL_ASSIGN_OR_RETURN(const Node* padded,
                         node.Pad(node.input(0), pads.before, pads.after));
  const Shape& x = padded->shape();
  const int64_t rows = x[1] / b[0];
  const int64_t columns = x[2] / b[1];
  return Shuffle(node, padded, {x[0], rows, b[0], columns, b[1], x[3]},
                 {2, 4, 0, 1, 3, 5}, {x[0] * b[0] * b[1], rows, columns, x[3]});
}

NodeOr BatchToSpace(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const Ints b, node.List(1, 2));
  QMILL_RETURN_IF_ERROR(CheckBlock(node, b));
  QMILL_ASSIGN_OR_RETURN(const Margins crops, ReadMargins(node, 2, 1, 2));
  const Shape& x = node.shape();
  const Shape whole = {x[0] / (b[0] * b[1]), x[1] * b[0], x[2] * b[1], x[3]};
  NodeOr result =
      Shuffle(node, node.input(0), {b[0], b[1], whole[0], x[1], x[2], x[3]},
              {2, 3, 0, 4, 1, 5}, whole);
  for (const int64_t axis : {1, 2}) {
    result = node.Slice(result, axis, crops.before[axis],
                        whole[axis] - crops.before[axis] - crops.after[axis]);
  }
  return result;
}

// A signal [batch, steps, channels] is an image of one column.
NodeOr OnSignalOrImage(NodeOr (*convert)(SourceNode&), SourceNode& node) {
  if (node.rank() != 3) return convert(node);
  QMILL_ASSIGN_OR_RETURN(Ints block, node.List(1, 1));
  QMILL_ASSIGN_OR_RETURN(Ints margins, node.List(2, 2));
  const auto list = [&](const Ints& values) {
    return node.Constant(
        Tensor::FromInts({ScalarType::kInt32, {std::ssize(values)}}, values));
  };
  std::vector<const Node*> inputs;
  const Shape& x = node.shape();
  for (const NodeOr& input :
       {node.Reshape(node.input(0), {x[0], x[1], 1, x[2]}), list({block[0], 1}),
        list({margins[0], margins[1], 0, 0})}) {
    QMILL_ASSIGN_OR_RETURN(inputs.emplace_back(), input);
  }
  SourceNode image = node.With(std::move(inputs));
  QMILL_ASSIGN_OR_RETURN(const Node* y, convert(image));
  return node.Reshape(y, {y->shape()[0], y->shape()[1], x[2]});
}

// Along each axis, the update is spread to where it would lie.
NodeOr DynamicUpdateSlice(SourceNode& node) {
  QMILL_REQUIRE(
      node.rank(1) == node.rank() && node.shape(2) == Shape{node.rank()},
      "expected an update of the same rank, and a start for each axis");
  const ScalarType type = node.input(2)->scalar();
  const auto number = [&](int64_t value) {
    return node.Constant(Tensor::FromInts({type}, {value}));
  };
  const auto within = [&](const NodeOr& x, int64_t last) {
    return node.Op("minimum",
                   {node.Op("maximum", {x, number(0)}), number(last)});
  };
  NodeOr update = node.Relabel(node.input(1), node.quantization());
  NodeOr inside = node.Constant(Tensor::FromInts({ScalarType::kBool}, {1}));
  for (int64_t axis = 0; axis < node.rank(); ++axis) {
    const int64_t size = node.shape()[axis];
    const int64_t part = node.shape(1)[axis];
    QMILL_REQUIRE(part > 0 && part <= size && size <= kLongestList,
                  "the update does not fit");
    if (part == size) continue;
    Ints places(size);
    std::iota(places.begin(), places.end(), 0);
    const NodeOr offsets = node.Op(
        "sub", {node.Constant(Tensor::FromInts({type, {size}}, places)),
                within(node.Slice(node.input(2), 0, axis, 1), size - part)});
    const NodeOr sources = within(offsets, part - 1);
    update = node.Op("gather", {update, sources}, {{"axis", axis}});
    Shape along(node.rank(), 1);
    along[axis] = size;
    inside = node.Op(
        "bitwise_and",
        {inside, node.Reshape(node.Op("equal", {offsets, sources}), along)});
  }
  return node.Op("where", {inside, update, node.input(0)});
}

}  // namespace

void AddShapeConverters(Converters& converters) {
  converters.insert({
      {"BATCH_TO_SPACE_ND",
       {3, std::bind_front(OnSignalOrImage, BatchToSpace)}},
      {"BROADCAST_ARGS", {2, BroadcastArgs}},
      {"BROADCAST_TO", {2, std::bind_front(Broadcast, 0, 1)}},
      {"CONCATENATION", {1, Concatenation}},
      {"DEPTH_TO_SPACE", {1, DepthToSpace}},
      {"DYNAMIC_UPDATE_SLICE", {3, DynamicUpdateSlice}},
      {"EMBEDDING_LOOKUP", {2, EmbeddingLookup}},
      {"EXPAND_DIMS", {2, ExpandDims}},
      {"FILL", {2, std::bind_front(Broadcast, 1, 0)}},
      {"GATHER", {2, Gather}},
      {"GATHER_ND", {2, GatherNd}},
      {"MIRROR_PAD", {2, MirrorPad}},
      {"ONE_HOT", {4, OneHot}},
      {"PACK", {1, Pack}},
      {"PAD", {2, Pad}},
      {"PADV2", {2, Pad}},
      {"RANGE", {3, Sequence}},
      {"RANK", {1, Rank}},
      {"RESHAPE", {1, Reshape}},
      {"REVERSE_V2", {2, Reverse}},
      {"SHAPE", {1, ShapeOf}},
      {"SLICE", {3, Slice}},
      {"SPACE_TO_BATCH_ND",
       {3, std::bind_front(OnSignalOrImage, SpaceToBatch)}},
      {"SPACE_TO_DEPTH", {1, SpaceToDepth}},
      {"SPLIT", {2, Split}},
      {"SPLIT_V", {3, SplitBySizes}},
      {"SQUEEZE", {1, Squeeze}},
      {"STRIDED_SLICE", {4, StridedSlice}},
      {"TILE", {2, Tile}},
      {"TRANSPOSE", {2, Transpose}},
      {"UNPACK", {1, Unpack}},
      {"ZEROS_LIKE", {1, ZerosLike}},
  });
}

}  // namespace qmill::tflite_import
