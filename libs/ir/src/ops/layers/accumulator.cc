#include "ops/layers/accumulator.h"

#include <algorithm>
#include <numeric>

#include "capped_product.h"

namespace qmill {
namespace {

template <typename T>
std::vector<T> Filter(const Node& node, const std::vector<T>& x,
                      const std::vector<T>& weights,
                      const std::vector<T>& bias) {
  const FilterTaps::Sources source_of =
      node.op().Find<FilterTaps>()->sources(node);
  const Shape& shape = node.operand(1).shape();
  const int64_t filters = shape[0];
  const int64_t taps = shape[1] * shape[2];
  const int64_t depth = shape[3];
  const int64_t channels = node.operand(0).shape()[3];
  const int64_t group_filters = filters / node.Int("groups");
  std::vector<T> result(node.tensor().elements());
  for (int64_t pixel = 0; pixel * filters < std::ssize(result); ++pixel) {
    T* sums = &result[pixel * filters];
    std::ranges::copy(bias, sums);
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t source = source_of(pixel, tap);
      for (int64_t f = 0; source >= 0 && f < filters; ++f) {
        const T* group =
            x.data() + source * channels + f / group_filters * depth;
        const T* filter = weights.data() + (f * taps + tap) * depth;
        sums[f] += std::inner_product(group, group + depth, filter, T{0});
      }
    }
  }
  return result;
}

}  // namespace

OpDef& AddAccumulatorSchema(OpDef& op) {
  return op.Input("x")
      .Input("weights")
      .Input("bias")
      .Attr("input_zero_point", 0)
      .Attr("weight_zero_point", 0)
      .Traits(kPure | kOutputStage)
      .Attach(QuantRule::Accumulate())
      .Attach(AbsorbsAffine{});
}

absl::Status CheckAccumulator(const Node& node) {
  const ScalarType x = node.operand(0).scalar();
  const TensorType& weights = node.operand(1).tensor();
  const TensorType& bias = node.operand(2).tensor();
  QMILL_REQUIRE(bias.shape == Shape{weights.shape[0]}, "expected ",
                weights.shape[0], " biases, not ", ToString(bias.shape));
  if (IsFloat(x)) {
    QMILL_REQUIRE(weights.scalar == x && IsFloat(bias.scalar), "a ", NameOf(x),
                  " input needs weights of that type and a float bias");
    return absl::OkStatus();
  }
  QMILL_REQUIRE(IsNarrow(x) && IsNarrow(weights.scalar) &&
                    BitsOf(weights.scalar) <= 8 &&
                    bias.scalar == AccumulatorOf(x),
                "cannot sum ", NameOf(x), " times ", NameOf(weights.scalar),
                " with a bias of ", NameOf(bias.scalar));
  QMILL_RETURN_IF_ERROR(CheckZeroPoint(node.Int("input_zero_point"), x));
  return CheckZeroPoint(node.Int("weight_zero_point"), weights.scalar);
}

absl::Status CheckFilters(const Node& node) {
  QMILL_RETURN_IF_ERROR(CheckAccumulator(node));
  const int64_t channels = node.operand(0).tensor().channels();
  const Shape& weights = node.operand(1).shape();
  const int64_t groups = node.Int("groups");
  QMILL_REQUIRE(groups > 0 && channels % groups == 0 &&
                    weights[0] % groups == 0 && weights[3] == channels / groups,
                "weights ", ToString(weights), " in ", groups,
                " groups do not suit an input of ", channels, " channels");
  return absl::OkStatus();
}

absl::Status EvaluateFilters(const Node& node, Inputs in, Outputs out) {
  return EvaluateAccumulator(node, in, out, [&](const auto&... operands) {
    return Filter(node, operands...);
  });
}

int64_t MatrixMacs(const Node& node) {
  return CappedProduct(node.tensor().elements(),
                       node.operand(0).tensor().channels());
}

}  // namespace qmill
