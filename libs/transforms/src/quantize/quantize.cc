#include "quantize/quantize.h"

#include <algorithm>

#include "calibrate/shared_ranges.h"
#include "equalize/gains.h"
#include "passes.h"
#include "qmill/analysis/counts.h"
#include "quantize/check_fit.h"
#include "quantize/entry_points.h"
#include "quantize/exact_values.h"
#include "quantize/masks.h"
#include "quantize/quantizer.h"
#include "quantize/sound.h"

namespace qmill {
namespace {

bool KeepsActivationsInFloat(const Options& options) {
  const auto keeps = [](const Options& entry) {
    return !entry.Has("activations") ||
           entry.String("activations").starts_with("float");
  };
  return keeps(options) &&
         std::ranges::all_of(options.Records("overrides"), keeps);
}

// Of a model that came with some scales. Those stay, so nothing is searched
// for.
absl::StatusOr<bool> QuantizeTheRest(Graph& graph, const Options& options,
                                     PassContext& context) {
  const bool is_calibrated =
      std::ranges::any_of(graph.nodes(), [](const Node* node) {
        return node->Annotation<Floats>(annotation::kRange) != nullptr;
      });
  if (!is_calibrated) return false;
  QMILL_ASSIGN_OR_RETURN(const Graph prepared, PrepareToQuantize(graph));
  QMILL_ASSIGN_OR_RETURN(graph, QuantizeGraph(prepared, options, {}, context));
  return true;
}

absl::StatusOr<Graph> Prepared(Graph flat) {
  // Calibration has opened these, but 16-bit floats need none.
  QMILL_RETURN_IF_ERROR(OpenToQuantize(flat).status());
  QMILL_RETURN_IF_ERROR(Rewriter::Apply(flat, FoldChannelLimits).status());
  QMILL_RETURN_IF_ERROR(BoundAttentionMasks(flat));
  KeepExactValuesInFloat(flat);
  JoinStateRanges(flat);
  return flat;
}

absl::StatusOr<bool> Quantize(Graph& graph, const Options& options,
                              PassContext& context) {
  if (IsWhollyQuantized(graph, context)) return false;
  if (IsQuantized(graph)) return QuantizeTheRest(graph, options, context);
  if (options.Bool("rotate"))
    QMILL_RETURN_IF_ERROR(RotateCalibrated(graph, context));
  if (options.Has("sound_db") || options.Bool("check_fit")) {
    QMILL_ASSIGN_OR_RETURN(
        graph,
        options.Bool("check_fit")
            ? QuantizeAndCheckFit(graph, options, context)
            : QuantizeSoundly(graph, options, {.db = options.Float("sound_db")},
                              context));
    return true;
  }
  QMILL_ASSIGN_OR_RETURN(Graph prepared, FlatToReplace(graph));
  // Float operators are faster whole.
  if (!KeepsActivationsInFloat(options)) {
    QMILL_ASSIGN_OR_RETURN(prepared, Prepared(std::move(prepared)));
  }
  QMILL_ASSIGN_OR_RETURN(const Plan plan, Plan::Make(prepared, options));
  for (const Node* join : plan.lossy_joins) {
    context.warn(absl::StrCat(
        join->Describe(),
        " puts outputs of unlike ranges under one scale, which loses the small "
        "ones; take its operands as --outputs, or --set quantize.io=float"));
  }
  QMILL_ASSIGN_OR_RETURN(
      graph,
      BuildQuantized(prepared, plan, {options.Int("fit_samples")}, context));
  return true;
}

}  // namespace

bool IsWhollyQuantized(const Graph& graph, const PassContext& context) {
  const auto is_left_over = [](const Node* node) {
    return !node->type().is_tuple() && node->scalar() == ScalarType::kFloat32 &&
           node->status() != NodeStatus::kQuantized &&
           !node->op().Has(kStructural) && !node->op().Has(kMovesData) &&
           !node->op().Has(kConverts);
  };
  const auto was_chosen = [](const Node* node) {
    return node->Annotation<std::string>(annotation::kWhyFloat) != nullptr ||
           node->Is(Structure::kRegion);
  };
  return IsQuantized(graph) &&
         (context.data == nullptr ||
          std::ranges::any_of(graph.nodes(), was_chosen) ||
          std::ranges::none_of(graph.nodes(), is_left_over));
}

absl::StatusOr<bool> OpenToQuantize(Graph& graph) {
  return LegalizeWherePossible(graph, [](const Node& node) -> absl::Status {
    QMILL_REQUIRE(node.op().Find<QuantRule>() != nullptr ||
                      node.op().Find<Decompose>() == nullptr ||
                      node.status() != NodeStatus::kFloat,
                  "it is quantized as its pieces");
    return absl::OkStatus();
  });
}

absl::Status RotateCalibrated(Graph& graph, PassContext context) {
  const bool had_ranges =
      std::ranges::count(graph.nodes(), NodeStatus::kCalibrated,
                         &Node::status) > 0;
  // The first calibration has said it all.
  context.warn = [](absl::string_view) {};
  context.precedents = nullptr;
  QMILL_ASSIGN_OR_RETURN(const bool rotated, RunPass("rotate", graph, context));
  return rotated && had_ranges ? RunPass("calibrate", graph, context).status()
                               : absl::OkStatus();
}

absl::StatusOr<Graph> FlatToReplace(const Graph& graph) {
  if (std::ranges::any_of(graph.nodes(), [](const Node* node) {
        return node->Is(Structure::kRegion) || node->type().is_tuple();
      }))
    return InlineRegions(graph);
  Graph flat = graph.Snapshot();
  flat.RemoveDeadNodes();
  return flat;
}

absl::StatusOr<Graph> PrepareToQuantize(const Graph& graph) {
  QMILL_ASSIGN_OR_RETURN(Graph flat, InlineRegions(graph));
  return Prepared(std::move(flat));
}

absl::StatusOr<Graph> QuantizeGraph(const Graph& prepared,
                                    const Options& options,
                                    absl::Span<const Options> overrides,
                                    PassContext& context) {
  QMILL_ASSIGN_OR_RETURN(const Plan plan,
                         Plan::Make(prepared, options, overrides));
  return BuildQuantized(prepared, plan, {options.Int("fit_samples")}, context);
}

absl::Status FuseRequantizations(Graph& graph, PassContext& context) {
  for (const char* pass : {"hoist-requantize", "fuse-requantize"})
    QMILL_RETURN_IF_ERROR(RunPass(pass, graph, context).status());
  return absl::OkStatus();
}

PassDef QuantizePass() {
  std::vector<OptionSpec> options = Scheme::OptionSpecs(true);
  options.push_back({"io",
                     OptionKind::kString,
                     "float",
                     "The type of the model's inputs and outputs",
                     {"float", "integer"}});
  options.push_back(
      {"fit_samples", OptionKind::kInt, "256",
       "The most batches for fit_weights and iterative bias correction"});
  options.push_back(
      {"sound_db", OptionKind::kFloat, "",
       "If int8 falls short of this SQNR, rotate and raise layers"});
  options.push_back(
      {"check_fit", OptionKind::kBool, "false",
       "Keep fitted weights only if samples that they did not see agree"});
  options.push_back({"rotate", OptionKind::kBool, "false",
                     "First run the pass rotate, and calibrate again"});
  options.push_back({"target_types",
                     OptionKind::kStrings,
                     "",
                     "The types that the target takes, if a search may not "
                     "raise layers to all",
                     {"int8", "int16", "bfloat16", "float"}});
  options.push_back({"save", OptionKind::kString, "",
                     "A file for the overrides that a search chose"});
  options.push_back({.name = "overrides",
                     .kind = OptionKind::kRecords,
                     .help = "Options for some layers; later entries win",
                     .fields = Plan::OverrideSpecs()});
  return {"quantize",
          "Makes a calibrated float graph integer or bfloat16, layer by layer",
          ForEntryPoints(Quantize), std::move(options)};
}

}  // namespace qmill
