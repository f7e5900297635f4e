#ifndef QMILL_BACKENDS_PARTITION_PARTITION_H_
#define QMILL_BACKENDS_PARTITION_PARTITION_H_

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

// Converts boundary layouts, and makes a region of each run of stages on one
// backend.
absl::StatusOr<Graph> BuildRegions(Graph graph, const Ints& stages,
                                   const Backends& backends);

}  // namespace qmill

#endif  // QMILL_BACKENDS_PARTITION_PARTITION_H_
