#ifndef QMILL_TRANSFORMS_QUANTIZE_CHECK_FIT_H_
#define QMILL_TRANSFORMS_QUANTIZE_CHECK_FIT_H_

#include "qmill/ir/pass.h"

namespace qmill {

// The pass `quantize` with `check_fit`. A fit lowers each layer's own error,
// which need not lower the model's.
absl::StatusOr<Graph> QuantizeAndCheckFit(const Graph& calibrated,
                                          const Options& options,
                                          PassContext& context);

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_QUANTIZE_CHECK_FIT_H_
