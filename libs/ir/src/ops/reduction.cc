#include <algorithm>

#include "ops/common.h"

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

int64_t CountOf(const Node& node) {
  return node.operand(0).tensor().elements() /
         std::max<int64_t>(node.tensor().elements(), 1);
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
  const Quantization& x = operands[0]->tensor().quantization;
  return builder.Op(
      "mean", {operands[0]},
      {{"axes", node.IntList("axes")}, {"input_zero_point", x.zero_point()}},
      Quantization::PerTensor(x.scale() / CountOf(node)));
}

absl::Status CheckSumFits(const Node& node, ScalarType type) {
  const int64_t most = int64_t{1} << (type == ScalarType::kInt16 ? 16 : 23);
  QMILL_REQUIRE(CountOf(node) > 0 && CountOf(node) <= most, "a sum of ",
                CountOf(node), " ", NameOf(type), " values may not fit int32");
  return absl::OkStatus();
}

absl::StatusOr<Type> InferReduce(const Node& node) {
  TensorType type = node.operand(0).tensor();
  const bool picks = node.Is("reduce_max") || node.Is("reduce_min");
  QMILL_REQUIRE(
      picks ? !type.quantization.per_channel() : type.quantization.empty(),
      "cannot reduce ", ToString(type));
  for (const int64_t axis : node.IntList("axes")) {
    QMILL_RETURN_IF_ERROR(CheckAxis(axis, type));
    type.shape[axis] = 1;
  }
  return type;
}

// What a reduction of no elements gives.
template <typename Combine, typename Total>
Total IdentityOf(ScalarType type) {
  if constexpr (std::is_same_v<Combine, Plus>) return 0;
  if constexpr (std::is_same_v<Combine, Times>) return 1;
  constexpr bool kIsLeast = std::is_same_v<Combine, Larger>;
  if constexpr (std::is_integral_v<Total>) {
    return kIsLeast ? IntegerRangeOf(type).min : IntegerRangeOf(type).max;
  } else {
    return kIsLeast ? -HUGE_VAL : HUGE_VAL;
  }
}

template <typename Combine>
absl::Status EvaluateReduce(const Node&, Inputs in, Outputs out) {
  const Shape& shape = in[0].shape();
  VisitNumbers(in[0], [&]<typename T>(const std::vector<T>& x) {
    using Total = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
    std::vector<Total> totals(out[0].size(),
                              IdentityOf<Combine, Total>(in[0].scalar()));
    ForEachOffset(shape, DenseStrides(shape),
                  BroadcastStrides(out[0].shape(), shape),
                  [&](int64_t from, int64_t to) {
                    totals[to] = Combine()(totals[to], Total{x[from]});
                  });
    Store(std::vector<T>(totals.begin(), totals.end()), out[0]);
  });
  return absl::OkStatus();
}

// An integer mean is a sum; only its scale divides.
NodeOr LowerReduceSum(const Node& node, const Operands& operands,
                      GraphBuilder& builder) {
  const Quantization& x = operands[0]->tensor().quantization;
  return builder.Op(
      "mean", {operands[0]},
      {{"axes", node.IntList("axes")}, {"input_zero_point", x.zero_point()}},
      Quantization::PerTensor(x.scale()));
}

template <typename Combine>
OpDef& AddReduce(Registrar& registrar, const char* name, const char* what) {
  return registrar.AddOp(name)
      .Summary(absl::StrCat(what, " over axes, which stay with size 1"))
      .Input("x")
      .RequiredAttr("axes", Ints{}, AttributeRole::kAxes)
      .Traits(kPure | kPermutable)
      .Infer(InferReduce)
      .Attach(Evaluate{EvaluateReduce<Combine>});
}

}  // namespace

void AddReductionOps(Registrar& registrar) {
  AddReduce<Larger>(registrar, "reduce_max", "The largest value")
      .Attach(QuantRule::KeepParameters());
  AddReduce<Smaller>(registrar, "reduce_min", "The smallest value")
      .Attach(QuantRule::KeepParameters());
  AddReduce<Times>(registrar, "reduce_product", "The product");
  AddReduce<Plus>(registrar, "reduce_sum", "The sum")
      .Attach(QuantRule{.kind = QuantRule::Kind::kCustom,
                        .lower = LowerReduceSum,
                        .check = CheckSumFits});
  registrar.AddOp("mean")
      .Summary(
          "The mean over axes, which stay with size 1; in integers, the sum")
      .Input("x")
      .RequiredAttr("axes", Ints{}, AttributeRole::kAxes)
      .Attr("input_zero_point", 0)
      .Traits(kPure | kPermutable | kOutputStage)
      .Infer(InferMean)
      .Attach(Evaluate{EvaluateMean})
      .Attach(QuantRule{.kind = QuantRule::Kind::kCustom,
                        .lower = LowerMean,
                        .check = CheckSumFits,
                        .divisor = CountOf});
}

}  // namespace qmill
