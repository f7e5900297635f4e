#ifndef QMILL_TRANSFORMS_DECODER_ROUNDING_H_
#define QMILL_TRANSFORMS_DECODER_ROUNDING_H_

#include <optional>

#include "qmill/ir/panels.h"
#include "quantize/matrix.h"

// Rounds a dense layer's weights into Panels, for an input that is rotated.
namespace qmill {

// The block of that rotation.
int64_t RotationFor(int64_t depth);

// How the weights of a filter can make up for one another's errors, given the
// layer's inputs: row j has what each later weight's error takes from weight j.
// Nothing if the inputs say nothing.
absl::StatusOr<std::optional<Matrix>> FeedbackFor(
    absl::Span<const Tensor> inputs, int threads);

// `weights` is [filters, depth] and finite. Without feedback, each is rounded
// to the nearest.
absl::StatusOr<Panels> RoundToPanels(const Tensor& weights, int bits,
                                     const std::optional<Matrix>& feedback,
                                     int threads);

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_DECODER_ROUNDING_H_
