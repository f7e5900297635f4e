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
  using Builtin = tflite_import::schema::Builtin;
  const bool is_tanh = function.op == "tanh";
  if ((is_tanh || function.op == "sigmoid") &&
      to.quantization ==
          tflite_rules::SigmoidResult(function.op, to.scalar).quantization) {
    named.code = is_tanh ? Builtin::TANH : Builtin::LOGISTIC;
    named.entries =
        tflite_rules::MicroTable(is_tanh ? "micro.tanh" : "micro.logistic",
                                 from, to, table.op().registry())
            .value_or(Ints());
  } else if (function.op == "hard_swish") {
    named.code = Builtin::HARD_SWISH;
    named.entries = tflite_rules::HardSwishTable(from, to).value_or(Ints());
  } else if (function.op == "leaky_relu" &&
             alpha != function.attributes.end()) {
    const double* leak = std::get_if<double>(&alpha->second);
    if (leak == nullptr || !(*leak > 0 && *leak <= 1)) return std::nullopt;
    named = {Builtin::LEAKY_RELU, *leak,
             tflite_rules::LeakyReluTable(from, to, *leak)};
  }
  const Ints ours = table.TensorAttr("table").ToInts();
  if (named.entries.size() != ours.size()) return std::nullopt;
  for (size_t i = 0; i < ours.size(); ++i) {
    if (std::abs(named.entries[i] - ours[i]) > 1) return std::nullopt;
    named.differences += named.entries[i] != ours[i] ? 1 : 0;
  }
  return named;
}

std::optional<ResizeSampling> InFixedPoint(const ResizeSampling& axis,
                                           ResizeRule rule) {
  const ResizeSampling theirs = tflite_rules::BilinearSampling(
      axis.input, axis.size, rule.align_corners, rule.half_pixel_centers);
  const int64_t last = (axis.size - 1) * theirs.step + theirs.offset;
  if (last >= axis.input * theirs.denominator) return std::nullopt;
  return theirs;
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

}  // namespace qmill::tflite_export
