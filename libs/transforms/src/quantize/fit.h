#ifndef QMILL_TRANSFORMS_QUANTIZE_FIT_H_
#define QMILL_TRANSFORMS_QUANTIZE_FIT_H_

#include "qmill/ir/graph.h"

namespace qmill {

// The input of a layer for each batch: in the float model, and in the model as
// it is quantized so far.
struct LayerInputs {
  absl::Span<const Tensor> exact;
  absl::Span<const Tensor> quantized;
};

// Brings the output of a quantized convolution or dense layer closest to that
// of the float `layer`, by least squares. With a `limit` other than 0, it
// chooses the integers of `weights` anew, in their scales and within that
// limit. Gives what to add to each bias.
absl::StatusOr<Floats> FitLayer(const Node& layer, const LayerInputs& inputs,
                                int limit, int threads, Tensor& weights);

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_QUANTIZE_FIT_H_
