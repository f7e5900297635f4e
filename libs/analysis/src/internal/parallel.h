#ifndef QMILL_ANALYSIS_INTERNAL_PARALLEL_H_
#define QMILL_ANALYSIS_INTERNAL_PARALLEL_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "qmill/ir/pass.h"

// Work on several threads, with results that do not depend on their number.
// `worker` is below `threads`, and no two calls have the same one at once.
namespace qmill {

// One for each worker that the context allows and that many tasks can use.
absl::StatusOr<std::vector<std::unique_ptr<Executor>>> MakeExecutors(
    const Graph& graph, int64_t tasks, const PassContext& context);

// Calls `task` for each index. The error is that of the lowest one that failed.
absl::Status ParallelFor(
    int64_t count, int threads,
    const std::function<absl::Status(int worker, int64_t index)>& task);

// Reads the first `count` batches in order, and calls `work` on several at
// once. `commit` follows each on the same worker, alone and in batch order.
absl::Status ForEachBatch(
    DataSource& data, int64_t count, int threads,
    const std::function<absl::Status(int worker, int64_t index, const Batch&)>&
        work,
    const std::function<void(int worker, int64_t index)>& commit);

}  // namespace qmill

#endif  // QMILL_ANALYSIS_INTERNAL_PARALLEL_H_
