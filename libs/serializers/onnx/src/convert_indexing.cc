// Operators that pick or place elements by their indices.

#include "source_model.h"
#include "source_node.h"

namespace qmill::onnx_import {
namespace {

NodeOr GatherAlong(const char* op, SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const int64_t axis, node.Axis(0));
  return node.Op(op, {node.input(0), node.input(1)}, {{"axis", axis}});
}

NodeOr GatherNd(SourceNode& node) {
  return node.Op("gather_nd", {node.input(0), node.input(1)},
                 {{"batch_axes", node.Int("batch_dims")}});
}

// Writes the newest rows of a cache.
NodeOr TensorScatter(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const int64_t axis, node.Axis(-2));
  const std::string mode = node.Text("mode", "linear");
  QMILL_REQUIRE(mode == "linear" || mode == "circular", "mode '", mode,
                "' is not supported");
  QMILL_REQUIRE(node.rank(1) == node.rank(),
                "the update must have the axes of the cache");
  NodeOr places = node.Iota(node.shape(1)[axis], axis, node.rank());
  if (node.input(2) != nullptr) {
    Shape by_sample(node.rank(), 1);
    by_sample[0] = node.shape()[0];
    places = node.Op("add", {places, node.Reshape(node.input(2), by_sample)});
  }
  if (mode == "circular")
    places = node.Op("mod", {places, node.IntList({node.shape()[axis]})});
  places = node.Op("broadcast", {places}, {{"shape", node.shape(1)}});
  return node.Op("scatter_elements", {node.input(0), places, node.input(1)},
                 {{"axis", axis}});
}

NodeOr ScatterElements(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const int64_t axis, node.Axis(0));
  return node.Op(
      "scatter_elements", {node.input(0), node.input(1), node.input(2)},
      {{"axis", axis}, {"reduction", node.Text("reduction", "none")}});
}

NodeOr ScatterNd(SourceNode& node) {
  return node.Op("scatter_nd", {node.input(0), node.input(1), node.input(2)},
                 {{"reduction", node.Text("reduction", "none")}});
}

NodeOr OneHot(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const int64_t depth, node.IntInput(1));
  QMILL_ASSIGN_OR_RETURN(const int64_t axis,
                         NormalizeAxis(node.Int("axis", -1), node.rank() + 1));
  Shape shape = node.shape();
  shape.insert(shape.begin() + axis, 1);
  const NodeOr indices =
      node.Reshape(node.Cast(node.input(0), ScalarType::kInt64), shape);
  const NodeOr classes = node.Iota(depth, axis, node.rank() + 1);
  NodeOr hot = node.Op("equal", {indices, classes});
  if (node.opset() >= 11) {
    const NodeOr from_end = node.Op("sub", {classes, node.IntList({depth})});
    hot = node.Op("bitwise_or", {hot, node.Op("equal", {indices, from_end})});
  }
  const NodeOr values = node.Reshape(node.input(2), {2});
  return node.Op(
      "where", {hot, node.Slice(values, 0, 1, 1), node.Slice(values, 0, 0, 1)});
}

// Column less row, for each element of the last two axes of input 0.
NodeOr Diagonals(SourceNode& node) {
  QMILL_REQUIRE(node.rank() >= 2, "expected a matrix");
  return node.Op("sub", {node.Iota(node.shape()[node.rank() - 1], 1, 2),
                         node.Iota(node.shape()[node.rank() - 2], 0, 2)});
}

NodeOr Trilu(SourceNode& node) {
  const NodeOr diagonals = Diagonals(node);
  const NodeOr k = node.input(1) != nullptr ? node.Reshape(node.input(1), {})
                                            : node.IntList({0});
  const NodeOr kept = node.Int("upper", 1) != 0
                          ? node.Op("less_equal", {k, diagonals})
                          : node.Op("less_equal", {diagonals, k});
  return node.Op("where",
                 {kept, node.input(0), node.ScalarLike(node.input(0), 0)});
}

NodeOr EyeLike(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const ScalarType type,
                         node.Has("dtype") ? ScalarTypeOf(node.Int("dtype"))
                                           : node.input(0)->scalar());
  return node.Cast(
      node.Op("equal", {Diagonals(node), node.IntList({node.Int("k")})}), type);
}

NodeOr ReverseSequence(SourceNode& node) {
  const int64_t time = node.Int("time_axis", 0);
  QMILL_REQUIRE(node.rank() >= 2 && (time == 0 || time == 1) &&
                    node.Int("batch_axis", 1) == 1 - time,
                "time and batch must be the first two axes");
  Shape by_batch(node.rank(), 1);
  by_batch[1 - time] = node.shape()[1 - time];
  const NodeOr last = node.Op(
      "sub", {node.Reshape(node.input(1), by_batch), node.IntList({1})});
  const NodeOr steps = node.Iota(node.shape()[time], time, node.rank());
  const NodeOr indices =
      node.Op("where", {node.Op("less_equal", {steps, last}),
                        node.Op("sub", {last, steps}), steps});
  return node.Op("gather_elements",
                 {node.input(0),
                  node.Op("broadcast", {indices}, {{"shape", node.shape()}})},
                 {{"axis", time}});
}

// The places of the elements other than 0. The shape of a result depends on
// them, so the input must be a constant.
absl::StatusOr<Ints> NonZeroPlaces(const SourceNode& node, size_t input) {
  QMILL_ASSIGN_OR_RETURN(const Tensor tensor, node.ConstantInput(input));
  const std::vector<float> values = tensor.ToFloats();
  Ints places;
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] != 0) places.push_back(i);
  }
  return places;
}

NodeOr NonZero(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const Ints places, NonZeroPlaces(node, 0));
  Ints coordinates;
  for (int64_t axis = 0; axis < node.rank(); ++axis) {
    const int64_t step =
        Product(absl::MakeSpan(node.shape()).subspan(axis + 1));
    for (const int64_t place : places) {
      coordinates.push_back(place / step % node.shape()[axis]);
    }
  }
  return node.Reshape(node.IntList(coordinates),
                      {node.rank(), std::ssize(places)});
}

NodeOr Compress(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const Ints places, NonZeroPlaces(node, 1));
  QMILL_ASSIGN_OR_RETURN(const int64_t axis, node.Axis(0));
  const NodeOr x = node.Has("axis")
                       ? node.input(0)
                       : node.Reshape(node.input(0), {Product(node.shape())});
  return node.Op("gather", {x, node.IntList(places)}, {{"axis", axis}});
}

}  // namespace

void AddIndexingConverters(Converters& converters) {
  converters.insert({
      {"Compress", {2, Compress}},
      {"EyeLike", {1, EyeLike}},
      {"Gather", {2, std::bind_front(GatherAlong, "gather")}},
      {"GatherElements", {2, std::bind_front(GatherAlong, "gather_elements")}},
      {"GatherND", {2, GatherNd}},
      {"NonZero", {1, NonZero}},
      {"OneHot", {3, OneHot}},
      {"ReverseSequence", {2, ReverseSequence}},
      {"Scatter", {3, ScatterElements}},
      {"ScatterElements", {3, ScatterElements}},
      {"ScatterND", {3, ScatterNd}},
      {"TensorScatter", {2, TensorScatter}},
      {"Trilu", {1, Trilu}},
  });
}

}  // namespace qmill::onnx_import
