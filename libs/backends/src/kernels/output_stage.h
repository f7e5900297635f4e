#ifndef QMILL_BACKENDS_KERNELS_OUTPUT_STAGE_H_
#define QMILL_BACKENDS_KERNELS_OUTPUT_STAGE_H_

#include <optional>

#include "kernels/simd.h"
#include "qmill/ir/requantization.h"

namespace qmill {

// Nothing for a type that the vector loops do not take.
std::optional<Element> ElementOf(ScalarType type);

// The ratios of `stage` for the given channels, in that order. Nothing if a
// value in `sums` could overflow a lane.
std::optional<LaneRatios> MakeLaneRatios(const Requantization& stage,
                                         const Ints& channels,
                                         IntegerRange sums);

// The node's clip or requantization. `sums` is the range of the values that
// enter it, which have no zero point. Nothing if the lanes cannot hold them.
std::optional<Epilogue> MakeEpilogue(const Node& node, const Ints& channels,
                                     IntegerRange sums);

// The requantization of int48 sums, as WideSums does it.
struct WideStage {
  // For the given channels. Nothing if doubles would not be exact.
  static std::optional<WideStage> Of(const Requantization& stage,
                                     const Ints& bias, const Ints& channels,
                                     int64_t largest_sum);

  Floats bias;
  Floats ratios;
  // It adds the zero point, and clamps.
  Epilogue epilogue;
};

// Channels for a stage with one ratio, and for one along a whole last axis.
Ints OneChannel();
Ints AllChannels(int64_t count);

// The values of a narrow type, less a zero point.
IntegerRange CenteredRange(ScalarType type, int64_t zero_point);

}  // namespace qmill

#endif  // QMILL_BACKENDS_KERNELS_OUTPUT_STAGE_H_
