#ifndef QMILL_ANALYSIS_INTERNAL_STREAM_H_
#define QMILL_ANALYSIS_INTERNAL_STREAM_H_

#include <memory>
#include <vector>

#include "qmill/ir/data_source.h"
#include "qmill/ir/executor.h"
#include "qmill/ir/states.h"

// Running a model on batches, with its states fed back.
namespace qmill {

// All of the graph's inputs for a batch that is run on its own.
absl::StatusOr<std::vector<Tensor>> StartingInputs(const Graph& graph,
                                                   const Batch& batch);

class Stream {
 public:
  // `executor` runs `graph`, and both outlive this.
  Stream(const Graph& graph, Executor& executor);

  // `follows` says that the last run was of the batch before this one.
  absl::Status Run(const Batch& batch, bool follows,
                   const Observer& observer = {});
  // Those that are no state.
  absl::Span<const Tensor> outputs() const { return outputs_; }
  // By name, as the last run left them.
  std::map<std::string, Tensor> CopyStates() const;

 private:
  const Graph& graph_;
  Executor& executor_;
  std::vector<State> states_;
  Ints plain_outputs_;
  std::vector<Tensor> outputs_;
};

// The same data, with Batch::states as `graph` has them at each step. Its
// batches can then be read in any order, and by any number of workers.
std::unique_ptr<DataSource> WithStates(std::shared_ptr<DataSource> data,
                                       Graph graph,
                                       std::unique_ptr<Executor> executor);

}  // namespace qmill

#endif  // QMILL_ANALYSIS_INTERNAL_STREAM_H_
