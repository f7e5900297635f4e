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

// The real value of a step before the output stage, going by the result.
inline double StepByResult(const Node& node, int64_t channel = 0) {
  if (!node.Has("to")) return ScaleOf(node, channel);
  const Ints& shifts = node.IntList("shift");
  const int64_t i = shifts.size() == 1 ? 0 : channel;
  return ScaleOf(node) * RatioOf(node.IntList("multiplier")[i], shifts[i]);
}

// What a `mean` divides by: its count, or 1 if it stands for a sum.
inline int64_t DivisorOf(const Node& node) {
  if (!node.Is("mean") || node.tensor().elements() == 0) return 1;
  const int64_t count =
      node.operand(0).tensor().elements() / node.tensor().elements();
  const bool sums = SumsIntegers(node) &&
                    StepByResult(node) > 0.75 * ScaleOf(node.operand(0));
  return sums ? 1 : std::max<int64_t>(count, 1);
}

// The same step, going by the operands.
inline double StepByOperands(const Node& node, int64_t channel = 0) {
  const Node& x = node.operand(0);
  if (node.Is("table")) return StepByResult(node, channel);
  if (node.Is("layer_norm")) return ScaleOf(node.operand(1));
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

inline double EpsilonOf(const Node& layer_norm) {
  if (!SumsIntegers(layer_norm)) return layer_norm.Float("epsilon");
  const Node& x = layer_norm.operand(0);
  const double step = ScaleOf(x) / x.tensor().channels();
  return std::max<int64_t>(layer_norm.Int("epsilon_steps"), 1) * step * step;
}

inline bool ZeroPointsAgree(const Node& node) {
  const auto is = [](const Node& of, int64_t zero_point) {
    const Ints& all = of.tensor().quantization.zero_points;
    return std::ranges::count(all, zero_point) == std::ssize(all);
  };
  const std::vector<const Node*>& operands = node.operands();
  const Ints& pair = node.IntList("input_zero_points");
  const bool converts = node.Is("requantize") || node.Is("rescale");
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
  const bool is_layer = node.Is("conv2d") || node.Is("dense");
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
    agree = agree && near(StepByResult(node, c) / unit,
                          StepByOperands(node, c) / unit, tolerance);
  }
  QMILL_REQUIRE(agree,
                "its multipliers or zero points are not those of its scales, "
                "which are all that the format stores; use -f tosa");
  return absl::OkStatus();
}

// One axis of a resize: index i reads at (i * step + offset) / denominator.
struct Sampling {
  int64_t input;
  int64_t size;
  int64_t step = 1;
  int64_t offset = 0;
  int64_t denominator = 1;

  static Sampling Of(const Node& resize, int axis) {
    return {resize.operand(0).shape()[axis + 1], resize.shape()[axis + 1],
            resize.IntList("steps")[axis], resize.IntList("offsets")[axis],
            resize.IntList("denominators")[axis]};
  }
  // The usual rules for the same sizes.
  Sampling Usual(bool align_corners, bool half_pixel) const {
    const int64_t ends = align_corners && size > 1 ? 1 : 0;
    return {input, size, 2 * (input - ends), half_pixel ? input - size : 0,
            2 * (size - ends)};
  }

  Floats Positions() const {
    Floats positions;
    for (int64_t i = 0; i < size; ++i) {
      positions.push_back(std::clamp<double>(
          static_cast<double>(i * step + offset) / denominator, 0, input - 1));
    }
    return positions;
  }
  // The pixels at or before the positions, or those after them.
  Ints Pixels(int64_t after = 0) const {
    Ints pixels;
    for (const double position : Positions()) {
      pixels.push_back(
          std::min(static_cast<int64_t>(position) + after, input - 1));
    }
    return pixels;
  }
  // The weights of the pixels after.
  std::vector<float> Fractions() const {
    std::vector<float> fractions;
    for (const double position : Positions()) {
      fractions.push_back(position - std::floor(position));
    }
    return fractions;
  }
};

// A table does not say what it was built from, so writers try these slopes.
inline std::vector<float> UsualLeaks() {
  std::vector<float> leaks = {0.125F};
  for (int percent = 1; percent <= 50; ++percent)
    leaks.push_back(percent / 100.0);
  return leaks;
}

// Whether the transposition moves only axes of size 1, and so no data.
inline bool KeepsOrder(const Shape& shape, Ints permutation) {
  std::erase_if(permutation, [&](int64_t axis) { return shape[axis] == 1; });
  return std::ranges::is_sorted(permutation);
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

inline const ExportAs* FindExportAs(const Node& node,
                                    absl::string_view format) {
  for (const ExportAs* facet : node.op().FindAll<ExportAs>()) {
    if (facet->format == format) return facet;
  }
  return nullptr;
}

// The graph without regions, in operators that a format has or is told to take.
inline absl::StatusOr<Graph> InOperatorsOf(
    absl::string_view format, const Graph& graph,
    const std::function<bool(const Node&)>& has) {
  QMILL_ASSIGN_OR_RETURN(Graph flat, InlineRegions(graph));
  const auto accepts = [&](const Node& node) -> absl::Status {
    const bool is_tuple_input =
        node.Is("placeholder") && node.type().is_tuple();
    if ((has(node) && !is_tuple_input) || FindExportAs(node, format)) {
      return absl::OkStatus();
    }
    return Invalid("-f ", format, " has no form for it; ",
                   node.Is("ev.tessellate") || node.Is("ev.detessellate")
                       ? "compile with --set partition.mla.tessellate=false"
                   : node.Is("ev.preprocess")
                       ? "compile without the pass add-preprocessing"
                       : "cut the model before it with --outputs");
  };
  QMILL_RETURN_IF_ERROR(Legalize(flat, accepts).status());
  return flat;
}

}  // namespace qmill

#endif  // QMILL_SERIALIZERS_COMMON_REAL_MEANING_H_
