#ifndef QMILL_ANALYSIS_INTERNAL_METRIC_ROWS_H_
#define QMILL_ANALYSIS_INTERNAL_METRIC_ROWS_H_

#include <vector>

#include "qmill/ir/data_source.h"
#include "qmill/ir/graph.h"
#include "qmill/ir/metric.h"

namespace qmill {

// The elements of each output, as a metric gets them.
using OutputRows = std::vector<std::vector<char>>;

// Without the repeats that fill a batch.
OutputRows RowsForMetric(absl::Span<const Tensor> outputs, const Batch& batch);

// Joins what a model gave, batch by batch, for a metric.
class MetricRows {
 public:
  // `labels` has one for each sample or none, and `reference` may be empty.
  void Add(int64_t samples, const Ints& labels, const OutputRows& outputs,
           const OutputRows& reference);
  // Both sets of outputs get the names of the model's. `reference` may be null.
  absl::StatusOr<double> Judge(const Metric& metric, const Graph& model,
                               const Graph* reference) const;

 private:
  OutputRows outputs_;
  OutputRows reference_;
  Ints labels_;
};

}  // namespace qmill

#endif  // QMILL_ANALYSIS_INTERNAL_METRIC_ROWS_H_
