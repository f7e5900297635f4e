#ifndef QMILL_SERIALIZERS_COMMON_REAL_MEANING_H_
#define QMILL_SERIALIZERS_COMMON_REAL_MEANING_H_

#include <algorithm>
#include <cmath>

#include "qmill/ir/facets.h"
#include "qmill/ir/operators.h"
#include "qmill/ir/requantization.h"
#include "qmill/ir/rewriter.h"

// An integer node runs on its zero points, multipliers and shifts. ONNX and
// TFLite store only scales, so their writers need what it means in real
// numbers.
namespace qmill {

inline double ScaleOf(const Node& node, int64_t channel = 0) {
  return node.tensor().quantization.scale(channel);
}

inline int64_t ZeroPointOf(const Node& node) {
  return node.tensor().quantization.zero_point();
}

inline double RatioOf(int64_t multiplier, int64_t shift) {
  return std::ldexp(static_cast<double>(multiplier), -static_cast<int>(shift));
}

// Whether the node is the integer form of an operator with an output stage.
inline bool SumsIntegers(const Node& node) {
  return node.op().Has(kOutputStage) && !node.operands().empty() &&
         (node.Has("to") ||
          (IsNarrow(node.operand(0).scalar()) && IsWide(node.scalar())));
}

// The real value of a step before the output stage, going by the operands.
inline double StepByOperands(const Node& node, int64_t channel = 0) {
  const Node& x = node.operand(0);
  // A function has a step of its own, and a norm has that of its gain.
  if (node.Is("hypot")) return StepBeforeStage(node, channel);
  if (node.op().Find<FloatForm>() != nullptr &&
      !node.Has("input_zero_points")) {
    return node.operands().size() == 1 ? StepBeforeStage(node, channel)
                                       : ScaleOf(node.operand(1));
  }
  if (node.operands().size() == 1) return ScaleOf(x, channel) / DivisorOf(node);
  const Node& other = node.operand(1);
  if (!node.Has("input_shifts")) return ScaleOf(x) * ScaleOf(other, channel);
  return std::ldexp(2 * std::max(ScaleOf(x), ScaleOf(other)),
                    -AddLeftShift(x.scalar()));
}

// The ratio by which an integer softmax scales differences from the maximum.
inline double SoftmaxRatio(const Node& node) {
  const double scale = ScaleOf(node.operand(0));
  return node.scalar() == ScalarType::kInt16
             ? scale / (10.0 / 65535)
             : std::min(std::ldexp(scale, 26), 0x1p31);
}

inline bool ZeroPointsAgree(const Node& node) {
  const auto is = [](const Node& of, int64_t zero_point) {
    const Ints& all = of.tensor().quantization.zero_points;
    return std::ranges::count(all, zero_point) == std::ssize(all);
  };
  const std::vector<const Node*>& operands = node.operands();
  const Ints& pair = node.IntList("input_zero_points");
  const bool converts = node.op().Has(kConverts);
  for (size_t i = 0; i < std::min<size_t>(operands.size(), 2); ++i) {
    const char* name = i == 0 ? "input_zero_point" : "weight_zero_point";
    if (node.op().FindAttribute(name) && !is(*operands[i], node.Int(name))) {
      return false;
    }
    if (i < pair.size() && !is(*operands[i], pair[i])) return false;
  }
  // That method has the zero point in the bias.
  if (!node.Has("to") || node.String("method") == "arith_folded") return true;
  const int64_t source = node.Int("source_zero_point");
  return is(node, node.Int("output_zero_point")) &&
         (converts ? is(*operands[0], source) : source == 0);
}

// Refuses an integer node that does other than its scales say.
inline absl::Status CheckScales(const Node& node) {
  const bool is_softmax = node.Is("softmax") && !IsFloat(node.scalar());
  if (!is_softmax && !SumsIntegers(node)) return absl::OkStatus();
  const auto has_scale = [](const Node* of) {
    return !of->tensor().quantization.empty();
  };
  const auto factors = absl::MakeSpan(node.operands()).subspan(0, 2);
  QMILL_REQUIRE(has_scale(&node) && std::ranges::all_of(factors, has_scale),
                "the format needs scales on its operands and its result; cut "
                "the model before it with --outputs");
  const auto near = [](double a, double b, double tolerance = 0x1p-20) {
    return std::fabs(a - b) <= tolerance * b + 0x1p-31;
  };
  const auto ratio_at = [&](size_t i) {
    return RatioOf(node.IntList("input_multipliers")[i],
                   node.IntList("input_shifts")[i]);
  };
  bool agree = ZeroPointsAgree(node);
  if (is_softmax) {
    agree = node.spec().quantization.empty() &&
            near(RatioOf(node.Int("input_multiplier"), node.Int("input_shift")),
                 SoftmaxRatio(node));
  }
  for (size_t i = 0; node.Has("input_shifts") && i < 2; ++i) {
    const double larger = std::max(ScaleOf(*factors[0]), ScaleOf(*factors[1]));
    agree = agree && near(ratio_at(i), ScaleOf(*factors[i]) / (2 * larger));
  }
  const bool is_layer = node.op().Find<FilterTaps>() != nullptr;
  for (size_t i = 0; i < factors.size(); ++i) {
    const TensorType& type = factors[i]->tensor();
    const int64_t axis = is_layer && i == 1      ? 0
                         : node.Is("requantize") ? type.rank() - 1
                                                 : -1;
    agree = agree && (!type.quantization.per_channel() ||
                      type.quantization.axis == axis);
  }
  // An int48 sum has a multiplier of only 16 bits.
  const double tolerance =
      BitsOf(factors[0]->scalar()) % 32 == 16 ? 0x1p-14 : 0x1p-20;
  for (int64_t c = 0; !is_softmax && c < node.tensor().channels(); ++c) {
    const double unit = ScaleOf(node, c);
    agree = agree && near(StepBeforeStage(node, c) / unit,
                          StepByOperands(node, c) / unit, tolerance);
  }
  QMILL_REQUIRE(agree,
                "its multipliers or zero points are not those of its scales, "
                "which are all that the format stores; use -f tosa");
  return absl::OkStatus();
}

// `permutation` must be one of the tensor's axes.
inline Tensor Transposed(const Tensor& tensor, const Ints& permutation,
                         const Registry& registry) {
  if (std::ranges::is_sorted(permutation)) return tensor;
  GraphBuilder builder(registry);
  const NodeOr moved =
      Folded(builder.Transpose(builder.Constant(tensor), permutation), builder);
  return *moved.value()->constant();
}

}  // namespace qmill

#endif  // QMILL_SERIALIZERS_COMMON_REAL_MEANING_H_
