#ifndef QMILL_ANALYSIS_EVALUATION_H_
#define QMILL_ANALYSIS_EVALUATION_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "qmill/ir/data_source.h"
#include "qmill/ir/executor.h"

namespace qmill {

// Signal to noise of an approximation, gathered piece by piece.
class ErrorSum {
 public:
  void Add(absl::Span<const float> reference, absl::Span<const float> actual);
  // 10 log10(sum(reference^2) / sum(error^2)), limited to +-300 so that equal
  // data, and data that is not finite, give a number.
  double SqnrDb() const;
  double Mse() const { return count_ > 0 ? noise_ / count_ : 0; }
  double Mae() const { return count_ > 0 ? distance_ / count_ : 0; }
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

struct Evaluation {
  int64_t samples = 0;
  // The share of labelled samples whose first output peaks at their label.
  std::optional<double> top1;
  // Against the other model: the SQNR of each output and of the worst, and the
  // share of samples on which their first outputs peak at the same place.
  Floats output_sqnr_db;
  std::optional<double> sqnr_db;
  std::optional<double> agreement;
  // One for each input whose data is unlike what the model was calibrated on.
  std::vector<std::string> warnings;
};

struct EvaluationOptions {
  // A model to compare with. It gets the same real values, in its own types.
  const Runnable* against = nullptr;
  int64_t max_batches = INT64_MAX;
};

// `data` is in the input types of `model`.
absl::StatusOr<Evaluation> EvaluateModel(const Runnable& model,
                                         DataSource& data,
                                         const EvaluationOptions& options = {});

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

// Runs all the data. Gives out0, out1... with samples joined along axis 0, and
// after them the tensors of the nodes whose name or source name matches `glob`.
absl::StatusOr<NamedTensors> CollectOutputs(const Runnable& model,
                                            DataSource& data,
                                            const std::string& glob = "");

// The same real values as `batch` has, in the input types of `graph`.
absl::StatusOr<std::vector<Tensor>> InputsFor(const Graph& graph,
                                              const Batch& batch);
// An output's real values, without those of the repeats that fill a batch.
std::vector<float> RealSamples(const Tensor& output, const Batch& batch);
// How many samples of the batch have scores that peak at their label.
int64_t CountCorrect(absl::Span<const float> scores, const Batch& batch);

}  // namespace qmill

#endif  // QMILL_ANALYSIS_EVALUATION_H_
