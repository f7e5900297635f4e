#ifndef QMILL_BACKENDS_HOST_PROGRAM_H_
#define QMILL_BACKENDS_HOST_PROGRAM_H_

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "qmill/backends/kernel.h"
#include "qmill/backends/memory_plan.h"
#include "qmill/backends/session.h"

namespace qmill {

class PlannedProgram : public HostProgram,
                       public std::enable_shared_from_this<PlannedProgram> {
 public:
  // With `joins`, integer pieces become the operator that has one kernel for
  // them all.
  static absl::StatusOr<std::shared_ptr<const PlannedProgram>> Make(
      const Graph& graph, const std::string& isa, bool joins);

  // `graph` is flat, and `memory` is its plan.
  PlannedProgram(Graph graph, MemoryPlan memory, std::string isa,
                 std::optional<Graph> unjoined);

  const std::string& isa() const override { return isa_; }
  int64_t arena_bytes() const override { return memory_.arena_bytes; }
  absl::StatusOr<std::unique_ptr<Executor>> NewSession(
      int threads) const override;
  absl::StatusOr<std::unique_ptr<Executor>> NewSession(
      int threads, UpdatedInputs& updated) const override;
  absl::StatusOr<std::vector<StepTime>> Profile(Inputs inputs, int threads,
                                                double seconds) const override;

  // By node index: the time of each run in ms, if the node does any work.
  absl::StatusOr<std::vector<Floats>> TimeNodes(Inputs inputs, int threads,
                                                double seconds) const;

  const Graph& graph() const { return graph_; }
  const MemoryPlan& memory() const { return memory_; }
  // The graph with every node that an observer expects, if `graph` lacks some.
  const std::optional<Graph>& unjoined() const { return unjoined_; }
  // Null if the node has no kernel.
  const HostKernel* kernel(const Node& node) const {
    return kernels_[node.index()].get();
  }

  // For a node with the facet RunsGraphs; else empty.
  const std::vector<std::shared_ptr<const PlannedProgram>>& nested(
      const Node& node) const {
    return nested_[node.index()];
  }

 private:
  Graph graph_;
  std::optional<Graph> unjoined_;
  std::string isa_;
  MemoryPlan memory_;
  std::vector<std::unique_ptr<HostKernel>> kernels_;
  std::vector<std::vector<std::shared_ptr<const PlannedProgram>>> nested_;
};

}  // namespace qmill

#endif  // QMILL_BACKENDS_HOST_PROGRAM_H_
