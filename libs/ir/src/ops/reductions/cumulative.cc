#include "ops/common.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferCumulative(const Node& node) {
  const TensorType& x = node.operand(0).tensor();
  QMILL_RETURN_IF_ERROR(CheckAxis(node.Int("axis"), x));
  QMILL_REQUIRE(x.quantization.empty(), "cannot accumulate ", ToString(x));
  return x;
}

template <typename Combine, int Identity>
absl::Status EvaluateCumulative(const Node& node, Inputs in, Outputs out) {
  const bool exclusive = node.Int("exclusive") != 0;
  const bool reverse = node.Int("reverse") != 0;
  VisitNumbers(in[0], [&]<typename T>(const std::vector<T>& x) {
    using Total = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
    MapLines<T>(node, x, out[0], [&](const auto& line, auto& result) {
      Total total = Identity;
      for (size_t step = 0; step < line.size(); ++step) {
        const size_t i = reverse ? line.size() - 1 - step : step;
        const Total next = Combine()(total, Total{line[i]});
        result[i] = exclusive ? total : next;
        total = next;
      }
    });
  });
  return absl::OkStatus();
}

}  // namespace

void AddCumulativeOps(Registrar& registrar) {
  const auto add = [&](const char* name, const char* summary,
                       Evaluate evaluate) {
    registrar.AddOp(name)
        .Summary(summary)
        .Input("x")
        .RequiredAttr("axis", 0, AttributeRole::kAxes)
        .Attr("exclusive", 0)
        .Attr("reverse", 0)
        .Traits(kPure | kPermutable)
        .Infer(InferCumulative)
        .Attach(std::move(evaluate));
  };
  add("cumulative_product", "The running product along an axis",
      {EvaluateCumulative<Times, 1>});
  add("cumulative_sum", "The running sum along an axis",
      {EvaluateCumulative<Plus, 0>});
}

}  // namespace qmill
