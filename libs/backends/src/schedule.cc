#include "schedule.h"

#include <algorithm>

#include "qmill/analysis/liveness.h"

namespace qmill {

Schedule Schedule::Of(const Graph& graph,
                      absl::Span<const std::unique_ptr<HostKernel>> kernels,
                      absl::Span<const Chain> chains) {
  Liveness live = AnalyzeLiveness(graph);
  std::vector<const Chain*> chain_of(graph.nodes().size());
  for (const Chain& chain : chains) {
    const Node* last = chain.nodes.back();
    for (const Node* node : chain.nodes) {
      chain_of[node->index()] = &chain;
      if (node != last)
        live.buffers[live.buffers_of[node->index()][0]].bytes = 0;
    }
    for (const Node* operand : chain.operands) {
      LiveBuffer& buffer = live.buffers[live.buffers_of[operand->index()][0]];
      buffer.last = std::max(buffer.last, last->index());
    }
  }
  // Kernels read past an operand's end, where no other thread may be writing.
  Schedule schedule{.memory =
                        PlaceBuffers(live, /*alignment=*/64, kTensorSlack)};
  for (const Node* node : graph.nodes()) {
    const Chain* chain = chain_of[node->index()];
    if (chain != nullptr && node == chain->nodes.back()) {
      schedule.steps.push_back(
          {chain->nodes, chain->operands, chain->kernel.get()});
    } else if (chain == nullptr && !node->Is(Structure::kConstant)) {
      schedule.steps.push_back(
          {{node}, node->operands(), kernels[node->index()].get()});
    }
  }
  return schedule;
}

}  // namespace qmill
