#ifndef QMILL_COMPILER_CLUSTER_DATA_H_
#define QMILL_COMPILER_CLUSTER_DATA_H_

#include <memory>

#include "workspace.h"

namespace qmill::compiler {

// The driver's side of a cluster: remote data, as inputs for `graph`.
absl::StatusOr<std::unique_ptr<DataSource>> OpenCluster(
    Cluster& cluster, const Graph& graph, const DataOptions& options,
    Workspace& workspace);

}  // namespace qmill::compiler

#endif  // QMILL_COMPILER_CLUSTER_DATA_H_
