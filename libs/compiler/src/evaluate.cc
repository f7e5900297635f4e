// The calls that measure accuracy.

#include "absl/strings/str_join.h"
#include "outputs.h"
#include "qmill/analysis/counts.h"
#include "qmill/analysis/layer_errors.h"
#include "qmill/compiler/compiler.h"
#include "qmill/ir/file.h"
#include "qmill/serializers/report/report.h"
#include "retyped.h"
#include "timing.h"
#include "workspace.h"

namespace qmill::compiler {
namespace {

absl::StatusOr<Evaluation> Measure(const LoadedModel& model,
                                   const LoadedModel* other, DataSource& data,
                                   const Metric& metric,
                                   const Workspace& workspace) {
  std::optional<Runnable> against;
  if (other != nullptr) against.emplace(other->runnable());
  QMILL_ASSIGN_OR_RETURN(
      Evaluation evaluation,
      EvaluateModel(model.runnable(), data,
                    {.against = against ? &*against : nullptr,
                     .metric = metric,
                     .progress = workspace.callbacks().progress}));
  for (const std::string& warning : evaluation.warnings)
    workspace.callbacks().warn(warning);
  return evaluation;
}

std::string NameOf(const Source& source, const char* otherwise) {
  const std::filesystem::path file = FileOf(source);
  return file.empty() ? otherwise : file.filename().string();
}

absl::StatusOr<Report> ReportIn(Workspace& workspace, const Source& quantized,
                                const Source& against, const Data& data,
                                const ReportOptions& options) {
  ReadFiles files = ReadFiles::Of(quantized, data);
  files.other_model = FileOf(against);
  QMILL_RETURN_IF_ERROR(files.CheckOutput(options.output, /*is_model=*/false));
  QMILL_RETURN_IF_ERROR(
      files.CheckOutput(options.annotated, /*is_model=*/true));
  QMILL_ASSIGN_OR_RETURN(
      const LoadedModel model,
      workspace.Load(quantized, workspace.ReadFor(quantized, data)));
  QMILL_ASSIGN_OR_RETURN(
      const LoadedModel reference,
      workspace.Load(against, workspace.ReadLike(against, model.graph)));
  if (!IsQuantized(model.graph)) {
    return InSource(Invalid("the model is not quantized; compile it first"),
                    quantized);
  }
  if (IsQuantized(reference.graph))
    return InSource(Invalid("--against takes the float model"), against);

  QMILL_ASSIGN_OR_RETURN(const auto samples,
                         workspace.RequireData(data, model.graph));
  QMILL_ASSIGN_OR_RETURN(
      Evaluation evaluation,
      Measure(model, &reference, *samples, nullptr, workspace));
  QMILL_ASSIGN_OR_RETURN(const auto again,
                         workspace.RequireData(data, reference.graph));
  // A DataSource of the caller's stays in the quantized model's types.
  Retyped float_samples(*again, reference.graph);
  PassContext context = workspace.Context(&float_samples);
  Report report;
  Findings& findings = report.findings;
  QMILL_ASSIGN_OR_RETURN(findings,
                         AnalyzeLayers(model.graph, reference.graph, context));
  findings.model_name = NameOf(quantized, "the model");
  findings.reference_name = NameOf(against, "its float model");
  if (findings.model_name == findings.reference_name)
    findings.model_name += ", compiled";
  findings.evaluation = std::move(evaluation);
  // Random inputs may be refused, as indices or lengths. The rest still holds.
  findings.profile =
      QuickProfile(model.graph).value_or(std::vector<StepTime>());
  QMILL_ASSIGN_OR_RETURN(report.html, RenderReport(model.graph, findings));

  if (!options.output.empty())
    QMILL_RETURN_IF_ERROR(WriteFile(options.output, report.html));
  if (!options.annotated.empty()) {
    QMILL_ASSIGN_OR_RETURN(const Graph annotated,
                           AttachLayerErrors(model.graph, findings.layers));
    QMILL_RETURN_IF_ERROR(WriteModel(annotated, "qm", options.annotated));
  }
  return report;
}

}  // namespace

absl::StatusOr<Evaluation> Evaluate(const Source& source, const Data& data,
                                    const EvaluateOptions& options,
                                    const Setup& setup) {
  return Workspace::With(
      setup, [&](Workspace& workspace) -> absl::StatusOr<Evaluation> {
        QMILL_ASSIGN_OR_RETURN(
            const LoadedModel model,
            workspace.LoadOnDevice(source, workspace.ReadFor(source, data)));
        const bool needs_labels =
            !options.against && !options.metric && !setup.check_regions;
        QMILL_ASSIGN_OR_RETURN(
            const auto samples,
            workspace.RequireData(data, model.graph, needs_labels));
        std::optional<LoadedModel> other;
        if (options.against) {
          QMILL_ASSIGN_OR_RETURN(
              other, workspace.Load(
                         *options.against,
                         workspace.ReadLike(*options.against, model.graph)));
        }
        QMILL_ASSIGN_OR_RETURN(Evaluation evaluation,
                               Measure(model, other ? &*other : nullptr,
                                       *samples, options.metric, workspace));
        if (setup.check_regions) {
          QMILL_REQUIRE(!model.device_regions.empty(),
                        "no region ran on device '", setup.device,
                        "', so none was checked");
          workspace.callbacks().print(absl::StrCat(
              "as the host ", absl::StrJoin(model.device_regions, ", "), "\n"));
        }
        if (needs_labels && !evaluation.top1) {
          workspace.callbacks().warn(
              "the data has no labels; add an array 'y', or compare with "
              "--against");
        }
        return evaluation;
      });
}

absl::StatusOr<Report> MakeReport(const Source& quantized,
                                  const Source& against, const Data& data,
                                  const ReportOptions& options,
                                  const Setup& setup) {
  return Workspace::With(setup, [&](Workspace& workspace) {
    return ReportIn(workspace, quantized, against, data, options);
  });
}

}  // namespace qmill::compiler
