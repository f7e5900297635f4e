#include "qmill/ir/requantization.h"

#include <array>
#include <cstdlib>

namespace qmill {
namespace {

constexpr std::array<const char*, 4> kMethodNames = {
    "double_round", "single_round", "fractional_zero", "arith_folded"};

// The fractional zero point leaves room in 64 bits for the product beside it.
bool FractionalZeroFits(int64_t zero_point, int64_t shift) {
  return std::abs(zero_point) <= (int64_t{1} << 60) >> shift;
}

}  // namespace

absl::string_view NameOf(RequantizeMethod method) {
  return kMethodNames[static_cast<size_t>(method)];
}

std::vector<std::string> RequantizeMethodNames() {
  return {kMethodNames.begin(), kMethodNames.end()};
}

absl::StatusOr<RequantizeMethod> ParseRequantizeMethod(absl::string_view name) {
  for (size_t i = 0; i < kMethodNames.size(); ++i) {
    if (name == kMethodNames[i]) return static_cast<RequantizeMethod>(i);
  }
  return UnknownName("requantization method", name, RequantizeMethodNames());
}

absl::StatusOr<Requantization> Requantization::Between(const TensorType& from,
                                                       const TensorType& to,
                                                       RequantizeMethod method,
                                                       int64_t divisor) {
  QMILL_RETURN_IF_ERROR(from.Validate());
  QMILL_RETURN_IF_ERROR(to.Validate());
  const Quantization& source = from.quantization;
  QMILL_REQUIRE(!source.empty() && !to.quantization.empty() &&
                    !to.quantization.per_channel(),
                "requantizing needs scales on the source, and one scale on "
                "the result");
  QMILL_REQUIRE(!source.per_channel() || source.axis == from.rank() - 1,
                "requantizing needs its channels on the last axis");
  if (method == RequantizeMethod::kArithFolded) {
    method = RequantizeMethod::kFractionalZero;
  }
  const bool from_int48 = from.scalar == ScalarType::kInt48;
  Requantization result{
      .to = to.scalar,
      .method = from_int48 ? RequantizeMethod::kSingleRound : method,
      .source_zero_point = source.zero_point(),
      .output_zero_point = to.quantization.zero_point(),
      .clamp = IntegerRangeOf(to.scalar),
      .quantization = to.quantization};
  for (int64_t c = 0; c < std::ssize(source.scales); ++c) {
    QMILL_REQUIRE(source.zero_point(c) == source.zero_point(),
                  "requantizing needs one zero point for all channels");
    FixedPoint ratio = FixedPoint::FromRatio(source.scale(c) * divisor /
                                             to.quantization.scale())
                           .DividedBy(divisor);
    if (from_int48) ratio = ratio.To16Bit();
    while (result.method == RequantizeMethod::kFractionalZero &&
           ratio.shift > 2 &&
           !FractionalZeroFits(result.output_zero_point, ratio.shift)) {
      ratio = {(ratio.multiplier + 1) / 2, ratio.shift - 1};
    }
    result.multipliers.push_back(ratio.multiplier);
    result.shifts.push_back(ratio.shift);
  }
  QMILL_RETURN_IF_ERROR(result.Validate(from));
  return result;
}

std::optional<Requantization> Requantization::Of(const Node& node) {
  if (!node.op().Has(kOutputStage) || !node.Has("to")) return std::nullopt;
  const auto to = ParseScalarType(node.String("to"));
  const auto method = ParseRequantizeMethod(node.String("method"));
  if (!to.ok() || !method.ok()) return std::nullopt;
  const Ints& clamp = node.IntList("clamp");
  return Requantization{.to = *to,
                        .method = *method,
                        .multipliers = node.IntList("multiplier"),
                        .shifts = node.IntList("shift"),
                        .source_zero_point = node.Int("source_zero_point"),
                        .output_zero_point = node.Int("output_zero_point"),
                        .clamp = clamp.size() == 2
                                     ? IntegerRange{clamp[0], clamp[1]}
                                     : IntegerRangeOf(*to),
                        .quantization = node.spec().quantization};
}

void Requantization::AttachTo(NodeSpec& spec) const {
  Attributes& attributes = spec.attributes;
  attributes["to"] = std::string(NameOf(to));
  attributes["multiplier"] = multipliers;
  attributes["shift"] = shifts;
  const auto set_unless = [&](bool is_default, const char* name,
                              Attribute value) {
    attributes.erase(name);
    if (!is_default) attributes.emplace(name, std::move(value));
  };
  set_unless(method == RequantizeMethod::kDoubleRound, "method",
             std::string(NameOf(method)));
  set_unless(source_zero_point == 0, "source_zero_point", source_zero_point);
  set_unless(output_zero_point == 0, "output_zero_point", output_zero_point);
  set_unless(clamp == IntegerRangeOf(to), "clamp", Ints{clamp.min, clamp.max});
  spec.quantization = quantization;
}

absl::Status Requantization::Validate(const TensorType& source) const {
  QMILL_REQUIRE(IsNarrow(to), "cannot requantize to ", NameOf(to));
  QMILL_REQUIRE(IsNarrow(source.scalar) || IsWide(source.scalar),
                "cannot requantize from ", NameOf(source.scalar));
  QMILL_REQUIRE(
      multipliers.size() == shifts.size() &&
          (shifts.size() == 1 || std::ssize(shifts) == source.channels()),
      "expected 1 or ", source.channels(), " multipliers and shifts");
  const IntegerRange range = IntegerRangeOf(to);
  QMILL_REQUIRE(range.Contains(clamp.min) && range.Contains(clamp.max) &&
                    clamp.min <= clamp.max,
                "the clamp is not a range of ", NameOf(to));
  QMILL_REQUIRE(
      range.Contains(output_zero_point) &&
          IntegerRangeOf(ScalarType::kInt16).Contains(source_zero_point),
      "a zero point is out of range");
  const bool from_int48 = source.scalar == ScalarType::kInt48;
  QMILL_REQUIRE(!from_int48 || method == RequantizeMethod::kSingleRound,
                "int48 is requantized by single_round only");
  const int64_t largest = from_int48 ? INT16_MAX : INT32_MAX;
  for (size_t c = 0; c < shifts.size(); ++c) {
    QMILL_REQUIRE(shifts[c] >= 2 && shifts[c] <= 62, "shift ", shifts[c],
                  " is outside 2 to 62");
    QMILL_REQUIRE(multipliers[c] >= 0 && multipliers[c] <= largest,
                  "multiplier ", multipliers[c], " is outside 0 to ", largest);
    QMILL_REQUIRE(method != RequantizeMethod::kFractionalZero ||
                      FractionalZeroFits(output_zero_point, shifts[c]),
                  "the fractional zero point does not fit with shift ",
                  shifts[c]);
    QMILL_REQUIRE(method != RequantizeMethod::kArithFolded ||
                      (multipliers[c] == 1 && output_zero_point == 0),
                  "arith_folded has multiplier 1 and no zero point");
  }
  return absl::OkStatus();
}

int64_t Requantization::Apply(int64_t x, int64_t channel) const {
  if (shifts.size() == 1) channel = 0;
  const int64_t m = multipliers[channel];
  const int64_t s = shifts[channel];
  x -= source_zero_point;
  switch (method) {
    case RequantizeMethod::kDoubleRound:
      return clamp.Clamp(output_zero_point + DoubleRound(x, m, s));
    case RequantizeMethod::kSingleRound:
      return clamp.Clamp(output_zero_point + SingleRound(x, m, s));
    case RequantizeMethod::kFractionalZero:
    case RequantizeMethod::kArithFolded:
      break;
  }
  return clamp.Clamp(ShiftTiesToEven(x * m + (output_zero_point << s), s));
}

bool Requantization::HasUnitRatio() const {
  for (size_t c = 0; c < shifts.size(); ++c) {
    if (multipliers[c] != int64_t{1} << shifts[c]) return false;
  }
  return true;
}

}  // namespace qmill
