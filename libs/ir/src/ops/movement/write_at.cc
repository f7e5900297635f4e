// Writing into a buffer that fills along one axis, as a decoder's cache does.

#include <numeric>

#include "ops/movement/movement.h"
#include "ops/pieces.h"
#include "qmill/ir/states.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferPositions(const Node& node) {
  const int64_t count = node.Int("count");
  QMILL_REQUIRE(
      node.operand(0).tensor() == TensorType({ScalarType::kInt32, {1}}),
      "the first position must be int32[1]");
  QMILL_REQUIRE(count > 0 && count <= node.Int("capacity") &&
                    node.Int("capacity") <= kMaxConstantGrowth,
                "'count' must be from 1 to 'capacity', and that at most ",
                kMaxConstantGrowth);
  return TensorType{ScalarType::kInt32, {count}};
}

absl::Status EvaluatePositions(const Node& node, Inputs in, Outputs out) {
  const int32_t first = *in[0].data<int32_t>();
  QMILL_RETURN_IF_ERROR(CheckRoom(first, out[0].size(), node.Int("capacity")));
  std::iota(out[0].mutable_data<int32_t>(),
            out[0].mutable_data<int32_t>() + out[0].size(), first);
  return absl::OkStatus();
}

NodeOr DecomposePositions(const Node& node, GraphBuilder& builder) {
  Ints offsets(node.Int("count"));
  std::iota(offsets.begin(), offsets.end(), 0);
  return builder.Op("add", {&node.operand(0), builder.Constant(Tensor::FromInts(
                                                  node.tensor(), offsets))});
}

absl::StatusOr<Type> InferWrite(const Node& node) {
  const int64_t axis = node.Int("axis");
  TensorType rows = node.operand(0).tensor();
  const TensorType& positions = node.operand(2).tensor();
  QMILL_RETURN_IF_ERROR(CheckAxis(axis, rows));
  QMILL_REQUIRE(positions.scalar == ScalarType::kInt32 && positions.rank() == 1,
                "the positions must be a list of int32");
  rows.shape[axis] = positions.elements();
  QMILL_REQUIRE(
      node.operand(1).tensor() == rows && !rows.quantization.per_channel(),
      "the rows must be ", ToString(rows), ", not ",
      ToString(node.operand(1).tensor()));
  return node.operand(0).type();
}

absl::Status EvaluateWrite(const Node& node, Inputs in, Outputs out) {
  const auto [outer, size, inner] = SplitAt(in[0].shape(), node.Int("axis"));
  const int64_t count = in[2].size();
  out[0].Assign(in[0]);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t position = in[2].data<int32_t>()[i];
    QMILL_REQUIRE(position >= 0 && position < size, "position ", position,
                  " is outside an axis of ", size);
    StridedCopy(std::array{outer, inner}, SizeOf(in[0].scalar()), in[1].data(),
                {i * inner, {count * inner, 1}}, out[0].mutable_data(),
                {position * inner, {size * inner, 1}});
  }
  return absl::OkStatus();
}

NodeOr DecomposeWrite(const Node& node, GraphBuilder& builder) {
  const Pieces p(builder);
  const Shape& rows = node.operand(1).shape();
  Shape along(rows.size(), 1);
  along[node.Int("axis")] = rows[node.Int("axis")];
  const NodeOr indices =
      p("broadcast", {p.Reshape(&node.operand(2), along)}, {{"shape", rows}});
  return p("scatter_elements", {&node.operand(0), indices, &node.operand(1)},
           node.spec().attributes);
}

}  // namespace

void AddWriteAt(Registrar& registrar) {
  registrar.AddOp("positions")
      .Summary(
          "So many whole numbers from the first on; an error past the capacity")
      .Input("first")
      .RequiredAttr("count", 0)
      .RequiredAttr("capacity", 0)
      .Traits(kPure)
      .Infer(InferPositions)
      .Attach(Evaluate{EvaluatePositions})
      .Attach(Decompose{DecomposePositions});
  registrar.AddOp("write_at")
      .Summary("x with rows at those positions of an axis")
      .Input("x")
      .Input("rows")
      .Input("positions")
      .RequiredAttr("axis", 0)
      .Traits(kPure)
      .Infer(InferWrite)
      .Attach(Evaluate{EvaluateWrite})
      .Attach(Decompose{DecomposeWrite});
}

}  // namespace qmill
