#ifndef QMILL_COMPILER_CLUSTER_DATA_H_
#define QMILL_COMPILER_CLUSTER_DATA_H_

#include <memory>

#include "qmill/compiler/cluster.h"
#include "qmill/driver/plugin_loader.h"

namespace qmill::compiler {

// The driver's side of a cluster: remote data, as inputs for `graph`.
absl::StatusOr<std::unique_ptr<DataSource>> OpenCluster(
    Cluster& cluster, const Graph& graph, const DataOptions& options,
    const PluginLoader& plugins);

}  // namespace qmill::compiler

#endif  // QMILL_COMPILER_CLUSTER_DATA_H_
