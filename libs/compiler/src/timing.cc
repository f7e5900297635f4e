// The calls that time a model.

#include "timing.h"

#include <algorithm>
#include <chrono>
#include <random>

#include "cancellable.h"
#include "qmill/backends/session.h"
#include "qmill/compiler/compiler.h"
#include "qmill/ir/arithmetic.h"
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

absl::StatusOr<Timing> Time(const Source& source, double seconds,
                            const Setup& setup, bool profiles) {
  return Workspace::With(
      setup, [&](Workspace& workspace) -> absl::StatusOr<Timing> {
        QMILL_ASSIGN_OR_RETURN(Graph graph, workspace.Read(source));
        QMILL_RETURN_IF_ERROR(workspace.MakeFast(source, graph));
        QMILL_ASSIGN_OR_RETURN(const auto program, workspace.ProgramFor(graph));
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
        Timing timing{.median_ms = times[times.size() / 2],
                      .min_ms = times[0],
                      .p90_ms = times[times.size() * 9 / 10],
                      .runs = std::ssize(times),
                      .threads = workspace.threads(),
                      .isa = program->isa(),
                      .device = setup.device,
                      .device_regions = program->device_regions()};
        if (profiles) {
          QMILL_ASSIGN_OR_RETURN(
              timing.profile,
              program->Profile(inputs, timing.threads, seconds));
        }
        return timing;
      });
}

}  // namespace

absl::StatusOr<Timing> Benchmark(const Source& source, double seconds,
                                 const Setup& setup) {
  return Time(source, seconds, setup, /*profiles=*/false);
}

absl::StatusOr<Timing> Profile(const Source& source, double seconds,
                               const Setup& setup) {
  return Time(source, seconds, setup, /*profiles=*/true);
}

absl::StatusOr<std::vector<StepTime>> QuickProfile(const Graph& graph) {
  QMILL_ASSIGN_OR_RETURN(const auto program, CompileForHost(graph));
  return program->Profile(RandomInputs(graph, {}), /*threads=*/1,
                          /*seconds=*/0.05);
}

}  // namespace qmill::compiler
