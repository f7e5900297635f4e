#ifndef QMILL_BACKENDS_PARTITION_PARTITION_H_
#define QMILL_BACKENDS_PARTITION_PARTITION_H_

#include <set>
#include <string>
#include <vector>

#include "qmill/backends/backend.h"
#include "qmill/ir/pass.h"

namespace qmill {

// Its nodes stay outside any region.
inline constexpr char kHostBackend[] = "cpu";

PassDef PartitionPass();

struct ConfiguredBackend {
  const BackendDef* def;
  Options options;
};
// In order of priority.
using Backends = std::vector<ConfiguredBackend>;

const ConfiguredBackend* FindBackend(const Backends& backends,
                                     const std::string& name);

// Placeholders and constants belong to no backend and no stage.
inline bool IsLeaf(const Node& node) {
  return node.Is(Structure::kPlaceholder) || node.Is(Structure::kConstant);
}

// By node index, the stage of each node of a flat graph whose nodes are placed.
// Nodes of a stage share a backend, and depend only on it and earlier stages.
// Leaves have -1. No other order gives the first backend fewer stages.
Ints ScheduleStages(const Graph& graph, const Backends& backends);

// Which nodes of a placed graph go together.
struct Grouping {
  // By node index.
  Ints stages;
  // Stages that share no region with the one before.
  std::set<int64_t> cuts;
};

// A copy of some nodes, in order, as a graph of their own.
struct RegionBody {
  // `uses` is CountUses of their graph.
  static absl::StatusOr<RegionBody> Of(absl::Span<const Node* const> nodes,
                                       const std::vector<int>& uses);

  Graph graph;
  // The originals of its inputs and its outputs.
  std::vector<const Node*> operands;
  std::vector<const Node*> results;
};

struct RefusedRegion {
  // The first and the last of its stages.
  int64_t first;
  int64_t last;
  absl::Status why;
};

// Converts boundary layouts, and makes a region of each run of stages on one
// backend. The result is of no use if any is added to `refused`.
absl::StatusOr<Graph> BuildRegions(const Graph& graph, const Grouping& grouping,
                                   const Backends& backends,
                                   std::vector<RefusedRegion>& refused);

// Cuts such regions where their backends take the parts, and moves a node that
// is refused alone to the next backend.
absl::Status Regroup(absl::Span<const RefusedRegion> refused,
                     const Backends& backends, Graph& graph,
                     Grouping& grouping);

}  // namespace qmill

#endif  // QMILL_BACKENDS_PARTITION_PARTITION_H_
