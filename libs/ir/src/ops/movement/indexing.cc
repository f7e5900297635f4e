// Gathers and scatters whose indices address elements, or blocks of them.

#include <algorithm>
#include <cstring>
#include <numeric>

#include "ops/pieces.h"

namespace qmill {
namespace {

// Blocks of `length` elements in x, by their first element.
struct Blocks {
  Ints starts;
  int64_t length = 1;
};

// One way of reading indices: the shape of what they address, and where it is.
struct Addressing {
  absl::StatusOr<Shape> (*shape)(const Node&);
  absl::StatusOr<Blocks> (*locate)(const Node&, Ints indices);
};

absl::StatusOr<int64_t> FromStart(int64_t index, int64_t size) {
  QMILL_REQUIRE(index >= -size && index < size, "index ", index,
                " is outside an axis of ", size);
  return index < 0 ? index + size : index;
}

absl::StatusOr<Shape> ElementsShape(const Node& node) {
  const Shape& x = node.operand(0).shape();
  const Shape& indices = node.operand(1).shape();
  QMILL_RETURN_IF_ERROR(CheckAxis(node.Int("axis"), node.operand(0).tensor()));
  bool fits = indices.size() == x.size();
  for (int64_t i = 0; fits && i < std::ssize(x); ++i) {
    fits = i == node.Int("axis") || indices[i] <= x[i];
  }
  QMILL_REQUIRE(fits, "indices of shape ", ToString(indices),
                " do not suit data of shape ", ToString(x));
  return indices;
}

absl::StatusOr<Blocks> LocateElements(const Node& node, Ints indices) {
  const Shape& x = node.operand(0).shape();
  const Shape& shape = node.operand(1).shape();
  const int64_t axis = node.Int("axis");
  for (int64_t& index : indices) {
    QMILL_ASSIGN_OR_RETURN(index, FromStart(index, x[axis]));
  }
  Strides strides = DenseStrides(x);
  const int64_t step = std::exchange(strides[axis], 0);
  ForEachOffset(shape, DenseStrides(shape), strides,
                [&](int64_t i, int64_t start) {
                  indices[i] = start + indices[i] * step;
                });
  return Blocks{std::move(indices)};
}

absl::StatusOr<Shape> TuplesShape(const Node& node) {
  const Shape& x = node.operand(0).shape();
  Shape shape = node.operand(1).shape();
  const int64_t batch = node.Int("batch_axes");
  QMILL_REQUIRE(batch >= 0 && batch < std::ssize(shape) && shape.back() > 0 &&
                    batch + shape.back() <= std::ssize(x) &&
                    std::equal(x.begin(), x.begin() + batch, shape.begin()),
                "indices of shape ", ToString(shape),
                " do not suit data of shape ", ToString(x));
  const int64_t addressed = batch + shape.back();
  shape.pop_back();
  shape.insert(shape.end(), x.begin() + addressed, x.end());
  return shape;
}

absl::StatusOr<Blocks> LocateTuples(const Node& node, Ints indices) {
  const auto x = absl::MakeSpan(node.operand(0).shape());
  const int64_t batch = node.Int("batch_axes");
  const int64_t depth = node.operand(1).shape().back();
  const int64_t count = std::ssize(indices) / depth;
  const int64_t batches = Product(x.first(batch));
  Blocks blocks{Ints(count), Product(x.subspan(batch + depth))};
  for (int64_t i = 0; i < count; ++i) {
    int64_t block = i / (count / batches);
    for (int64_t d = 0; d < depth; ++d) {
      int64_t& index = indices[i * depth + d];
      QMILL_ASSIGN_OR_RETURN(index, FromStart(index, x[batch + d]));
      block = block * x[batch + d] + index;
    }
    blocks.starts[i] = block * blocks.length;
  }
  return blocks;
}

absl::StatusOr<Type> InferGather(Addressing addressing, const Node& node) {
  TensorType type = node.operand(0).tensor();
  QMILL_REQUIRE(!type.quantization.per_channel(),
                "cannot move data that has a scale for each channel");
  QMILL_RETURN_IF_ERROR(CheckIndices(node.operand(1).tensor()));
  QMILL_ASSIGN_OR_RETURN(type.shape, addressing.shape(node));
  return type;
}

absl::Status EvaluateGather(Addressing addressing, const Node& node, Inputs in,
                            Outputs out) {
  QMILL_ASSIGN_OR_RETURN(const Blocks blocks,
                         addressing.locate(node, in[1].ToInts()));
  const int64_t size = SizeOf(in[0].scalar());
  std::byte* target = out[0].mutable_data();
  for (const int64_t start : blocks.starts) {
    std::memcpy(target, in[0].data() + start * size, blocks.length * size);
    target += blocks.length * size;
  }
  return absl::OkStatus();
}

// Null if there is no reduction of that name.
template <typename T>
auto ReductionNamed(const std::string& name) -> T (*)(T, T) {
  if (name == "none") return [](T, T update) { return update; };
  if (name == "add") return [](T a, T b) -> T { return Plus()(a, b); };
  if (name == "mul") return [](T a, T b) -> T { return Times()(a, b); };
  if (name == "max") return [](T a, T b) { return Larger()(a, b); };
  if (name == "min") return [](T a, T b) { return Smaller()(a, b); };
  return nullptr;
}

absl::StatusOr<Type> InferScatter(Addressing addressing, const Node& node) {
  QMILL_ASSIGN_OR_RETURN(const Type addressed, InferGather(addressing, node));
  QMILL_REQUIRE(node.operand(2).type() == addressed, "expected updates of ",
                ToString(addressed), ", not ",
                ToString(node.operand(2).type()));
  const std::string& reduction = node.String("reduction");
  QMILL_REQUIRE(ReductionNamed<float>(reduction) != nullptr,
                "the reduction must be none, add, mul, max or min");
  QMILL_REQUIRE(
      reduction == "none" || node.operand(0).tensor().quantization.empty(),
      "quantized data takes no reduction");
  return SameTypeAsInput(node);
}

absl::Status EvaluateScatter(Addressing addressing, const Node& node, Inputs in,
                             Outputs out) {
  QMILL_ASSIGN_OR_RETURN(const Blocks blocks,
                         addressing.locate(node, in[1].ToInts()));
  VisitNumbers(in[0], [&]<typename T>(std::vector<T> values) {
    const auto reduce = ReductionNamed<T>(node.String("reduction"));
    const std::vector<T> updates = Load<T>(in[2]);
    const T* update = updates.data();
    for (const int64_t start : blocks.starts) {
      for (int64_t i = start; i < start + blocks.length; ++i) {
        values[i] = reduce(values[i], *update++);
      }
    }
    Store(values, out[0]);
  });
  return absl::OkStatus();
}

NodeOr IntList(const Ints& values, Shape shape, GraphBuilder& builder) {
  return builder.Constant(
      Tensor::FromInts({ScalarType::kInt32, std::move(shape)}, values));
}

// A `gather` of rows of x. A row's number is linear in the indices, so locating
// zeros gives its constant part.
NodeOr DecomposeGather(Addressing addressing, const Node& node,
                       GraphBuilder& builder) {
  const Node& x = node.operand(0);
  const Node& indices = node.operand(1);
  if (node.tensor().elements() == 0 || x.tensor().elements() > INT32_MAX ||
      indices.tensor().elements() > kMaxConstantGrowth)
    return nullptr;
  const Tensor* fixed = indices.constant();
  absl::StatusOr<Blocks> blocks = addressing.locate(
      node, fixed ? fixed->ToInts() : Ints(indices.tensor().elements()));
  if (!blocks.ok()) return nullptr;
  for (int64_t& start : blocks->starts) start /= blocks->length;
  const Pieces p(builder);
  const int64_t count = std::ssize(blocks->starts);
  NodeOr rows = IntList(blocks->starts, {count}, builder);
  const int64_t depth = fixed ? 0 : indices.tensor().elements() / count;
  const NodeOr columns =
      p.Reshape(p("cast", {&indices}, {{"to", "int32"}}),
                {count, indices.tensor().elements() / count});
  for (int64_t d = 0; d < depth; ++d) {
    const int64_t axis = node.Int("axis") + node.Int("batch_axes") + d;
    const NodeOr index = p.Reshape(p.Slice(columns, 1, d, 1), {count});
    const NodeOr is_negative =
        p("cast", {p("less", {index, IntList({0}, {}, builder)})},
          {{"to", "int32"}});
    const NodeOr from_start =
        p("add", {index, p("mul", {is_negative,
                                   IntList({x.shape()[axis]}, {}, builder)})});
    const int64_t step = DenseStrides(x.shape())[axis] / blocks->length;
    rows =
        p("add", {rows, p("mul", {from_start, IntList({step}, {}, builder)})});
  }
  const NodeOr table =
      p.Reshape(&x, {x.tensor().elements() / blocks->length, blocks->length});
  return builder.Op("reshape", {p("gather", {table, rows}, {{"axis", 0}})},
                    {{"shape", node.shape()}}, node.spec().quantization);
}

// With constant indices, each element comes from a known place of x or of the
// updates.
NodeOr DecomposeScatter(Addressing addressing, const Node& node,
                        GraphBuilder& builder) {
  const Tensor* indices = node.operand(1).constant();
  const int64_t kept = node.tensor().elements();
  if (indices == nullptr || node.String("reduction") != "none" || kept == 0 ||
      kept > kMaxConstantGrowth || node.operand(2).tensor().elements() == 0)
    return nullptr;
  const absl::StatusOr<Blocks> blocks =
      addressing.locate(node, indices->ToInts());
  if (!blocks.ok()) return nullptr;
  const int64_t length = blocks->length;
  Ints rows(kept / length);
  std::iota(rows.begin(), rows.end(), 0);
  int64_t next = std::ssize(rows);
  for (const int64_t start : blocks->starts) rows[start / length] = next++;
  const Pieces p(builder);
  const NodeOr both =
      p("concat",
        {p.Reshape(&node.operand(0), {kept / length, length}),
         p.Reshape(&node.operand(2), {std::ssize(blocks->starts), length})},
        {{"axis", 0}});
  return builder.Op(
      "reshape",
      {p("gather", {both, IntList(rows, {kept / length}, builder)},
         {{"axis", 0}})},
      {{"shape", node.shape()}}, node.spec().quantization);
}

OpDef& AddGather(Registrar& registrar, const char* name,
                 Addressing addressing) {
  return registrar.AddOp(name)
      .Input("x")
      .Input("indices")
      .Traits(kPure | kMovesData)
      .Infer(std::bind_front(InferGather, addressing))
      .Attach(Evaluate{std::bind_front(EvaluateGather, addressing)})
      .Attach(Decompose{std::bind_front(DecomposeGather, addressing)})
      .Attach(QuantRule::KeepParameters());
}

OpDef& AddScatter(Registrar& registrar, const char* name,
                  Addressing addressing) {
  return registrar.AddOp(name)
      .Input("x")
      .Input("indices")
      .Input("updates")
      .Attr("reduction", "none")
      .Traits(kPure)
      .Infer(std::bind_front(InferScatter, addressing))
      .Attach(Evaluate{std::bind_front(EvaluateScatter, addressing)})
      .Attach(Decompose{std::bind_front(DecomposeScatter, addressing)});
}

}  // namespace

void AddIndexingOps(Registrar& registrar) {
  constexpr Addressing kElements{ElementsShape, LocateElements};
  constexpr Addressing kTuples{TuplesShape, LocateTuples};
  AddGather(registrar, "gather_elements", kElements)
      .Summary("For each index, the element at its own place but along an axis")
      .RequiredAttr("axis", 0);
  AddGather(registrar, "gather_nd", kTuples)
      .Summary("The blocks of x whose coordinates are the rows of indices")
      .Attr("batch_axes", 0);
  AddScatter(registrar, "scatter_elements", kElements)
      .Summary("x with updates where gather_elements would read")
      .RequiredAttr("axis", 0);
  AddScatter(registrar, "scatter_nd", kTuples)
      .Summary("x with updates where gather_nd would read");
}

}  // namespace qmill
