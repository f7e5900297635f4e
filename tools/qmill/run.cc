// The commands that run a model, or plan to.

#include <algorithm>
#include <chrono>
#include <random>

#include "qmill/analysis/counts.h"
#include "qmill/analysis/layer_errors.h"
#include "qmill/backends/session.h"
#include "qmill/ir/arithmetic.h"
#include "qmill/ir/file.h"
#include "qmill/serializers/report/report.h"
#include "reports.h"
#include "workspace.h"

namespace qmill::cli {
namespace {

// Integers with no scale may be indices, for which only 0 is safe.
std::vector<Tensor> RandomInputs(const Graph& graph) {
  std::mt19937 random;
  std::vector<Tensor> inputs;
  for (const Node* input : graph.inputs()) {
    for (const TensorType& type : input->type().elements()) {
      Range range;
      if (IsFloat(type.scalar)) range.max = 1;
      if (IsNarrow(type.scalar)) range = RangeOf(type.scalar);
      std::uniform_real_distribution<float> uniform(range.min, range.max);
      std::vector<float> values(type.elements());
      std::ranges::generate(values, [&] { return uniform(random); });
      inputs.push_back(Tensor::FromFloats(type, values));
    }
  }
  return inputs;
}

// The time of each of at least `least` runs, sorted.
absl::StatusOr<Floats> TimeRuns(Executor& session,
                                const std::vector<Tensor>& inputs,
                                double seconds, size_t least) {
  using Clock = std::chrono::steady_clock;
  Floats times;
  double total = 0;
  while (total < seconds * 1000 || times.size() < least) {
    const Clock::time_point start = Clock::now();
    QMILL_RETURN_IF_ERROR(session.Run(inputs));
    times.push_back(
        std::chrono::duration<double, std::milli>(Clock::now() - start)
            .count());
    total += times.back();
  }
  std::ranges::sort(times);
  return times;
}

}  // namespace

absl::Status Run(const Arguments& arguments) {
  QMILL_ASSIGN_OR_RETURN(const auto workspace, Workspace::Open(arguments));
  QMILL_ASSIGN_OR_RETURN(const LoadedModel model,
                         workspace->Load(arguments.model));
  QMILL_ASSIGN_OR_RETURN(const auto data, workspace->Data(model.graph));
  NpzWriter arrays;
  QMILL_RETURN_IF_ERROR(
      StreamOutputs(model.runnable(), *data, arguments.dump,
                    std::bind_front(&NpzWriter::Append, &arrays)));
  return arrays.Save(arguments.output);
}

absl::Status Eval(const Arguments& arguments) {
  QMILL_ASSIGN_OR_RETURN(const auto workspace, Workspace::Open(arguments));
  QMILL_ASSIGN_OR_RETURN(const LoadedModel model,
                         workspace->Load(arguments.model));
  QMILL_ASSIGN_OR_RETURN(
      const auto data,
      workspace->Data(model.graph, /*needs_labels=*/arguments.against.empty()));
  std::optional<LoadedModel> other;
  std::optional<Runnable> against;
  if (!arguments.against.empty()) {
    QMILL_ASSIGN_OR_RETURN(other, workspace->Load(arguments.against));
    against.emplace(other->runnable());
  }
  QMILL_ASSIGN_OR_RETURN(
      const Evaluation evaluation,
      EvaluateModel(model.runnable(), *data, {against ? &*against : nullptr}));
  for (const std::string& warning : evaluation.warnings) Warn(warning);
  if (!evaluation.top1 && !against) {
    Warn("the data has no labels; add an array 'y', or compare with --against");
  }
  PrintEvaluation(evaluation, arguments.json);
  return absl::OkStatus();
}

absl::Status Report(const Arguments& arguments) {
  QMILL_ASSIGN_OR_RETURN(const auto workspace, Workspace::Open(arguments));
  QMILL_ASSIGN_OR_RETURN(const LoadedModel model,
                         workspace->Load(arguments.model));
  QMILL_ASSIGN_OR_RETURN(const LoadedModel reference,
                         workspace->Load(arguments.against));
  QMILL_REQUIRE(IsQuantized(model.graph), arguments.model,
                ": the model is not quantized; compile it first");
  QMILL_REQUIRE(!IsQuantized(reference.graph), arguments.against,
                ": --against takes the float model");
  QMILL_ASSIGN_OR_RETURN(const auto data, workspace->Data(model.graph));
  const Runnable against = reference.runnable();
  QMILL_ASSIGN_OR_RETURN(Evaluation evaluation,
                         EvaluateModel(model.runnable(), *data, {&against}));
  QMILL_ASSIGN_OR_RETURN(const auto float_data,
                         workspace->Data(reference.graph));
  PassContext context = workspace->Context(float_data.get());
  QMILL_ASSIGN_OR_RETURN(Findings findings,
                         AnalyzeLayers(model.graph, reference.graph, context));
  findings.model_name = std::filesystem::path(arguments.model).filename();
  findings.reference_name = std::filesystem::path(arguments.against).filename();
  findings.evaluation = std::move(evaluation);

  QMILL_ASSIGN_OR_RETURN(const std::string page,
                         RenderReport(model.graph, findings));
  QMILL_RETURN_IF_ERROR(WriteFile(arguments.output, page));
  if (!arguments.annotated.empty()) {
    QMILL_ASSIGN_OR_RETURN(const Graph annotated,
                           AttachLayerErrors(model.graph, findings.layers));
    QMILL_RETURN_IF_ERROR(WriteModel(annotated, "qm", arguments.annotated));
  }
  for (const std::string& warning : findings.evaluation.warnings) Warn(warning);
  PrintEvaluation(findings.evaluation, /*as_json=*/false);
  return absl::OkStatus();
}

absl::Status Bench(const Arguments& arguments) {
  QMILL_ASSIGN_OR_RETURN(const auto workspace, Workspace::Open(arguments));
  QMILL_ASSIGN_OR_RETURN(const Graph graph,
                         workspace->ReadToRun(arguments.model));
  QMILL_ASSIGN_OR_RETURN(const auto program, CompileForHost(graph));
  QMILL_ASSIGN_OR_RETURN(const auto session,
                         program->NewSession(arguments.threads));
  const std::vector<Tensor> inputs = RandomInputs(graph);
  QMILL_RETURN_IF_ERROR(
      TimeRuns(*session, inputs, arguments.seconds / 10, 1).status());
  QMILL_ASSIGN_OR_RETURN(Floats times,
                         TimeRuns(*session, inputs, arguments.seconds, 5));
  PrintTiming({program->isa(), arguments.threads, std::move(times)},
              arguments.json);
  return absl::OkStatus();
}

absl::Status Inspect(const Arguments& arguments) {
  QMILL_ASSIGN_OR_RETURN(const auto workspace, Workspace::Open(arguments));
  QMILL_ASSIGN_OR_RETURN(const Graph graph, workspace->Read(arguments.model));
  QMILL_ASSIGN_OR_RETURN(const auto program, CompileForHost(graph, "scalar"));
  PrintInspection(graph, program->arena_bytes(), arguments.json);
  return absl::OkStatus();
}

}  // namespace qmill::cli
