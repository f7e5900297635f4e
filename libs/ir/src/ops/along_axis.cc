// Operators that work on each line of a tensor along one axis.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/common.h"

namespace qmill {
namespace {

// Calls visit(line, result) for each line of x, to fill that line of `out`.
template <typename Result, typename T, typename Visitor>
void MapLines(const Node& node, const std::vector<T>& x, Tensor& out,
              Visitor visit) {
  if (out.size() == 0) return;
  const int64_t axis = node.Int("axis");
  const auto [outer, size, inner] = SplitAt(node.operand(0).shape(), axis);
  const int64_t kept = out.shape()[axis];
  std::vector<Result> values(out.size());
  std::vector<T> line(size);
  std::vector<Result> result(kept);
  for (int64_t o = 0; o < outer; ++o) {
    for (int64_t i = 0; i < inner; ++i) {
      for (int64_t k = 0; k < size; ++k)
        line[k] = x[(o * size + k) * inner + i];
      visit(line, result);
      for (int64_t k = 0; k < kept; ++k) {
        values[(o * kept + k) * inner + i] = result[k];
      }
    }
  }
  Store(values, out);
}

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

absl::StatusOr<Type> InferLogSoftmax(const Node& node) {
  const TensorType& x = node.operand(0).tensor();
  QMILL_RETURN_IF_ERROR(CheckAxis(node.Int("axis"), x));
  QMILL_REQUIRE(IsFloat(x.scalar), "expected a float, not ", NameOf(x.scalar));
  return x;
}

absl::Status EvaluateLogSoftmax(const Node& node, Inputs in, Outputs out) {
  MapLines<float>(node, in[0].ToFloats(), out[0],
                  [](const auto& line, auto& result) {
                    const float max = std::ranges::max(line);
                    double sum = 0;
                    for (const float value : line) sum += std::exp(value - max);
                    const auto log_sum = static_cast<float>(std::log(sum));
                    for (size_t i = 0; i < line.size(); ++i)
                      result[i] = line[i] - max - log_sum;
                  });
  return absl::OkStatus();
}

}  // namespace

void AddAlongAxisOps(Registrar& registrar) {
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
  add("cumulative_product", "The running product along an axis",
      InferCumulative, {EvaluateCumulative<Times, 1>})
      .Attr("exclusive", 0)
      .Attr("reverse", 0);
  add("cumulative_sum", "The running sum along an axis", InferCumulative,
      {EvaluateCumulative<Plus, 0>})
      .Attr("exclusive", 0)
      .Attr("reverse", 0);
  add("log_softmax", "The logarithm of softmax", InferLogSoftmax,
      {EvaluateLogSoftmax});
}

}  // namespace qmill
