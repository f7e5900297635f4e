#include "qmill/analysis/liveness.h"

#include <algorithm>
#include <numeric>

namespace qmill {

bool SharesOperandBuffers(const Node& node) {
  return node.Is(Structure::kTuple) || node.Is(Structure::kTupleItem) ||
         node.op().Has(kView);
}

Liveness AnalyzeLiveness(const Graph& graph) {
  Liveness live;
  const std::vector<int> uses = CountUses(graph);
  const auto use = [&](int64_t buffer, int64_t time) {
    live.buffers[buffer].last = std::max(live.buffers[buffer].last, time);
  };
  for (const Node* node : graph.nodes()) {
    Ints read;
    for (const Node* operand : node->operands()) {
      for (const int64_t buffer : live.buffers_of[operand->index()]) {
        use(buffer, node->index());
        read.push_back(buffer);
      }
    }
    Ints& own = live.buffers_of.emplace_back();
    const std::vector<TensorType>& elements = node->type().elements();
    if (SharesOperandBuffers(*node)) {
      const auto first =
          read.begin() +
          (node->Is(Structure::kTupleItem) ? node->Int("index") : 0);
      own.assign(first, first + std::ssize(elements));
      continue;
    }
    if (node->op().Has(kUpdatesOperand) &&
        node->operand(0).Is(Structure::kPlaceholder) &&
        uses[node->operand(0).index()] == 1) {
      own = {read[0]};
      live.buffers[read[0]].updated = &node->operand(0);
      continue;
    }
    for (const TensorType& type : elements) {
      own.push_back(std::ssize(live.buffers));
      live.buffers.push_back(
          {type.bytes(), node->Is(Structure::kPlaceholder) ? 0 : node->index(),
           node->index(), node->constant()});
    }
  }
  for (const int64_t buffer : live.buffers_of[graph.result().index()]) {
    use(buffer, std::ssize(graph.nodes()));
  }
  return live;
}

Ints LiveBytes(const Graph& graph) {
  Ints bytes(graph.nodes().size() + 2);
  for (const LiveBuffer& buffer : AnalyzeLiveness(graph).buffers) {
    if (buffer.constant != nullptr || buffer.updated != nullptr) continue;
    bytes[buffer.first] += buffer.bytes;
    bytes[buffer.last + 1] -= buffer.bytes;
  }
  bytes.resize(graph.nodes().size());
  std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
  return bytes;
}

}  // namespace qmill
