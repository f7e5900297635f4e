#include "ops/common.h"
#include "ops/layers/accumulator.h"

namespace qmill {
namespace {

Shape BatchOf(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

absl::StatusOr<Type> InferMatmul(const Node& node) {
  const TensorType& a = node.operand(0).tensor();
  const TensorType& b = node.operand(1).tensor();
  QMILL_REQUIRE(
      a.rank() >= 2 && b.rank() >= 2 && a.channels() == b.shape[b.rank() - 2],
      "cannot multiply ", ToString(a.shape), " by ", ToString(b.shape));
  QMILL_REQUIRE(
      a.scalar == b.scalar && (IsFloat(a.scalar) || IsNarrow(a.scalar)),
      "cannot multiply ", NameOf(a.scalar), " by ", NameOf(b.scalar));
  const Ints& zero_points = node.IntList("input_zero_points");
  QMILL_REQUIRE(zero_points.size() == 2, "expected two zero points");
  for (const int64_t zero_point : zero_points) {
    QMILL_RETURN_IF_ERROR(CheckZeroPoint(zero_point, a.scalar));
  }
  QMILL_ASSIGN_OR_RETURN(Shape shape,
                         BroadcastShapes(BatchOf(a.shape), BatchOf(b.shape)));
  shape.insert(shape.end(), {a.shape[a.rank() - 2], b.channels()});
  return InferOutputStage(node, {AccumulatorOf(a.scalar), std::move(shape)});
}

template <typename T>
std::vector<T> Matmul(const Node& node, const std::vector<T>& a,
                      const std::vector<T>& b) {
  const Shape batch = BatchOf(node.shape());
  const int64_t rows = node.shape()[batch.size()];
  const int64_t columns = node.tensor().channels();
  const int64_t depth = node.operand(0).tensor().channels();
  std::vector<T> result(node.tensor().elements());
  T* out = result.data();
  const auto multiply = [&](int64_t a_matrix, int64_t b_matrix) {
    for (int64_t row = 0; row < rows; ++row, out += columns) {
      for (int64_t k = 0; k < depth; ++k) {
        const T factor = a[(a_matrix * rows + row) * depth + k];
        const T* from = b.data() + (b_matrix * depth + k) * columns;
        for (int64_t c = 0; c < columns; ++c) out[c] += factor * from[c];
      }
    }
  };
  ForEachOffset(
      batch, BroadcastStrides(BatchOf(node.operand(0).shape()), batch),
      BroadcastStrides(BatchOf(node.operand(1).shape()), batch), multiply);
  return result;
}

absl::Status EvaluateMatmul(const Node& node, Inputs in, Outputs out) {
  const Ints& zero_points = node.IntList("input_zero_points");
  if (IsFloat(in[0].scalar())) {
    StoreClipped(node, Matmul(node, in[0].ToFloats(), in[1].ToFloats()),
                 out[0]);
  } else {
    StoreRequantized(node, AccumulatorOf(in[0].scalar()),
                     Matmul(node, Centered(in[0], zero_points[0]),
                            Centered(in[1], zero_points[1])),
                     out[0]);
  }
  return absl::OkStatus();
}

NodeOr MatmulToDense(const Node& node, Rewriter& rewriter) {
  if (!IsFloat32(node)) return nullptr;
  const Node& b = node.operand(1);
  if (b.constant() == nullptr || b.tensor().rank() != 2) return nullptr;
  Attributes attributes;
  if (node.Has("clip")) attributes["clip"] = node.FloatList("clip");
  return rewriter.Op(
      "dense",
      {&node.operand(0), Folded(rewriter.Transpose(&b, {1, 0}), rewriter),
       rewriter.Constant(Tensor({.shape = {b.tensor().channels()}}))},
      std::move(attributes));
}

}  // namespace

void AddMatmul(Registrar& registrar) {
  registrar.AddOp("matmul")
      .Summary("a[..., M, K] times b[..., K, N], with broadcast batches")
      .Input("a")
      .Input("b")
      .Attr("input_zero_points", Ints{0, 0})
      .Traits(kPure | kOutputStage)
      .Infer(InferMatmul)
      .Attach(Evaluate{EvaluateMatmul})
      .Attach(QuantRule::Custom(LowerProduct))
      .Attach(CountMacs{MatrixMacs})
      .Attach(Simplification{MatmulToDense});
}

}  // namespace qmill
