// The calls that transform or convert a model.

#include <algorithm>

#include "absl/strings/str_format.h"
#include "comparison.h"
#include "cropped.h"
#include "outputs.h"
#include "qmill/analysis/counts.h"
#include "qmill/compiler/compiler.h"
#include "qmill/driver/pipeline.h"
#include "qmill/ir/file.h"
#include "qmill/ir/model_notes.h"
#include "qmill/serializers/native/native.h"
#include "share_constants.h"
#include "summarize.h"
#include "workspace.h"

namespace qmill::compiler {
namespace {

constexpr double kPoorSqnrDb = 15;

absl::StatusOr<Pipeline> LoadPipeline(const CompileOptions& options,
                                      const Source& source,
                                      Workspace& workspace) {
  std::string name = options.pipeline;
  if (workspace.IsDecoder(source)) {
    QMILL_ASSIGN_OR_RETURN(name,
                           Pipeline::ForDecoders(name, workspace.plugins()));
    QMILL_REQUIRE(!options.target_db && !options.metric,
                  "a decoder has no precisions to search among");
  }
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
  return Pipeline::Load(name, workspace.plugins(), settings, substitutes);
}

// Compiles one entry point after another.
class Compiler {
 public:
  // `made` is being told of the notes and the warnings.
  Compiler(Workspace& workspace, const Source& source,
           const CompileOptions& options, const Pipeline& pipeline,
           Compilation& made)
      : workspace_(workspace),
        source_(source),
        options_(options),
        pipeline_(pipeline),
        made_(made) {}

  absl::StatusOr<std::vector<Graph>> Run(const Data& calibration) {
    if (pipeline_.StoresStatistics()) workspace_.UnrollLoops();
    QMILL_ASSIGN_OR_RETURN(const auto readers, workspace_.ListEntries(source_));
    if (readers.size() > 1) precedents_.emplace();
    std::vector<Graph> entries;
    for (const Workspace::EntryReader& read : readers) {
      QMILL_ASSIGN_OR_RETURN(Graph entry, read());
      QMILL_ASSIGN_OR_RETURN(entry, entries.empty()
                                        ? First(std::move(entry), calibration)
                                        : Later(std::move(entry)));
      entries.push_back(std::move(entry));
    }
    return entries;
  }

 private:
  PassContext Context(DataSource* data) {
    PassContext context = workspace_.Context(data);
    context.keeps_history = pipeline_.StoresStatistics();
    if (precedents_) context.precedents = &*precedents_;
    return context;
  }

  absl::StatusOr<Graph> First(Graph graph, const Data& calibration) {
    QMILL_ASSIGN_OR_RETURN(data_,
                           workspace_.OpenCalibration(calibration, graph));
    made_.source_bytes = workspace_.bytes_read();
    made_.source_weight_bytes = CountGraph(graph).weight_bytes;
    std::optional<Comparison> pair;
    if (data_ != nullptr && data_->size() > 0 && !IsQuantized(graph))
      pair.emplace(graph, *data_, workspace_);

    PassContext context = Context(data_.get());
    bool has_judged = false;
    if (options_.metric) {
      context.metric = [&](const MetricInputs& inputs) {
        has_judged = true;
        return options_.metric(inputs);
      };
    }
    absl::StatusOr<Graph> compiled =
        pipeline_.Transform(std::move(graph), context, [&](const Graph& now) {
          if (pair) pair->Follow(now);
        });
    if (compiled.ok() && options_.metric && !has_judged)
      compiled = Invalid("a metric needs a pipeline with the pass 'quantize'");
    QMILL_RETURN_IF_ERROR(InSource(compiled.status(), source_));
    if (pair) QMILL_RETURN_IF_ERROR(Check(*pair));
    return compiled;
  }

  absl::StatusOr<Graph> Later(Graph graph) {
    precedents_->are_settled = true;
    std::optional<Cropped> data;
    if (data_ != nullptr) data.emplace(*data_, graph);
    PassContext context = Context(data ? &*data : nullptr);
    // The first has said it all.
    context.warn = context.print = PassContext().warn;
    const std::string name = EntryNameOf(graph);
    absl::StatusOr<Graph> compiled =
        pipeline_.Transform(std::move(graph), context);
    QMILL_RETURN_IF_ERROR(InSource(
        InContext(compiled.status(), "entry point '", name, "'"), source_));
    return compiled;
  }

  absl::Status Check(Comparison& pair) {
    QMILL_ASSIGN_OR_RETURN(made_.against_float, pair.Compare());
    const double db = made_.against_float->sqnr_db.value_or(kPoorSqnrDb);
    // Logits are judged by their perplexity, of which SQNR says little.
    if (db >= kPoorSqnrDb || options_.metric || pair.is_decoder())
      return absl::OkStatus();
    workspace_.callbacks().warn(
        absl::StrFormat("an SQNR of %.1f dB is poor.%s Check that the data is "
                        "scaled as the model expects%s",
                        db, pair.Blame(),
                        options_.target_db ? "" : "; then try --target-db 25"));
    return absl::OkStatus();
  }

  Workspace& workspace_;
  const Source& source_;
  const CompileOptions& options_;
  const Pipeline& pipeline_;
  Compilation& made_;
  std::shared_ptr<DataSource> data_;
  std::optional<Precedents> precedents_;
};

absl::StatusOr<Compiled> CompileIn(Workspace& workspace, const Source& source,
                                   const Data& calibration,
                                   const CompileOptions& options,
                                   Compilation& made) {
  ReadFiles files = ReadFiles::Of(source, calibration);
  if (options.pipeline.ends_with("ml")) files.pipeline = options.pipeline;
  QMILL_RETURN_IF_ERROR(files.CheckOutput(options.output, /*is_model=*/true));
  QMILL_ASSIGN_OR_RETURN(const Pipeline pipeline,
                         LoadPipeline(options, source, workspace));
  QMILL_ASSIGN_OR_RETURN(
      std::vector<Graph> entries,
      Compiler(workspace, source, options, pipeline, made).Run(calibration));
  QMILL_RETURN_IF_ERROR(ShareConstants(entries));
  QMILL_ASSIGN_OR_RETURN(const QmFile file, QmFile::Of(entries));
  made.bytes = file.size;
  QMILL_RETURN_IF_ERROR(workspace.CheckCancelled());
  if (!options.output.empty())
    QMILL_RETURN_IF_ERROR(WriteFileInParts(options.output, std::cref(file)));
  const Model model = workspace.Keep(std::move(entries), source);
  Compiled compiled{model, Summarize(model.entries())};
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
        if (pipeline.StoresStatistics()) workspace.UnrollLoops();
        QMILL_ASSIGN_OR_RETURN(Graph graph, workspace.Read(source));
        QMILL_ASSIGN_OR_RETURN(const auto samples,
                               workspace.OpenCalibration(data, graph));
        PassContext context = workspace.Context(samples.get());
        QMILL_RETURN_IF_ERROR(InSource(pipeline.Run(graph, context), source));
        std::vector<Graph> entries;
        entries.push_back(std::move(graph));
        return workspace.Keep(std::move(entries), source);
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
    if (format == "qm" && options.items.empty()) {
      QMILL_ASSIGN_OR_RETURN(const auto entries, workspace.ReadEntries(source));
      QMILL_ASSIGN_OR_RETURN(const QmFile file, QmFile::Of(entries));
      return WriteFileInParts(output, std::cref(file));
    }
    QMILL_ASSIGN_OR_RETURN(const auto readers, workspace.ListEntries(source));
    QMILL_ASSIGN_OR_RETURN(const Graph graph, readers[0]());
    if (readers.size() > 1) {
      workspace.callbacks().warn(absl::StrCat(
          "of ", readers.size(), " entry points, only '", EntryNameOf(graph),
          "' is written; --dim or --signature picks another"));
    }
    QMILL_RETURN_IF_ERROR(workspace.CheckCancelled());
    return WriteModel(
        graph, format, output, options,
        {workspace.callbacks().warn, workspace.callbacks().print});
  });
}

}  // namespace qmill::compiler
