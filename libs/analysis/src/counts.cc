#include "qmill/analysis/counts.h"

#include <algorithm>
#include <set>

#include "qmill/ir/facets.h"
#include "qmill/ir/operators.h"

namespace qmill {
namespace {

// Stops at 2^62, which leaves callers room to add.
void AddMacs(const Node& node, int64_t& total) {
  const int64_t room = (int64_t{1} << 62) - total;
  if (const auto* macs = node.op().Find<CountMacs>())
    total += std::min(macs->count(node), room);
  if (!node.Is(Structure::kScan)) return;
  // A walk comes to its body once.
  int64_t step = 0;
  for (const Node* inner : node.graph().nodes()) AddMacs(*inner, step);
  total +=
      std::min(step, room / Scan::Of(node).steps) * (Scan::Of(node).steps - 1);
}

RegionCounts CountRegion(const Node& region) {
  RegionCounts counts{&region};
  WalkNodes(region.graph(), [&](const Node& node) {
    if (!node.op().Has(kStructural)) ++counts.nodes;
    AddMacs(node, counts.macs);
  });
  const auto cross = [&](const Node& value, int64_t& bytes) {
    for (const TensorType& type : value.type().elements()) {
      bytes += type.bytes();
      if (IsWide(type.scalar) && !type.quantization.empty()) {
        ++counts.wide_tensors;
      }
    }
  };
  for (const Node* operand : region.operands()) {
    cross(*operand, counts.input_bytes);
  }
  cross(region, counts.output_bytes);
  return counts;
}

void CountByBackend(const Graph& graph, const std::string& backend,
                    GraphCounts& counts) {
  for (const Node* node : graph.nodes()) {
    if (!node->op().Has(kStructural)) ++counts.nodes_by_backend[backend];
    for (const auto& nested : node->spec().graphs) {
      CountByBackend(*nested,
                     node->Is(Structure::kRegion) ? node->backend() : backend,
                     counts);
    }
  }
}

}  // namespace

std::map<std::string, int64_t> CountOps(const Graph& graph) {
  std::map<std::string, int64_t> counts;
  WalkNodes(graph, [&](const Node& node) { ++counts[node.op().name()]; });
  return counts;
}

GraphCounts CountGraph(const Graph& graph) {
  GraphCounts counts;
  CountByBackend(graph, "cpu", counts);
  std::set<const std::byte*> seen;
  WalkNodes(graph, [&](const Node& node) {
    if (node.Is(Structure::kRegion))
      return counts.regions.push_back(CountRegion(node));
    AddMacs(node, counts.macs);
    for (const auto& [name, value] : node.spec().attributes) {
      const auto* tensor = std::get_if<Tensor>(&value);
      if (tensor != nullptr && seen.insert(tensor->data()).second) {
        counts.weight_bytes +=
            (tensor->size() * BitsOf(tensor->scalar()) + 7) / 8;
      }
    }
    if (node.Annotation<std::string>(annotation::kWhyFloat) != nullptr) {
      counts.left_in_float.push_back(&node);
    }
    if (node.Annotation<std::string>(annotation::kWhyFallback) != nullptr) {
      counts.fallbacks.push_back(&node);
    }
  });
  return counts;
}

bool IsQuantized(const Graph& graph) {
  bool quantized = false;
  WalkNodes(graph, [&](const Node& node) {
    quantized |= node.status() == NodeStatus::kQuantized;
  });
  return quantized;
}

}  // namespace qmill
