#ifndef QMILL_TRANSFORMS_CALIBRATE_LOOPS_H_
#define QMILL_TRANSFORMS_CALIBRATE_LOOPS_H_

#include "qmill/ir/pass.h"

namespace qmill {

// Calibrates the body of each `scan` of a flat graph, on the steps that the
// data gives it.
absl::Status CalibrateLoops(Graph& graph, const Options& options,
                            const PassContext& context);

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_CALIBRATE_LOOPS_H_
