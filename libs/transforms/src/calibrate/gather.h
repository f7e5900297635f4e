#ifndef QMILL_TRANSFORMS_CALIBRATE_GATHER_H_
#define QMILL_TRANSFORMS_CALIBRATE_GATHER_H_

#include "calibrate/statistics.h"
#include "qmill/ir/pass.h"

namespace qmill {

// Runs the context's data through a flat graph. The result is the same for any
// threads or shards. Without `with_bins`, histograms know little more than the
// extremes.
absl::StatusOr<Statistics> GatherStatistics(const Graph& graph, bool with_bins,
                                            PassContext& context);

// What the holders of remote data run for it.
ShardTask GatheringTask();

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_CALIBRATE_GATHER_H_
