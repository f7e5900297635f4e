#ifndef QMILL_ANALYSIS_EVALUATION_H_
#define QMILL_ANALYSIS_EVALUATION_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "qmill/ir/data_source.h"
#include "qmill/ir/executor.h"
#include "qmill/ir/findings.h"
#include "qmill/ir/pass.h"

namespace qmill {

// Signal to noise of an approximation, gathered piece by piece.
class QMILL_API ErrorSum {
 public:
  void Add(absl::Span<const float> reference, absl::Span<const float> actual);
  void Add(const ErrorSum& other);
  // 10 log10(sum(reference^2) / sum(error^2)), limited to +-300 so that equal
  // data, and data that is not finite, give a number.
  double SqnrDb() const;
  double Mse() const { return count_ > 0 ? noise_ / count_ : 0; }
  double Mae() const { return count_ > 0 ? distance_ / count_ : 0; }
  ErrorFigures Figures() const { return {SqnrDb(), Mse(), Mae()}; }
  double signal() const { return signal_; }
  double noise() const { return noise_; }

 private:
  double signal_ = 0;
  double noise_ = 0;
  double distance_ = 0;
  int64_t count_ = 0;
};

// A model to evaluate: its graph, and an executor of it.
struct Runnable {
  const Graph& graph;
  Executor& executor;
};

struct EvaluationOptions {
  // A model to compare with. It gets the same real values, in its own types.
  const Runnable* against = nullptr;
  int64_t max_batches = INT64_MAX;
  // These may be null.
  Metric metric;
  std::function<void(absl::string_view task, int64_t done, int64_t total)>
      progress;
};

// `data` is in the input types of `model`.
QMILL_API absl::StatusOr<Evaluation> EvaluateModel(
    const Runnable& model, DataSource& data,
    const EvaluationOptions& options = {});

// What the holders of remote data run for EvaluateModel.
QMILL_API ShardTask EvaluationTask();

// Runs all the data. Gives out0, out1... with samples joined along axis 0, and
// after them the tensors of the nodes whose name or source name matches `glob`.
QMILL_API absl::StatusOr<NamedTensors> CollectOutputs(
    const Runnable& model, DataSource& data, const std::string& glob = "");

// The same, batch by batch. `rows` continue those of the same name, and last
// only as long as the call.
using RowSink =
    std::function<absl::Status(const std::string& name, const Tensor& rows)>;
QMILL_API absl::Status StreamOutputs(const Runnable& model, DataSource& data,
                                     const std::string& glob,
                                     const RowSink& sink);

}  // namespace qmill

#endif  // QMILL_ANALYSIS_EVALUATION_H_
