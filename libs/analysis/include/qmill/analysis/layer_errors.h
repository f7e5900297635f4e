#ifndef QMILL_ANALYSIS_LAYER_ERRORS_H_
#define QMILL_ANALYSIS_LAYER_ERRORS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "qmill/analysis/evaluation.h"
#include "qmill/analysis/histogram.h"
#include "qmill/ir/pass.h"

namespace qmill {
namespace annotation {

// Floats: what each channel of the node has been multiplied by, against the
// source model. Empty if its channels are not on the last axis.
inline constexpr char kChannelGains[] = "channel_gains";

}  // namespace annotation

// How far one layer of a quantized model is from the float model.
struct LayerError {
  // The node's name, operator and backend in the quantized model.
  std::string name;
  std::string op;
  std::string backend;
  // A `match` for it in the overrides of `quantize`.
  std::string glob;
  // The type that it computes in, and that of its weights if it has any.
  ScalarType precision;
  std::optional<ScalarType> weights;
  // In the running model, with the errors of all earlier layers.
  ErrorSum accumulated;
  // With the float model's values at its inputs.
  ErrorSum isolated;
  // What an integer result can hold, and the share of float values beyond it.
  std::optional<Range> range;
  double clipped = 0;
  Histogram float_values;
};

// Runs both models on the context's data, which is in the types of `reference`:
// the simplified float model that `quantized` was compiled from. Layers come in
// execution order. Those that only move or convert data are left out.
absl::StatusOr<std::vector<LayerError>> AnalyzeLayerErrors(
    const Graph& quantized, const Graph& reference, PassContext& context);

// A copy with each layer's figures as annotations: error.sqnr_db, error.mse,
// error.mae and error.clipped, and error.isolated_sqnr_db and so on.
absl::StatusOr<Graph> AttachLayerErrors(const Graph& quantized,
                                        absl::Span<const LayerError> errors);

}  // namespace qmill

#endif  // QMILL_ANALYSIS_LAYER_ERRORS_H_
