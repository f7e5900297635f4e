#include <map>

#include "passes.h"
#include "qmill/analysis/counts.h"
#include "qmill/analysis/histogram.h"

namespace qmill {
namespace {

using Histograms = std::map<std::string, Histogram>;

absl::StatusOr<Histograms> Observe(const Graph& graph, bool with_bins,
                                   PassContext& context) {
  QMILL_ASSIGN_OR_RETURN(const auto executor, context.make_executor(graph));
  Histograms histograms;
  const Observer observer = [&](const Node& node, const Tensor& value) {
    if (value.scalar() != ScalarType::kFloat32) return;
    histograms.try_emplace(node.name(), with_bins)
        .first->second.Add(
            {value.data<float>(), static_cast<size_t>(value.size())});
  };
  DataSource& data = *context.data;
  for (int64_t i = 0; i < data.size(); ++i) {
    QMILL_ASSIGN_OR_RETURN(const Batch batch, data.Read(i));
    QMILL_RETURN_IF_ERROR(executor->Run(batch.inputs, observer));
    context.progress("calibrating", i + 1, data.size());
  }
  return histograms;
}

absl::StatusOr<bool> Calibrate(Graph& graph, const Options& options,
                               PassContext& context) {
  if (IsQuantized(graph)) return false;
  QMILL_REQUIRE(context.data != nullptr && context.data->size() > 0,
                "a float model needs calibration data; pass some with -c");
  QMILL_ASSIGN_OR_RETURN(Graph flat, InlineRegions(graph));
  QMILL_ASSIGN_OR_RETURN(
      const Histograms histograms,
      Observe(flat, options.String("method") == "mse", context));
  for (const Node* node : flat.nodes()) {
    const auto it = histograms.find(node->name());
    if (it == histograms.end()) continue;
    const Range observed = it->second.extremes();
    const Range range = it->second.LeastSquaresRange(8);
    flat.Annotate(*node, annotation::kObserved,
                  Floats{observed.min, observed.max});
    flat.Annotate(*node, annotation::kRange, Floats{range.min, range.max});
    if (!it->second.all_finite()) {
      flat.Annotate(*node, annotation::kNotFinite, 1);
      context.warn(absl::StrCat(node->Describe(),
                                " gave an infinity or a NaN in calibration"));
    } else if (observed == Range{} && !node->op().Has(kMovesData)) {
      context.warn(absl::StrCat(node->Describe(),
                                " was 0 for every calibration sample"));
    }
  }
  graph = std::move(flat);
  return true;
}

}  // namespace

PassDef CalibratePass() {
  return {"calibrate",
          "Finds the range of each tensor, in one pass over the data",
          Calibrate,
          {{"method",
            OptionKind::kString,
            "mse",
            "The whole range, or the one with the least squared error",
            {"minmax", "mse"}}}};
}

}  // namespace qmill
