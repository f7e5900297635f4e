#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "passes.h"
#include "qmill/analysis/counts.h"
#include "qmill/ir/file.h"
#include "quantize/entry_points.h"
#include "quantize/quantize.h"
#include "quantize/scheme.h"
#include "quantize/search.h"
#include "quantize/sound.h"

namespace qmill {
namespace {

absl::Status Tell(const Raised& raised, const Goal& goal,
                  const Options& options, const PassContext& context) {
  const Score& score = raised.score;
  std::string figures = absl::StrFormat("%.1f dB", score.db);
  if (goal.max_top1_drop) {
    absl::StrAppendFormat(&figures, " and a top-1 drop of %.2f points",
                          score.top1_drop);
  }
  if (goal.target_metric) {
    absl::StrAppendFormat(&figures,
                          " and a metric of %.4g (the target is %.4g)",
                          score.metric, *goal.target_metric);
  }
  if (!goal.IsMetBy(score)) {
    context.warn(absl::StrFormat(
        "the target is out of reach: the best that mixed-precision found is "
        "%s (%.1f dB with its margin for new data). Allow more 'types', or "
        "loosen the overrides or 'io' that hold it back",
        figures, score.assured_db));
  }
  const std::string summary =
      absl::StrCat(raised.Summary(), ", for ", figures, "\n");
  const std::string yaml = raised.Overrides(options);
  context.print(absl::StrCat("mixed-precision ", summary,
                             options.Has("save") ? "" : yaml));
  return options.Has("save")
             ? WriteFile(options.String("save"), "# qmill " + summary + yaml)
             : absl::OkStatus();
}

absl::StatusOr<double> TargetOfMetric(const Graph& exact,
                                      const Options& options,
                                      const Scorer& scorer) {
  constexpr double kShareToLose = 0.01;
  if (options.Has("target_metric")) return options.Float("target_metric");
  QMILL_ASSIGN_OR_RETURN(const Score best, scorer.Measure(exact));
  QMILL_REQUIRE(best.metric != 0 && std::isfinite(best.metric),
                "the float model's metric is ", best.metric,
                ", which gives no target; name one with 'target_metric'");
  return best.metric - kShareToLose * std::fabs(best.metric);
}

absl::StatusOr<bool> MixPrecisions(Graph& graph, const Options& options,
                                   PassContext& context) {
  QMILL_REQUIRE(options.Has("target_db") || options.Has("max_top1_drop") ||
                    context.metric,
                "give 'target_db' or 'max_top1_drop'");
  QMILL_REQUIRE(!options.Has("target_metric") || context.metric,
                "'target_metric' needs a metric, from Python or C++");
  QMILL_REQUIRE(!IsQuantized(graph),
                "the model is quantized already; give the float model, and use "
                "this pass in place of quantize");
  QMILL_REQUIRE(options.Int("samples") > 0, "'samples' must be at least 1");
  if (options.Bool("rotate"))
    QMILL_RETURN_IF_ERROR(RotateCalibrated(graph, context));
  QMILL_ASSIGN_OR_RETURN(const Scheme base, Scheme().With(options));
  if ((options.Has("sound_db") || options.Has("target_types")) &&
      !options.Has("max_top1_drop") && !context.metric &&
      CanChooseFor(base, context)) {
    QMILL_ASSIGN_OR_RETURN(graph, QuantizeSoundly(graph, options,
                                                  {options.Float("target_db"),
                                                   /*is_demanded=*/true},
                                                  context));
    return true;
  }
  QMILL_ASSIGN_OR_RETURN(const Graph prepared, PrepareToQuantize(graph));
  QMILL_ASSIGN_OR_RETURN(
      Scorer scorer,
      Scorer::Make(prepared, options.Int("samples"), context, context.metric));
  QMILL_REQUIRE(!options.Has("max_top1_drop") || scorer.has_labels(),
                "'max_top1_drop' needs labelled data; add an array 'y'");
  Goal goal{.types = options.StringList("types"),
            .probes = options.Int("probes")};
  goal.keeps_types = options.Has("target_types");
  goal.KeepToTarget(options);
  if (options.Has("target_db")) goal.target_db = options.Float("target_db");
  if (options.Has("max_top1_drop"))
    goal.max_top1_drop = options.Float("max_top1_drop");
  if (context.metric) {
    QMILL_ASSIGN_OR_RETURN(goal.target_metric,
                           TargetOfMetric(prepared, options, scorer));
  }
  QMILL_ASSIGN_OR_RETURN(Raised raised,
                         RaiseLayers(prepared, options, goal, scorer, context));
  QMILL_RETURN_IF_ERROR(Tell(raised, goal, options, context));
  QMILL_RETURN_IF_ERROR(
      SetPrecedent(prepared, options, raised.overrides, context));
  graph = std::move(raised.graph);
  return true;
}

}  // namespace

PassDef MixedPrecisionPass() {
  std::vector<OptionSpec> options = {
      {"target_db", OptionKind::kFloat, "", "The least SQNR of any output"},
      {"max_top1_drop", OptionKind::kFloat, "",
       "The most points of top-1 to lose, on labelled data"},
      {"target_metric", OptionKind::kFloat, "",
       "The least value of the host's metric; by default 1% below float's"},
      {"types",
       OptionKind::kStrings,
       "int8, int16, bfloat16, float",
       "What layers may be raised to",
       {"int8", "int16", "bfloat16", "float"}},
      {"samples", OptionKind::kInt, "256", "The most batches to judge by"},
      {"probes", OptionKind::kInt, "64",
       "The most measurements of groups of layers, for each type"}};
  for (OptionSpec& spec : QuantizePass().options) {
    options.push_back(std::move(spec));
  }
  return {"mixed-precision",
          "Quantizes, and raises the cheapest layers that reach a target",
          ForEntryPoints(MixPrecisions), std::move(options)};
}

}  // namespace qmill
