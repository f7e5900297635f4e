#ifndef QMILL_TRANSFORMS_QUANTIZE_ACCUMULATOR_H_
#define QMILL_TRANSFORMS_QUANTIZE_ACCUMULATOR_H_

#include <optional>

#include "quantize/fit.h"
#include "quantize/scheme.h"

namespace qmill {

// The integer parameters of a convolution or a dense layer.
struct Accumulator {
  Tensor weights;
  Tensor bias;
  // The scales of the sum, whose channels are on the last axis.
  Quantization sum;
  // Set if the weights and bias were made for a requantization that only
  // shifts.
  std::optional<Requantization> folded;
};

struct AccumulatorSetting {
  // The type in which the layer gets x.
  TensorType input;
  // The only type in which the result is needed, if arith_folded is wanted.
  std::optional<TensorType> fold_for;
  // Needed if the scheme replays data.
  LayerInputs seen;
  int threads = 1;
};

absl::StatusOr<Accumulator> QuantizeAccumulator(
    const Node& layer, const Scheme& scheme, const AccumulatorSetting& setting);

// Weights alone, with a scale for each index of their first axis. They must be
// finite, and not empty.
absl::StatusOr<Tensor> QuantizeWeights(const Tensor& exact,
                                       const Scheme& scheme, int threads);

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_QUANTIZE_ACCUMULATOR_H_
