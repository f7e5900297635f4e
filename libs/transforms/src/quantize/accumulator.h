#ifndef QMILL_TRANSFORMS_QUANTIZE_ACCUMULATOR_H_
#define QMILL_TRANSFORMS_QUANTIZE_ACCUMULATOR_H_

#include <optional>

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

// `input` is the type in which the layer gets x. If `fold_for` is not null, it
// is the only type in which the result is needed, and arith_folded is wanted.
Accumulator QuantizeAccumulator(const Node& layer, const Scheme& scheme,
                                const TensorType& input,
                                const TensorType* fold_for);

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_QUANTIZE_ACCUMULATOR_H_
