#ifndef QMILL_BACKENDS_HOST_PROGRAM_H_
#define QMILL_BACKENDS_HOST_PROGRAM_H_

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "device_regions.h"
#include "qmill/backends/kernel.h"
#include "qmill/backends/session.h"
#include "schedule.h"

namespace qmill {

class PlannedProgram : public HostProgram,
                       public std::enable_shared_from_this<PlannedProgram> {
 public:
  // With `joins`, integer pieces become the operator that has one kernel for
  // them all.
  static absl::StatusOr<std::shared_ptr<const PlannedProgram>> Make(
      const Graph& graph, const std::string& isa, bool joins,
      const std::shared_ptr<DeviceRegions>& device = nullptr);

  // `graph` is flat, but for a device's regions.
  PlannedProgram(Graph graph, std::string isa, std::optional<Graph> unjoined);

  const std::string& isa() const override { return isa_; }
  int64_t arena_bytes() const override {
    return ScheduleFor(1).memory.arena_bytes;
  }
  absl::StatusOr<std::unique_ptr<Executor>> NewSession(
      int threads) const override;
  absl::StatusOr<std::unique_ptr<Executor>> NewSession(
      int threads, UpdatedInputs& updated) const override;
  absl::StatusOr<std::vector<StepTime>> Profile(Inputs inputs, int threads,
                                                double seconds) const override;

  std::vector<std::string> device_regions() const override {
    return device_ != nullptr ? device_->names() : std::vector<std::string>();
  }

  // By step: the time of each run in ms, if the step does any work.
  absl::StatusOr<std::vector<Floats>> TimeSteps(Inputs inputs, int threads,
                                                double seconds) const;

  const Graph& graph() const { return graph_; }
  // It may be null.
  const std::shared_ptr<DeviceRegions>& device() const { return device_; }
  // With a step for each node, as an observer expects.
  const Schedule& plain() const { return plain_; }
  const Schedule& ScheduleFor(int threads) const;
  // The graph with every node that an observer expects, if `graph` lacks some.
  const std::optional<Graph>& unjoined() const { return unjoined_; }

  // For a node with the facet RunsGraphs; else empty.
  const std::vector<std::shared_ptr<const PlannedProgram>>& nested(
      const Node& node) const {
    return nested_[node.index()];
  }

 private:
  Graph graph_;
  std::optional<Graph> unjoined_;
  std::string isa_;
  std::shared_ptr<DeviceRegions> device_;
  std::vector<std::unique_ptr<HostKernel>> kernels_;
  std::vector<Chain> chains_;
  Schedule plain_;
  std::optional<Schedule> chained_;
  std::vector<std::vector<std::shared_ptr<const PlannedProgram>>> nested_;
};

}  // namespace qmill

#endif  // QMILL_BACKENDS_HOST_PROGRAM_H_
