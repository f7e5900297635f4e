#ifndef QMILL_TRANSFORMS_QUANTIZE_SOUND_H_
#define QMILL_TRANSFORMS_QUANTIZE_SOUND_H_

#include "qmill/ir/pass.h"

namespace qmill {

// The pass `quantize` with `sound_db`: plain int8 if that reaches it on samples
// that set no range, and else with layers rotated and raised until it does.
absl::StatusOr<Graph> QuantizeSoundly(const Graph& calibrated,
                                      const Options& options,
                                      PassContext& context);

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_QUANTIZE_SOUND_H_
