#include "quantize/divisors.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "equalize/gains.h"
#include "qmill/ir/facets.h"

namespace qmill {
namespace {

// Whether it came within 8 steps of 0, in 8 bits.
bool ComesNearZero(const Node& node) {
  const Range seen = NotedRange(node, annotation::kObserved);
  return std::max(seen.min, -seen.max) < std::max(seen.max, -seen.min) / 32;
}

}  // namespace

void KeepSmallDivisorsInFloat(Graph& graph) {
  std::vector<int> other_uses = CountUses(graph);
  for (const Node* node : std::views::reverse(graph.nodes())) {
    const bool only_divides = other_uses[node->index()] == 0 &&
                              !node->op().Has(kStructural) &&
                              node->status() == NodeStatus::kCalibrated &&
                              node->op().Find<CountMacs>() == nullptr;
    if (only_divides) {
      graph.Annotate(*node, annotation::kWhyFloat,
                     "it computes a divisor that comes near 0");
      for (const Node* x : node->operands()) --other_uses[x->index()];
    } else if (node->Is("div") && ComesNearZero(node->operand(1))) {
      --other_uses[node->operand(1).index()];
    }
  }
}

}  // namespace qmill
