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

 private:
  double signal_ = 0;
  double noise_ = 0;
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

// Whether the node's name or a source name matches a shell pattern, or is it.
bool MatchesGlob(const Node& node, const std::string& glob);

}  // namespace qmill

#endif  // QMILL_ANALYSIS_EVALUATION_H_
