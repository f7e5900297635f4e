// The commands that transform or convert a model.

#include <algorithm>
#include <future>
#include <iostream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "qmill/analysis/counts.h"
#include "qmill/analysis/layer_errors.h"
#include "qmill/backends/session.h"
#include "qmill/ir/text.h"
#include "reports.h"
#include "workspace.h"

namespace qmill::cli {
namespace {

namespace fs = std::filesystem;

constexpr double kPoorSqnrDb = 15;

bool TakeSameShapes(const Graph& a, const Graph& b) {
  return std::ranges::equal(a.inputs(), b.inputs(), {}, &Node::shape,
                            &Node::shape);
}

absl::StatusOr<Pipeline> LoadPipeline(const Arguments& arguments,
                                      Workspace& workspace) {
  Pipeline::Settings settings = arguments.settings;
  Pipeline::Substitutes substitutes;
  if (arguments.target_db) {
    substitutes["quantize"] = "mixed-precision";
    settings.push_back(
        absl::StrCat("mixed-precision.target_db=", *arguments.target_db));
  }
  return Pipeline::Load(arguments.pipeline, workspace.plugins(), settings,
                        substitutes);
}

// Enough to tell a ruined model from a sound one, in a small part of the time.
int64_t BatchesToCheck(const Graph& graph) {
  constexpr int64_t kMacBudget = 400'000'000;
  return std::clamp<int64_t>(kMacBudget / (CountGraph(graph).macs + 1), 4, 32);
}

absl::StatusOr<Evaluation> CompareWithFloat(const Graph& compiled,
                                            const Graph& source,
                                            const Workspace& workspace) {
  // Packing the weights takes as long as the few runs, so it is done at once.
  auto packing = std::async(
      workspace.threads() > 1 ? std::launch::async : std::launch::deferred,
      [&] { return MakeSession(source); });
  QMILL_ASSIGN_OR_RETURN(const auto session, MakeSession(compiled));
  QMILL_ASSIGN_OR_RETURN(const auto float_session, packing.get());
  QMILL_ASSIGN_OR_RETURN(const auto data, workspace.Data(compiled));
  const Runnable against{source, *float_session};
  return EvaluateModel({compiled, *session}, *data,
                       {&against, BatchesToCheck(compiled)});
}

}  // namespace

// The first batches of other data.
class FirstBatches : public DataSource {
 public:
  FirstBatches(DataSource& all, int64_t count) : all_(all), count_(count) {}

  int64_t size() const override { return std::min(count_, all_.size()); }
  absl::StatusOr<Batch> Read(int64_t index) override {
    return all_.Read(index);
  }

 private:
  DataSource& all_;
  int64_t count_;
};

// A sentence on the layer that loses most. Empty if the two cannot be compared.
std::string Blame(const Graph& compiled, const Graph& source, DataSource& data,
                  const Workspace& workspace) {
  FirstBatches few(data, BatchesToCheck(compiled));
  PassContext context = workspace.Context(&few);
  const absl::StatusOr<Findings> findings =
      AnalyzeLayers(compiled, source, context);
  const LayerError* worst = findings.ok() ? findings->WorstLayer() : nullptr;
  if (worst == nullptr) return "";
  return absl::StrFormat(
      " Most is lost in %s '%s' (%.1f dB); the cheapest cure is the override "
      "%s.",
      worst->op, worst->glob, worst->isolated.sqnr_db, worst->Cure());
}

absl::Status Compile(const Arguments& arguments) {
  QMILL_ASSIGN_OR_RETURN(const auto workspace, Workspace::Open(arguments));
  QMILL_ASSIGN_OR_RETURN(const Pipeline pipeline,
                         LoadPipeline(arguments, *workspace));
  QMILL_ASSIGN_OR_RETURN(Graph source, workspace->Read(arguments.model));
  QMILL_ASSIGN_OR_RETURN(const auto data, workspace->Data(source));
  CompileSummary summary{
      .output = arguments.output,
      .bytes_before =
          fs::file_size(arguments.model) + workspace->external_bytes(),
      .weight_bytes_before = CountGraph(source).weight_bytes};

  // The check needs a graph that still takes the data, which one with
  // pre-processing or another batch size does not.
  Graph graph = source.Clone();
  Graph checked = source.Clone();
  bool follows = true;
  bool is_first = true;
  const auto keep = [&](const Graph& now) {
    follows = follows && TakeSameShapes(now, source) &&
              (!IsQuantized(checked) ||
               std::ranges::equal(now.inputs(), checked.inputs(), {},
                                  &Node::type, &Node::type));
    if (follows) checked = now.Clone();
    // The first pass simplifies, which makes the reference faster to run.
    if (std::exchange(is_first, false) && follows && !IsQuantized(now)) {
      source = now.Clone();
    }
  };
  {
    PassContext context = workspace->Context(data.get());
    QMILL_RETURN_IF_ERROR(
        InContext(pipeline.Run(graph, context, keep), arguments.model));
  }
  if (data != nullptr && !IsQuantized(source)) {
    QMILL_ASSIGN_OR_RETURN(summary.against_float,
                           CompareWithFloat(checked, source, *workspace));
  }

  QMILL_RETURN_IF_ERROR(WriteModel(graph, "qm", arguments.output));
  if (fs::is_regular_file(arguments.output))
    summary.bytes_after = fs::file_size(arguments.output);
  PrintCompileSummary(graph, summary);
  if (summary.against_float && *summary.against_float->sqnr_db < kPoorSqnrDb) {
    Warn(absl::StrFormat(
        "an SQNR of %.1f dB is poor.%s Check that the data is scaled as the "
        "model expects%s",
        *summary.against_float->sqnr_db,
        Blame(checked, source, *data, *workspace),
        arguments.target_db ? "" : "; then try --target-db 25"));
  }
  return absl::OkStatus();
}

absl::Status Opt(const Arguments& arguments) {
  QMILL_ASSIGN_OR_RETURN(const auto workspace, Workspace::Open(arguments));
  QMILL_RETURN_IF_ERROR(workspace->LoadStandardPlugins());
  QMILL_ASSIGN_OR_RETURN(
      const Pipeline pipeline,
      Pipeline::FromPasses(arguments.passes, workspace->plugins(),
                           arguments.settings));
  QMILL_ASSIGN_OR_RETURN(Graph graph, workspace->Read(arguments.model));
  QMILL_ASSIGN_OR_RETURN(const auto data, workspace->Data(graph));
  PassContext context = workspace->Context(data.get());
  // As comments, so that all of the output is still text IR.
  context.print = [](absl::string_view text) {
    for (const absl::string_view line :
         absl::StrSplit(text, '\n', absl::SkipEmpty())) {
      std::cout << "# " << line << "\n";
    }
  };
  QMILL_RETURN_IF_ERROR(
      InContext(pipeline.Run(graph, context), arguments.model));
  std::cout << PrintText(graph);
  return absl::OkStatus();
}

absl::Status Export(const Arguments& arguments) {
  QMILL_ASSIGN_OR_RETURN(const auto workspace, Workspace::Open(arguments));
  if (!workspace->registry().Find<FormatDef>(arguments.format).ok()) {
    QMILL_RETURN_IF_ERROR(workspace->LoadBundledPlugins());
  }
  QMILL_ASSIGN_OR_RETURN(const Graph graph, workspace->Read(arguments.model));
  return WriteModel(
      graph, arguments.format, arguments.output, arguments.format_options,
      {.warn = Warn,
       .print = [](absl::string_view text) { std::cout << text; }});
}

}  // namespace qmill::cli
