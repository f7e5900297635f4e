#ifndef QMILL_ANALYSIS_LAYER_ERRORS_H_
#define QMILL_ANALYSIS_LAYER_ERRORS_H_

#include "qmill/ir/findings.h"
#include "qmill/ir/pass.h"

namespace qmill {

// Runs both models on the context's data, which is in the types of `reference`:
// the simplified float model that `quantized` was compiled from. Layers that
// only move or convert data are left out. The names and the evaluation are left
// for the caller to fill in.
QMILL_API absl::StatusOr<Findings> AnalyzeLayers(const Graph& quantized,
                                                 const Graph& reference,
                                                 PassContext& context);

// A copy with each layer's figures as annotations: error.sqnr_db, error.mse,
// error.mae and error.clipped, and error.isolated_sqnr_db and so on.
QMILL_API absl::StatusOr<Graph> AttachLayerErrors(
    const Graph& quantized, absl::Span<const LayerError> errors);

}  // namespace qmill

#endif  // QMILL_ANALYSIS_LAYER_ERRORS_H_
