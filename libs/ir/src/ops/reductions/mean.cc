#include "ops/common.h"
#include "ops/reductions/reduction.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferMean(const Node& node) {
  const TensorType& x = node.operand(0).tensor();
  QMILL_REQUIRE(IsFloat(x.scalar) || IsNarrow(x.scalar),
                "cannot take the mean of ", NameOf(x.scalar));
  QMILL_RETURN_IF_ERROR(CheckZeroPoint(node.Int("input_zero_point"), x.scalar));
  TensorType sum{IsFloat(x.scalar) ? x.scalar : ScalarType::kInt32, x.shape};
  for (const int64_t axis : node.IntList("axes")) {
    QMILL_RETURN_IF_ERROR(CheckAxis(axis, x));
    sum.shape[axis] = 1;
  }
  return InferOutputStage(node, std::move(sum));
}

template <typename Sum, typename T>
std::vector<Sum> Sums(const Node& node, const std::vector<T>& x) {
  const Shape& shape = node.operand(0).shape();
  std::vector<Sum> sums(node.tensor().elements());
  ForEachOffset(shape, DenseStrides(shape),
                BroadcastStrides(node.shape(), shape),
                [&](int64_t from, int64_t to) { sums[to] += x[from]; });
  return sums;
}

absl::Status EvaluateMean(const Node& node, Inputs in, Outputs out) {
  if (!IsFloat(in[0].scalar())) {
    StoreRequantized(
        node, ScalarType::kInt32,
        Sums<int64_t>(node, Centered(in[0], node.Int("input_zero_point"))),
        out[0]);
    return absl::OkStatus();
  }
  std::vector<float> means;
  for (const double sum : Sums<double>(node, in[0].ToFloats())) {
    means.push_back(sum / CountOf(node));
  }
  StoreClipped(node, std::move(means), out[0]);
  return absl::OkStatus();
}

NodeOr LowerMean(const Node& node, const Operands& operands,
                 GraphBuilder& builder) {
  return IntegerSum(node, operands[0], CountOf(node), {}, builder);
}

}  // namespace

int64_t DivisorOf(const Node& node) {
  const bool divides =
      node.Is("mean") && node.Annotation<int64_t>(annotation::kSum) == nullptr;
  return divides ? std::max<int64_t>(CountOf(node), 1) : 1;
}

void AddMean(Registrar& registrar) {
  registrar.AddOp("mean")
      .Summary(
          "The mean over axes, which stay with size 1; in integers, the sum")
      .Input("x")
      .RequiredAttr("axes", Ints{}, AttributeRole::kAxes)
      .Attr("input_zero_point", 0)
      .Traits(kPure | kPermutable | kOutputStage)
      .Infer(InferMean)
      .Attach(Evaluate{EvaluateMean})
      .Attach(AxisFlow{.gains = GainsOfReduction})
      .Attach(QuantRule{.kind = QuantRule::Kind::kCustom,
                        .lower = LowerMean,
                        .check = CheckSumFits,
                        .divisor = CountOf});
}

}  // namespace qmill
