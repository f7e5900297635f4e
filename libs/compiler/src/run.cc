// The calls that run a model.

#include <algorithm>
#include <chrono>
#include <random>

#include "cancellable.h"
#include "outputs.h"
#include "qmill/backends/session.h"
#include "qmill/compiler/compiler.h"
#include "qmill/ir/arithmetic.h"
#include "qmill/ir/file.h"
#include "share_constants.h"
#include "workspace.h"

namespace qmill::compiler {
namespace {

// Integers with no scale may be indices, for which only 0 is safe.
std::vector<Tensor> RandomInputs(const Graph& graph,
                                 const UpdatedInputs& caches) {
  std::mt19937 random;
  std::vector<Tensor> inputs;
  for (const Node* input : graph.inputs()) {
    if (const auto cache = caches.find(input->name()); cache != caches.end()) {
      inputs.push_back(cache->second);
      continue;
    }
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

absl::StatusOr<Model> Open(const Source& source, const Setup& setup) {
  return Workspace::With(
      setup, [&](Workspace& workspace) -> absl::StatusOr<Model> {
        QMILL_ASSIGN_OR_RETURN(std::vector<Graph> entries,
                               workspace.ReadEntries(source));
        for (Graph& entry : entries)
          QMILL_RETURN_IF_ERROR(workspace.MakeFast(source, entry));
        // A .qm shares them already.
        if (ExtensionOf(FileOf(source)) != ".qm")
          QMILL_RETURN_IF_ERROR(ShareConstants(entries));
        return workspace.Keep(std::move(entries), source);
      });
}

absl::StatusOr<NamedTensors> RunAll(const Source& source, const Data& data,
                                    const Setup& setup) {
  return Workspace::With(
      setup, [&](Workspace& workspace) -> absl::StatusOr<NamedTensors> {
        QMILL_ASSIGN_OR_RETURN(
            const LoadedModel model,
            workspace.Load(source, workspace.ReadFor(source, data)));
        QMILL_ASSIGN_OR_RETURN(const auto samples,
                               workspace.RequireData(data, model.graph));
        QMILL_ASSIGN_OR_RETURN(NamedTensors outputs,
                               CollectOutputs(model.runnable(), *samples));
        const std::vector<Port> ports = OutputsOf(model.graph);
        for (size_t i = 0; i < outputs.size(); ++i)
          outputs[i].first = ports[i].name;
        return outputs;
      });
}

absl::Status RunToFile(const Source& source, const Data& data,
                       const std::filesystem::path& output,
                       const std::string& dump, const Setup& setup) {
  return Workspace::With(setup, [&](Workspace& workspace) -> absl::Status {
    QMILL_RETURN_IF_ERROR(
        ReadFiles::Of(source, data).CheckOutput(output, /*is_model=*/false));
    QMILL_ASSIGN_OR_RETURN(
        const LoadedModel model,
        workspace.Load(source, workspace.ReadFor(source, data),
                       /*as_read=*/!dump.empty()));
    QMILL_ASSIGN_OR_RETURN(const auto samples,
                           workspace.RequireData(data, model.graph));
    NpzWriter arrays;
    QMILL_RETURN_IF_ERROR(
        StreamOutputs(model.runnable(), *samples, dump,
                      std::bind_front(&NpzWriter::Append, &arrays)));
    return arrays.Save(output);
  });
}

absl::StatusOr<Timing> Benchmark(const Source& source, double seconds,
                                 const Setup& setup) {
  return Workspace::With(
      setup, [&](Workspace& workspace) -> absl::StatusOr<Timing> {
        QMILL_ASSIGN_OR_RETURN(Graph graph, workspace.Read(source));
        QMILL_RETURN_IF_ERROR(workspace.MakeFast(source, graph));
        QMILL_ASSIGN_OR_RETURN(const auto program, CompileForHost(graph));
        UpdatedInputs caches;
        QMILL_ASSIGN_OR_RETURN(
            auto session, program->NewSession(workspace.threads(), caches));
        session =
            Cancellable(std::move(session), workspace.callbacks().cancelled);
        const std::vector<Tensor> inputs = RandomInputs(graph, caches);
        QMILL_RETURN_IF_ERROR(
            TimeRuns(*session, inputs, seconds / 10, 1).status());
        QMILL_ASSIGN_OR_RETURN(const Floats times,
                               TimeRuns(*session, inputs, seconds, 5));
        return Timing{.median_ms = times[times.size() / 2],
                      .min_ms = times[0],
                      .p90_ms = times[times.size() * 9 / 10],
                      .runs = std::ssize(times),
                      .threads = workspace.threads(),
                      .isa = program->isa()};
      });
}

}  // namespace qmill::compiler
