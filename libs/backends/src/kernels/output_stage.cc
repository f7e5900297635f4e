#include "kernels/output_stage.h"

#include <algorithm>
#include <cmath>

#include "kernels/float_line.h"
#include "kernels/kernels.h"
#include "qmill/ir/operators.h"

namespace qmill {
namespace {

// A channel with fewer results in a run does not repay the search for a line.
constexpr int64_t kResultsWorthALine = 32;

void AddFloatLines(IntegerRange sums, Epilogue& epilogue) {
  LaneRatios& ratios = epilogue.ratios;
  const IntegerRange results{std::min(epilogue.min - epilogue.zero_point, 0),
                             std::max(epilogue.max - epilogue.zero_point, 0)};
  for (size_t c = 0; c < ratios.multiplier.size(); ++c) {
    const FloatLine line =
        FindFloatLine(
            {ratios.multiplier[c], 32 + ratios.right[c]},
            {ratios.addend[0][c % 2][c / 2], ratios.addend[1][c % 2][c / 2]},
            sums, results)
            .value_or(FloatLine{NAN, 0});
    ratios.slope.push_back(line.slope);
    ratios.intercept.push_back(line.intercept);
  }
}

}  // namespace

std::optional<Element> ElementOf(ScalarType type) {
  switch (type) {
    case ScalarType::kInt4:
    case ScalarType::kInt8:
      return Element::kInt8;
    case ScalarType::kUint8:
      return Element::kUint8;
    case ScalarType::kInt16:
      return Element::kInt16;
    case ScalarType::kInt32:
      return Element::kInt32;
    case ScalarType::kFloat32:
      return Element::kFloat;
    default:
      return std::nullopt;
  }
}

std::optional<LaneRatios> MakeLaneRatios(const Requantization& stage,
                                         const Ints& channels,
                                         IntegerRange sums) {
  LaneRatios ratios{Rounding::kPlain};
  for (auto* lanes : {&ratios.left, &ratios.multiplier, &ratios.right})
    lanes->reserve(channels.size());
  for (auto& by_parity : ratios.addend) {
    for (auto& lanes : by_parity) lanes.reserve(channels.size() / 2);
  }
  for (const int64_t channel : channels) {
    int64_t multiplier =
        stage.multipliers[stage.shifts.size() > 1 ? channel : 0];
    int64_t shift = stage.shifts[stage.shifts.size() > 1 ? channel : 0];
    const bool rounds_twice =
        stage.method == RequantizeMethod::kDoubleRound && shift > 31;
    // Taking the high half shifts by 32. What the shift lacks of that goes into
    // the multiplier while it has room, and then into x.
    for (; shift < 32 && multiplier < 1 << 30; ++shift) multiplier *= 2;
    const int64_t left = std::max<int64_t>(32 - shift, 0);
    if (sums.min < INT32_MIN >> left || sums.max > INT32_MAX >> left) {
      return std::nullopt;
    }
    const int64_t half = int64_t{1} << (shift + left - 1);
    const int64_t nudge = rounds_twice ? 1 << 30 : 0;
    ratios.addend[0][ratios.left.size() % 2].push_back(half + nudge);
    ratios.addend[1][ratios.left.size() % 2].push_back(half - nudge);
    ratios.left.push_back(left);
    ratios.multiplier.push_back(multiplier);
    ratios.right.push_back(shift + left - 32);
    // After a ReLU, it does not matter how negative sums are rounded.
    if (rounds_twice && stage.clamp.min < stage.output_zero_point) {
      ratios.rounding = std::max(ratios.rounding, Rounding::kSigned);
    }
    if (left > 0) ratios.rounding = Rounding::kGeneral;
  }
  if (stage.method == RequantizeMethod::kFractionalZero ||
      stage.method == RequantizeMethod::kArithFolded) {
    ratios.rounding = Rounding::kTiesToEven;
  }
  ratios.only_shifts = ratios.rounding <= Rounding::kSigned &&
                       stage.shifts.size() == 1 &&
                       ratios.multiplier[0] == 1 << 30 &&
                       ratios.right[0] < 28 && sums.max <= 1 << 30;
  return ratios;
}

std::optional<Epilogue> MakeEpilogue(const Node& node, const Ints& channels,
                                     IntegerRange sums) {
  const std::optional<Element> element = ElementOf(node.scalar());
  if (!element) return std::nullopt;
  Epilogue epilogue{*element};
  epilogue.float_min = ClipOf(node).min;
  epilogue.float_max = ClipOf(node).max;
  const std::optional<Requantization> stage = Requantization::Of(node);
  if (!stage) return epilogue;

  // A `rescale` has taken its zero point off as it loaded.
  if (stage->source_zero_point != 0 && !node.Is("rescale")) return std::nullopt;
  std::optional<LaneRatios> ratios = MakeLaneRatios(*stage, channels, sums);
  if (!ratios) return std::nullopt;
  epilogue.ratios = *std::move(ratios);
  epilogue.zero_point = stage->output_zero_point;
  epilogue.min = stage->clamp.min;
  epilogue.max = stage->clamp.max;
  if (*element == Element::kInt8 &&
      epilogue.ratios.rounding <= Rounding::kSigned &&
      node.tensor().elements() >= kResultsWorthALine * std::ssize(channels)) {
    AddFloatLines(sums, epilogue);
  }
  return epilogue;
}

std::optional<WideStage> WideStage::Of(const Requantization& stage,
                                       const Ints& bias, const Ints& channels,
                                       int64_t largest_sum) {
  if (stage.source_zero_point != 0 || largest_sum >= int64_t{1} << 47)
    return std::nullopt;
  WideStage wide{
      .epilogue = {.element = *ElementOf(stage.to),
                   .zero_point = static_cast<int32_t>(stage.output_zero_point),
                   .min = static_cast<int32_t>(stage.clamp.min),
                   .max = static_cast<int32_t>(stage.clamp.max)}};
  for (const int64_t channel : channels) {
    const size_t i = stage.shifts.size() > 1 ? channel : 0;
    const auto multiplier = static_cast<double>(stage.multipliers[i]);
    // Up to that shift, a product too long for a double saturates anyway.
    if (stage.shifts[i] > 52 ||
        (stage.shifts[i] > 34 && multiplier * largest_sum >= 0x1p52))
      return std::nullopt;
    wide.bias.push_back(bias[channel]);
    wide.ratios.push_back(std::ldexp(multiplier, -stage.shifts[i]));
  }
  return wide;
}

Ints OneChannel() { return Ints(kMaxLanes); }

Ints AllChannels(int64_t count) {
  Ints channels(RoundUp(count, kMaxLanes));
  for (int64_t c = 0; c < count; ++c) channels[c] = c;
  return channels;
}

IntegerRange CenteredRange(ScalarType type, int64_t zero_point) {
  // An int4 lies in a byte, which a damaged file may have filled.
  const IntegerRange range =
      IntegerRangeOf(type == ScalarType::kInt4 ? ScalarType::kInt8 : type);
  return {range.min - zero_point, range.max - zero_point};
}

}  // namespace qmill
