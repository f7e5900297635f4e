#ifndef QMILL_ANALYSIS_INTERNAL_BATCHES_H_
#define QMILL_ANALYSIS_INTERNAL_BATCHES_H_

#include <vector>

#include "qmill/ir/data_source.h"
#include "qmill/ir/graph.h"

// Taking a batch to a model, and scoring what it gives.

namespace qmill {

// The same real values as `batch` has, in the input types of `graph`.
absl::StatusOr<std::vector<Tensor>> InputsFor(const Graph& graph,
                                              const Batch& batch);

// Those of the outputs that are no state.
std::vector<TensorType> PlainOutputTypes(const Graph& graph);

// An output's real values, without those of the repeats that fill a batch.
std::vector<float> RealSamples(const Tensor& output, const Batch& batch);

// The stored values without those repeats. A scalar becomes one row.
Tensor RowsOf(const Tensor& tensor, const Batch& batch);

// The place of the greatest score of one sample among `samples`.
int64_t Peak(absl::Span<const float> values, int64_t sample, int64_t samples);

// How many samples of the batch have scores that peak at their label.
int64_t CountCorrect(absl::Span<const float> scores, const Batch& batch);

}  // namespace qmill

#endif  // QMILL_ANALYSIS_INTERNAL_BATCHES_H_
