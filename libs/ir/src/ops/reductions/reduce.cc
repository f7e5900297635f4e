#include "ops/common.h"
#include "ops/reductions/reduction.h"

namespace qmill {
namespace {

template <typename Combine>
absl::StatusOr<Type> InferReduce(const Node& node) {
  TensorType type = node.operand(0).tensor();
  const bool picks =
      std::is_same_v<Combine, Larger> || std::is_same_v<Combine, Smaller>;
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

NodeOr LowerReduceSum(const Node& node, const Operands& operands,
                      GraphBuilder& builder) {
  return IntegerSum(node, operands[0], 1, {{annotation::kSum, 1}}, builder);
}

template <typename Combine>
OpDef& AddReduce(Registrar& registrar, const char* name, const char* what) {
  return registrar.AddOp(name)
      .Summary(absl::StrCat(what, " over axes, which stay with size 1"))
      .Input("x")
      .RequiredAttr("axes", Ints{}, AttributeRole::kAxes)
      .Traits(kPure | kPermutable)
      .Infer(InferReduce<Combine>)
      .Attach(Evaluate{EvaluateReduce<Combine>});
}

}  // namespace

void AddReduceOps(Registrar& registrar) {
  AddReduce<Larger>(registrar, "reduce_max", "The largest value")
      .Attach(AxisFlow{.gains = GainsOfReduction})
      .Attach(QuantRule::KeepParameters());
  AddReduce<Smaller>(registrar, "reduce_min", "The smallest value")
      .Attach(QuantRule::KeepParameters());
  AddReduce<Times>(registrar, "reduce_product", "The product");
  AddReduce<Plus>(registrar, "reduce_sum", "The sum")
      .Attach(AxisFlow{.gains = GainsOfReduction})
      .Attach(QuantRule{.kind = QuantRule::Kind::kCustom,
                        .lower = LowerReduceSum,
                        .check = CheckSumFits});
}

}  // namespace qmill
