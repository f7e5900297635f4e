#include "quantize/scheme.h"

#include <algorithm>
#include <cmath>

namespace qmill {
namespace {

absl::StatusOr<Range> RangeOfValue(const Node& value, ScalarType type) {
  if (const Tensor* constant = value.constant()) {
    Range range;
    for (const double element : constant->ToFloats()) {
      range = {std::min(range.min, element), std::max(range.max, element)};
    }
    return range;
  }
  // 16 bits can spare one for values beyond those that calibration saw.
  const bool roomy = type == ScalarType::kInt16;
  const double headroom = roomy ? 2 : 1;
  const auto* range = value.Annotation<Floats>(roomy ? annotation::kObserved
                                                     : annotation::kRange);
  QMILL_REQUIRE(range != nullptr && range->size() == 2 &&
                    std::isfinite((*range)[1] - (*range)[0]),
                value.Describe(),
                " has no range; run calibrate before quantize");
  return Range{std::min((*range)[0] * headroom, 0.0),
               std::max((*range)[1] * headroom, 0.0)};
}

}  // namespace

std::vector<OptionSpec> Scheme::OptionSpecs(bool with_defaults) {
  std::vector<OptionSpec> specs = {
      {"activations",
       OptionKind::kString,
       "int8",
       "The type of activations; float is float32, and leaves the layer alone",
       {"int8", "int16", "bfloat16", "float32", "float"}},
      {"weights",
       OptionKind::kString,
       "",
       "The type of weights; int8 with integer activations, else theirs",
       {"int8", "int8_pairs", "int7", "int4", "bfloat16", "float32", "float"}},
      {"symmetric", OptionKind::kBool, "false",
       "Activations have zero point 0, as int16 always has"},
      {"per_channel", OptionKind::kBool, "true",
       "Weights have a scale for each output channel"},
      {"power_of_two", OptionKind::kBool, "false", "Scales are powers of two"},
      {"balanced_rounding", OptionKind::kBool, "true",
       "Weights are rounded so that a filter's errors cancel, not to nearest"},
      {"fit_weights", OptionKind::kBool, "false",
       "Weights and biases are fitted to the float layer's output on the data"},
      {"row_scales", OptionKind::kBool, "false",
       "Rows of embedding tables, and of float inputs of dense layers, have "
       "scales of their own"},
      {"keep_type", OptionKind::kBool, "false",
       "A layer gives the type that it takes, as TFLite needs"},
      {"bias_correction",
       OptionKind::kString,
       "plain",
       "Biases undo the mean error of the layer's weights, or of all so far",
       {"none", "plain", "iterative"}},
      {"requantization", OptionKind::kString, "double_round",
       "How sums are rounded to a narrow type", RequantizeMethodNames()},
  };
  for (OptionSpec& spec : specs) {
    if (!with_defaults) spec.default_value.clear();
  }
  return specs;
}

absl::StatusOr<Scheme> Scheme::With(const Options& options) const {
  const auto type_of = [&](const char* option) {
    const std::string name = options.String(option);
    if (name == "int7" || name == "int8_pairs") return ParseScalarType("int8");
    return ParseScalarType(name == "float" ? "float32" : name);
  };
  Scheme scheme = *this;
  if (options.Has("activations")) {
    QMILL_ASSIGN_OR_RETURN(scheme.activations, type_of("activations"));
    // A float layer ignores the integer weights that were named for others.
    scheme.weights_only = false;
  }
  if (options.Has("weights")) {
    QMILL_ASSIGN_OR_RETURN(const ScalarType weights, type_of("weights"));
    QMILL_REQUIRE(!IsFloat(weights) || weights == scheme.activations,
                  NameOf(weights), " weights need activations of that type");
    const std::string name = options.String("weights");
    if (!IsFloat(weights)) scheme.weights = weights;
    scheme.weights_only = !IsFloat(weights) && !scheme.is_integer();
    scheme.headroom = name == "int7"         ? Headroom::kSevenBits
                      : name == "int8_pairs" ? Headroom::kPairs
                                             : Headroom::kNone;
  }
  if (options.Has("bias_correction")) {
    const std::string kind = options.String("bias_correction");
    scheme.bias_correction = kind == "none"    ? BiasCorrection::kNone
                             : kind == "plain" ? BiasCorrection::kPlain
                                               : BiasCorrection::kIterative;
  }
  for (const auto& [name, flag] :
       {std::pair("symmetric", &scheme.symmetric),
        std::pair("per_channel", &scheme.per_channel),
        std::pair("power_of_two", &scheme.power_of_two),
        std::pair("fit_weights", &scheme.fit_weights),
        std::pair("row_scales", &scheme.row_scales),
        std::pair("keep_type", &scheme.keeps_type),
        std::pair("balanced_rounding", &scheme.balanced)}) {
    if (options.Has(name)) *flag = options.Bool(name);
  }
  if (options.Has("requantization")) {
    QMILL_ASSIGN_OR_RETURN(
        scheme.method, ParseRequantizeMethod(options.String("requantization")));
  }
  return scheme;
}

double Scheme::RoundScale(double scale) const {
  // Products of two scales stay normal in float32, as other formats store them.
  scale = std::max(scale, 0x1p-60);
  return power_of_two ? std::exp2(std::ceil(std::log2(scale)))
                      : static_cast<float>(scale);
}

absl::StatusOr<TensorType> Scheme::TypeOf(const Node& value) const {
  TensorType type{activations, value.shape()};
  if (!is_integer()) return type;
  QMILL_ASSIGN_OR_RETURN(Range range, RangeOfValue(value, activations));
  // Any scale holds a tensor of zeros; a small one keeps later biases precise.
  if (range == Range{}) range.max = 0x1p-8;
  const IntegerRange steps = IntegerRangeOf(activations);
  if (is_symmetric()) {
    type.quantization = Quantization::PerTensor(
        RoundScale(std::max(-range.min, range.max) / steps.max));
    return type;
  }
  const double scale =
      RoundScale((range.max - range.min) / (steps.max - steps.min));
  type.quantization = Quantization::PerTensor(
      scale, steps.Clamp(steps.min + std::llround(-range.min / scale)));
  return type;
}

}  // namespace qmill
