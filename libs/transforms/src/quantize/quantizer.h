#ifndef QMILL_TRANSFORMS_QUANTIZE_QUANTIZER_H_
#define QMILL_TRANSFORMS_QUANTIZE_QUANTIZER_H_

#include <map>

#include "qmill/ir/pass.h"
#include "quantize/accumulator.h"
#include "quantize/plan.h"

namespace qmill {

// A layer's integers, and the scale of the input that they are for.
struct GivenLayer {
  Quantization input;
  Accumulator parts;
};

// What is settled before a graph is quantized. Maps are by its nodes.
struct Givens {
  // The most batches that a layer is fitted to.
  int64_t fit_samples = 0;
  std::map<const Node*, TensorType> input_types;
  std::map<const Node*, GivenLayer> layers;
};

// The quantized graph that a plan describes.
absl::StatusOr<Graph> BuildQuantized(const Graph& prepared, const Plan& plan,
                                     const Givens& givens,
                                     PassContext& context);

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_QUANTIZE_QUANTIZER_H_
