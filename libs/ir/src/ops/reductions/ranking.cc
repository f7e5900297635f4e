// Operators that give the indices of the largest or smallest values.

#include <algorithm>
#include <functional>
#include <numeric>

#include "ops/common.h"

namespace qmill {
namespace {

// The order in which a NaN is above every number, so that sorting is defined.
template <typename T>
bool IsBelow(T a, T b) {
  return a < b || (std::isnan(b) && !std::isnan(a));
}

absl::StatusOr<Type> InferIndices(const Node& node, int64_t count) {
  const TensorType& x = node.operand(0).tensor();
  const int64_t axis = node.Int("axis");
  QMILL_RETURN_IF_ERROR(CheckAxis(axis, x));
  QMILL_REQUIRE(!x.quantization.per_channel(),
                "cannot rank data that has a scale for each channel");
  QMILL_REQUIRE(count >= 0 && count <= x.shape[axis], "cannot take ", count,
                " from an axis of ", x.shape[axis]);
  TensorType type{ScalarType::kInt64, x.shape};
  type.shape[axis] = count;
  return type;
}

absl::Status EvaluateArg(bool largest, const Node& node, Inputs in,
                         Outputs out) {
  const bool last = node.Int("last") != 0;
  VisitNumbers(in[0], [&](const auto& x) {
    MapLines<int64_t>(node, x, out[0], [&](const auto& line, Ints& result) {
      const auto beats = [&](int64_t i, int64_t j) {
        return largest ? IsBelow(line[j], line[i]) : IsBelow(line[i], line[j]);
      };
      int64_t best = 0;
      for (int64_t i = 1; i < std::ssize(line); ++i) {
        if (last ? !beats(best, i) : beats(i, best)) best = i;
      }
      result[0] = best;
    });
  });
  return absl::OkStatus();
}

absl::Status EvaluateTopK(const Node& node, Inputs in, Outputs out) {
  const bool largest = node.Int("largest") != 0;
  Ints order(in[0].shape()[node.Int("axis")]);
  std::iota(order.begin(), order.end(), 0);
  VisitNumbers(in[0], [&](const auto& x) {
    MapLines<int64_t>(node, x, out[0], [&](const auto& line, Ints& result) {
      std::partial_sort_copy(order.begin(), order.end(), result.begin(),
                             result.end(), [&](int64_t i, int64_t j) {
                               if (IsBelow(line[j], line[i])) return largest;
                               return IsBelow(line[i], line[j]) ? !largest
                                                                : i < j;
                             });
    });
  });
  return absl::OkStatus();
}

}  // namespace

void AddRankingOps(Registrar& registrar) {
  const auto add = [&](const char* name, const char* summary,
                       InferFunction infer, Evaluate evaluate) -> OpDef& {
    return registrar.AddOp(name)
        .Summary(summary)
        .Input("x")
        .RequiredAttr("axis", 0, AttributeRole::kAxes)
        .Traits(kPure | kPermutable)
        .Infer(std::move(infer))
        .Attach(std::move(evaluate));
  };
  const auto infer_one = [](const Node& node) { return InferIndices(node, 1); };
  add("arg_max", "The index of the first or last largest value along an axis",
      infer_one, {std::bind_front(EvaluateArg, true)})
      .Attr("last", 0);
  add("arg_min", "The index of the first or last smallest value along an axis",
      infer_one, {std::bind_front(EvaluateArg, false)})
      .Attr("last", 0);
  add("arg_top_k",
      "The indices of the k largest or smallest values along an axis, in order",
      [](const Node& node) { return InferIndices(node, node.Int("k")); },
      {EvaluateTopK})
      .RequiredAttr("k", 0)
      .Attr("largest", 1);
}

}  // namespace qmill
