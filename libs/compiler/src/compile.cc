// The calls that transform or convert a model.

#include <algorithm>
#include <future>

#include "absl/strings/str_format.h"
#include "internal/subset.h"
#include "outputs.h"
#include "qmill/analysis/counts.h"
#include "qmill/analysis/layer_errors.h"
#include "qmill/compiler/compiler.h"
#include "qmill/driver/pipeline.h"
#include "qmill/ir/file.h"
#include "retyped.h"
#include "summarize.h"
#include "workspace.h"

namespace qmill::compiler {
namespace {

constexpr double kPoorSqnrDb = 15;

bool TakeSameShapes(const Graph& a, const Graph& b) {
  return std::ranges::equal(a.inputs(), b.inputs(), {}, &Node::shape,
                            &Node::shape);
}

absl::StatusOr<Pipeline> LoadPipeline(const CompileOptions& options,
                                      Workspace& workspace) {
  Pipeline::Settings settings = options.settings;
  Pipeline::Substitutes substitutes;
  if (options.target_db || options.metric || options.target_metric)
    substitutes["quantize"] = "mixed-precision";
  if (options.target_db) {
    QMILL_REQUIRE(*options.target_db >= 0 && *options.target_db <= 300,
                  "the target must be from 0 to 300 dB");
    settings.push_back(
        absl::StrCat("mixed-precision.target_db=", *options.target_db));
  }
  if (options.target_metric) {
    settings.push_back(absl::StrFormat("mixed-precision.target_metric=%.17g",
                                       *options.target_metric));
  }
  return Pipeline::Load(options.pipeline, workspace.plugins(), settings,
                        substitutes);
}

// A float model and a compiled form of it that still takes the same data, which
// one with pre-processing or another batch size does not.
struct Comparable {
  Graph exact;
  Graph compiled = exact.Clone();
  bool follows = true;
  bool is_first = true;

  // Sees the graph after each pass.
  void Follow(const Graph& now) {
    follows = follows && TakeSameShapes(now, exact) &&
              (!IsQuantized(compiled) ||
               std::ranges::equal(now.inputs(), compiled.inputs(), {},
                                  &Node::type, &Node::type));
    if (follows) compiled = now.Clone();
    // The first pass simplifies, which makes the reference faster to run.
    if (std::exchange(is_first, false) && follows && !IsQuantized(now))
      exact = now.Clone();
  }

  // Enough to tell a ruined model from a sound one, in a small part of the
  // time.
  int64_t Batches() const {
    constexpr int64_t kMacBudget = 400'000'000;
    return std::clamp<int64_t>(kMacBudget / (CountGraph(compiled).macs + 1), 4,
                               32);
  }
};

absl::StatusOr<Evaluation> CompareWithFloat(const Comparable& pair,
                                            DataSource& data,
                                            const Workspace& workspace) {
  // Packing the weights takes as long as the few runs, so it is done at once.
  auto packing = std::async(
      workspace.threads() > 1 ? std::launch::async : std::launch::deferred,
      workspace.Context(nullptr).make_executor, std::cref(pair.exact));
  QMILL_ASSIGN_OR_RETURN(
      const auto session,
      workspace.Context(nullptr).make_executor(pair.compiled));
  QMILL_ASSIGN_OR_RETURN(const auto float_session, packing.get());
  const Runnable against{pair.exact, *float_session};
  Subset few = Subset::First(data, pair.Batches());
  Retyped retyped(few, pair.compiled);
  return EvaluateModel({pair.compiled, *session}, retyped, {&against});
}

// A sentence on the layer that loses most. Empty if the two cannot be compared.
std::string Blame(const Comparable& pair, DataSource& data,
                  const Workspace& workspace) {
  Subset few = Subset::First(data, pair.Batches());
  PassContext context = workspace.Context(&few);
  const absl::StatusOr<Findings> findings =
      AnalyzeLayers(pair.compiled, pair.exact, context);
  const LayerError* worst = findings.ok() ? findings->WorstLayer() : nullptr;
  if (worst == nullptr) return "";
  return absl::StrFormat(
      " Most is lost in %s '%s' (%.1f dB); the cheapest cure is the override "
      "%s.",
      worst->op, worst->glob, worst->isolated.sqnr_db, worst->Cure());
}

absl::Status Transform(const Pipeline& pipeline, const Metric& metric,
                       DataSource* data, const Workspace& workspace,
                       Graph& graph, Comparable& pair) {
  PassContext context = workspace.Context(data);
  bool has_judged = false;
  if (metric) {
    context.metric = [&](const MetricInputs& inputs) {
      has_judged = true;
      return metric(inputs);
    };
  }
  QMILL_RETURN_IF_ERROR(pipeline.Run(
      graph, context, std::bind_front(&Comparable::Follow, &pair)));
  QMILL_REQUIRE(!metric || has_judged,
                "a metric needs a pipeline with the pass 'quantize'");
  return absl::OkStatus();
}

// `made` is being told of the notes and the warnings.
absl::StatusOr<Compiled> CompileIn(Workspace& workspace, const Source& source,
                                   const Data& calibration,
                                   const CompileOptions& options,
                                   Compilation& made) {
  ReadFiles files = ReadFiles::Of(source, calibration);
  if (options.pipeline.ends_with("ml")) files.pipeline = options.pipeline;
  QMILL_RETURN_IF_ERROR(files.CheckOutput(options.output, /*is_model=*/true));
  QMILL_ASSIGN_OR_RETURN(const Pipeline pipeline,
                         LoadPipeline(options, workspace));
  QMILL_ASSIGN_OR_RETURN(Graph graph, workspace.Read(source));
  QMILL_ASSIGN_OR_RETURN(const auto data,
                         workspace.OpenData(calibration, graph));
  made.source_bytes = workspace.bytes_read();
  made.source_weight_bytes = CountGraph(graph).weight_bytes;

  Comparable pair{graph.Clone()};
  QMILL_RETURN_IF_ERROR(InSource(
      Transform(pipeline, options.metric, data.get(), workspace, graph, pair),
      source));
  if (data != nullptr && data->size() > 0 && !IsQuantized(pair.exact)) {
    QMILL_ASSIGN_OR_RETURN(made.against_float,
                           CompareWithFloat(pair, *data, workspace));
    const double db = made.against_float->sqnr_db.value_or(kPoorSqnrDb);
    if (db < kPoorSqnrDb && !options.metric) {
      workspace.callbacks().warn(absl::StrFormat(
          "an SQNR of %.1f dB is poor.%s Check that the data is scaled as the "
          "model expects%s",
          db, Blame(pair, *data, workspace),
          options.target_db ? "" : "; then try --target-db 25"));
    }
  }

  const Model model = workspace.Keep(std::move(graph), source);
  QMILL_ASSIGN_OR_RETURN(const std::string bytes, model.Serialize());
  made.bytes = std::ssize(bytes);
  QMILL_RETURN_IF_ERROR(workspace.CheckCancelled());
  if (!options.output.empty())
    QMILL_RETURN_IF_ERROR(WriteFile(options.output, bytes));
  Compiled compiled{model, Summarize(model.graph())};
  compiled.summary.compilation = made;
  return compiled;
}

}  // namespace

absl::StatusOr<Compiled> Compile(const Source& source, const Data& calibration,
                                 const CompileOptions& options,
                                 const Setup& setup) {
  Compilation made;
  Setup noting = setup;
  noting.callbacks.print = [&](absl::string_view text) {
    absl::StrAppend(&made.notes, text);
    if (setup.callbacks.print) setup.callbacks.print(text);
  };
  noting.callbacks.warn = [&](absl::string_view message) {
    made.warnings.emplace_back(message);
    if (setup.callbacks.warn) setup.callbacks.warn(message);
  };
  return Workspace::With(noting, [&](Workspace& workspace) {
    return CompileIn(workspace, source, calibration, options, made);
  });
}

absl::StatusOr<Model> RunPasses(const Source& source,
                                const std::vector<std::string>& passes,
                                const std::vector<std::string>& settings,
                                const Data& data, const Setup& setup) {
  return Workspace::With(
      setup, [&](Workspace& workspace) -> absl::StatusOr<Model> {
        // For its plugins.
        QMILL_RETURN_IF_ERROR(
            Pipeline::Load(kDefaultPipeline, workspace.plugins()).status());
        QMILL_ASSIGN_OR_RETURN(
            const Pipeline pipeline,
            Pipeline::FromPasses(passes, workspace.plugins(), settings));
        QMILL_ASSIGN_OR_RETURN(Graph graph, workspace.Read(source));
        QMILL_ASSIGN_OR_RETURN(const auto samples,
                               workspace.OpenData(data, graph));
        PassContext context = workspace.Context(samples.get());
        QMILL_RETURN_IF_ERROR(InSource(pipeline.Run(graph, context), source));
        return workspace.Keep(std::move(graph), source);
      });
}

absl::Status Export(const Source& source, const std::string& format,
                    const std::filesystem::path& output,
                    const OptionText& options, const Setup& setup) {
  return Workspace::With(setup, [&](Workspace& workspace) -> absl::Status {
    // It may be a folder, and takes no time to find out if it can be written.
    QMILL_RETURN_IF_ERROR(
        ReadFiles::Of(source).Protect(output, /*is_model=*/format == "qm"));
    if (!workspace.registry()->Find<FormatDef>(format).ok())
      QMILL_RETURN_IF_ERROR(workspace.LoadBundledPlugins());
    QMILL_ASSIGN_OR_RETURN(const Graph graph, workspace.Read(source));
    QMILL_RETURN_IF_ERROR(workspace.CheckCancelled());
    return WriteModel(
        graph, format, output, options,
        {workspace.callbacks().warn, workspace.callbacks().print});
  });
}

}  // namespace qmill::compiler
