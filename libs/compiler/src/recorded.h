#ifndef QMILL_COMPILER_RECORDED_H_
#define QMILL_COMPILER_RECORDED_H_

#include <utility>
#include <vector>

#include "internal/batches.h"
#include "internal/stream.h"

namespace qmill::compiler {

// Gives again, in order, what a model gave on some data. Its session, with a
// packed copy of the weights, is then gone before another's is made.
class Recorded : public Executor {
 public:
  absl::Status Record(const Graph& graph, DataSource& data,
                      const ExecutorFactory& make_executor) {
    QMILL_ASSIGN_OR_RETURN(const auto executor, make_executor(graph));
    Stream stream(graph, *executor);
    // Nothing that is played back depends on the states.
    std::vector<Tensor> outputs(graph.output_types().begin(),
                                graph.output_types().end());
    for (int64_t i = 0; i < data.size(); ++i) {
      QMILL_ASSIGN_OR_RETURN(const Batch batch, data.Read(i));
      QMILL_RETURN_IF_ERROR(stream.Run(batch, /*follows=*/i > 0));
      for (const int64_t position : PlainOutputsOf(graph))
        outputs[position] = executor->outputs()[position].Clone();
      runs_.push_back(outputs);
    }
    return absl::OkStatus();
  }

  absl::Status Run(absl::Span<const Tensor>, const Observer&) override {
    QMILL_REQUIRE(played_ < runs_.size(), "no more runs were recorded");
    outputs_ = runs_[played_++];
    return absl::OkStatus();
  }
  absl::Span<const Tensor> outputs() const override { return outputs_; }

 private:
  std::vector<std::vector<Tensor>> runs_;
  size_t played_ = 0;
  absl::Span<const Tensor> outputs_;
};

}  // namespace qmill::compiler

#endif  // QMILL_COMPILER_RECORDED_H_
