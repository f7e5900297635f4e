#include <numeric>

#include "ops/common.h"
#include "ops/layers/accumulator.h"
#include "qmill/ir/row_flow.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferDense(const Node& node) {
  const TensorType& x = node.operand(0).tensor();
  const Shape& weights = node.operand(1).shape();
  QMILL_REQUIRE(
      x.rank() > 0 && weights.size() == 2 && weights[1] == x.channels(),
      "weights ", ToString(weights), " do not suit an input of ",
      ToString(x.shape));
  QMILL_RETURN_IF_ERROR(CheckAccumulator(node));
  Shape shape = x.shape;
  shape.back() = weights[0];
  return InferOutputStage(node, {AccumulatorOf(x.scalar), std::move(shape)});
}

template <typename T>
std::vector<T> Dense(const Node& node, const std::vector<T>& x,
                     const std::vector<T>& weights,
                     const std::vector<T>& bias) {
  const int64_t units = node.tensor().channels();
  const int64_t depth = node.operand(0).tensor().channels();
  std::vector<T> result(node.tensor().elements());
  for (int64_t i = 0; i < std::ssize(result); ++i) {
    const T* row = x.data() + i / units * depth;
    result[i] = bias[i % units] +
                std::inner_product(row, row + depth,
                                   weights.data() + i % units * depth, T{0});
  }
  return result;
}

absl::Status EvaluateDense(const Node& node, Inputs in, Outputs out) {
  return EvaluateAccumulator(node, in, out, [&](const auto&... operands) {
    return Dense(node, operands...);
  });
}

FilterTaps::Sources OneTap(const Node&) {
  return [](int64_t pixel, int64_t) { return pixel; };
}

}  // namespace

void AddDense(Registrar& registrar) {
  AddAccumulatorSchema(registrar.AddOp("dense"))
      .Summary("x[..., K] times weights[N, K], plus a bias")
      .Infer(InferDense)
      .Attach(Evaluate{EvaluateDense})
      .Attach(FilterTaps{OneTap})
      .Attach(RowFlow{})
      .Attach(CountMacs{MatrixMacs});
}

}  // namespace qmill
