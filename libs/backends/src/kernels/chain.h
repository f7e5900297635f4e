#ifndef QMILL_BACKENDS_KERNELS_CHAIN_H_
#define QMILL_BACKENDS_KERNELS_CHAIN_H_

#include <memory>
#include <vector>

#include "kernels/line_kernel.h"

namespace qmill {

// Nodes that run as one step, a band of lines at a time. Each but the last is
// read only by the next, so its result never leaves the cache.
struct Chain {
  std::vector<const Node*> nodes;
  // What the kernel takes: their first two operands that are not among them.
  std::vector<const Node*> operands;
  std::unique_ptr<HostKernel> kernel;
};

// `kernels` is by node index, and outlives the chains.
std::vector<Chain> FindChains(
    const Graph& graph, absl::Span<const std::unique_ptr<HostKernel>> kernels);

}  // namespace qmill

#endif  // QMILL_BACKENDS_KERNELS_CHAIN_H_
