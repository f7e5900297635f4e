#include "export/likeness.h"

#include "kernel_rules.h"
#include "qmill/ir/lookup_table.h"

namespace qmill::tflite_export {
namespace {

// Both never fall, so they are equal if they are at the ends of each plateau.
bool SameFunction(const Requantization& a, const Requantization& b,
                  IntegerRange sums) {
  if (a == b) return true;
  for (int64_t first = sums.min; first <= sums.max;) {
    const int64_t level = a.Apply(first);
    int64_t last = first;
    for (int64_t beyond = sums.max + 1; beyond - last > 1;) {
      const int64_t middle = last + (beyond - last) / 2;
      (a.Apply(middle) == level ? last : beyond) = middle;
    }
    if (b.Apply(first) != level || b.Apply(last) != level) return false;
    first = last + 1;
  }
  return true;
}

// The integer bilinear kernel has positions with 10 fraction bits. Nothing if
// they drift past the last pixel, where it would read out of bounds.
std::optional<ResizeSampling> InFixedPoint(const ResizeSampling& axis,
                                           ResizeRule rule) {
  constexpr int64_t kOne = 1 << 10;
  const int64_t ends = rule.align_corners && axis.size > 1 ? 1 : 0;
  const int64_t gaps = axis.size - ends;
  const int64_t step = (kOne * (axis.input - ends) + gaps / 2) / gaps;
  const int64_t offset = rule.half_pixel_centers ? step / 2 - kOne / 2 : 0;
  if ((axis.size - 1) * step + offset >= axis.input * kOne) return std::nullopt;
  return ResizeSampling{axis.input, axis.size, step, offset, kOne};
}

bool SamplesAlike(const Node& resize, const ResizeSampling& axis,
                  ResizeRule rule, ScalarType type) {
  const auto [aligns, centers] = rule;
  if (resize.String("mode") == "nearest") {
    return axis.Pixels() ==
           tflite_rules::NearestPixels(axis.input, axis.size, aligns, centers);
  }
  if (type == ScalarType::kUint8) return false;
  const std::optional<ResizeSampling> theirs =
      IsFloat(type) ? axis.Usual(aligns, centers) : InFixedPoint(axis, rule);
  return theirs && theirs->Positions() == axis.Positions();
}

NodeOr WithAttributes(const Node& node, const Attributes& changes,
                      Rewriter& rewriter) {
  NodeSpec spec = Rewriter::Like(node);
  for (const auto& [name, value] : changes) spec.attributes[name] = value;
  return rewriter.Add(std::move(spec));
}

NodeOr MatchResize(const Node& node, Rewriter& rewriter) {
  const bool has_kernel =
      node.scalar() == ScalarType::kInt8 || node.scalar() == ScalarType::kInt16;
  if (!has_kernel || FindResizeRule(node, node.scalar())) return nullptr;
  const auto rule = FindResizeRule(node, ScalarType::kFloat32);
  if (!rule) return nullptr;
  const auto rows = InFixedPoint(ResizeSampling::Of(node, 0), *rule);
  const auto columns = InFixedPoint(ResizeSampling::Of(node, 1), *rule);
  if (!rows || !columns) return nullptr;
  return WithAttributes(
      node,
      {{"steps", Ints{rows->step, columns->step}},
       {"offsets", Ints{rows->offset, columns->offset}},
       {"denominators", Ints{rows->denominator, columns->denominator}}},
      rewriter);
}

NodeOr MatchTable(const Node& node, Rewriter& rewriter) {
  // More would mean another function, which a coarse scale brings near.
  constexpr int kMostDifferences = 32;
  const std::optional<NamedActivation> named = NamedActivationOf(node);
  if (!named || named->differences == 0 ||
      named->differences > kMostDifferences) {
    return nullptr;
  }
  const TensorType& type = node.TensorAttr("table").type();
  return WithAttributes(
      node, {{"table", Tensor::FromInts(type, named->entries)}}, rewriter);
}

NodeOr Match(const Node& node, Rewriter& rewriter) {
  if (node.Is("quantize") && node.String("ties") != "away") {
    return WithAttributes(node, {{"ties", "away"}}, rewriter);
  }
  if (node.Is("table")) return MatchTable(node, rewriter);
  return node.Is("resize") ? MatchResize(node, rewriter) : nullptr;
}

}  // namespace

double Stored(const Node& node, int64_t channel) {
  return static_cast<float>(ScaleOf(node, channel));
}

Floats ProductRatios(const Node& node) {
  const Node& weights = node.operand(1);
  Floats ratios(weights.tensor().quantization.scales.size());
  for (int64_t c = 0; c < std::ssize(ratios); ++c) {
    ratios[c] = Stored(node.operand(0)) * Stored(weights, c) / Stored(node);
  }
  return ratios;
}

bool RoundsAlike(const Node& node, const Floats& ratios) {
  const Requantization stage = *Requantization::Of(node);
  const ScalarType x = node.operand(0).scalar();
  const bool accumulates = node.op().Find<CountMacs>() != nullptr;
  const ScalarType sum = node.Is("rescale") ? x
                         : accumulates      ? AccumulatorOf(x)
                                            : ScalarType::kInt32;
  Requantization ours = stage;
  ours.multipliers = ours.shifts = {0};
  Requantization theirs = ours;
  for (size_t c = 0; c < std::max(ratios.size(), stage.shifts.size()); ++c) {
    const size_t i = c % stage.shifts.size();
    FixedPoint ratio = FixedPoint::FromRatio(ratios[c % ratios.size()])
                           .DividedBy(DivisorOf(node));
    if (sum == ScalarType::kInt48) ratio = ratio.To16Bit();
    ours.multipliers[0] = stage.multipliers[i];
    ours.shifts[0] = stage.shifts[i];
    theirs.multipliers[0] = ratio.multiplier;
    theirs.shifts[0] = ratio.shift;
    if (!SameFunction(ours, theirs, IntegerRangeOf(sum))) return false;
  }
  return true;
}

std::optional<NamedActivation> NamedActivationOf(const Node& table) {
  const TensorType& from = table.operand(0).tensor();
  const TensorType& to = table.tensor();
  if (from.scalar != ScalarType::kInt8 || to.scalar != from.scalar ||
      table.Has("to") || from.quantization.scales.size() != 1 ||
      to.quantization.scales.size() != 1) {
    return std::nullopt;
  }
  const NodeSpec function = FunctionOf(table).value_or(NodeSpec());
  const auto alpha = function.attributes.find("alpha");
  NamedActivation named;
  if (function.op == "hard_swish") {
    named.entries = tflite_rules::HardSwishTable(from, to).value_or(Ints());
  } else if (function.op == "leaky_relu" &&
             alpha != function.attributes.end()) {
    const double* leak = std::get_if<double>(&alpha->second);
    if (leak == nullptr || !(*leak > 0 && *leak <= 1)) return std::nullopt;
    named = {*leak, tflite_rules::LeakyReluTable(from, to, *leak)};
  }
  const Ints ours = table.TensorAttr("table").ToInts();
  if (named.entries.size() != ours.size()) return std::nullopt;
  for (size_t i = 0; i < ours.size(); ++i) {
    if (std::abs(named.entries[i] - ours[i]) > 1) return std::nullopt;
    named.differences += named.entries[i] != ours[i] ? 1 : 0;
  }
  return named;
}

std::optional<ResizeRule> FindResizeRule(const Node& resize, ScalarType type) {
  if (resize.tensor().elements() == 0) return std::nullopt;
  for (const ResizeRule rule :
       {ResizeRule{false, false}, {false, true}, {true, false}}) {
    if (SamplesAlike(resize, ResizeSampling::Of(resize, 0), rule, type) &&
        SamplesAlike(resize, ResizeSampling::Of(resize, 1), rule, type)) {
      return rule;
    }
  }
  return std::nullopt;
}

PassDef MatchTflitePass() {
  return {"match-tflite",
          "Adopts TFLite's rounding in quantize, linear resize, "
          "hard-swish and "
          "leaky Relu",
          [](Graph& graph, const Options&, PassContext&) {
            return Rewriter::Apply(graph, Match);
          }};
}

}  // namespace qmill::tflite_export
