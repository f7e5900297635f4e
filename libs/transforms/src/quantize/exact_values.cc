#include "quantize/exact_values.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "equalize/gains.h"
#include "qmill/ir/facets.h"

namespace qmill {
namespace {

struct ExactUse {
  int operand = 0;
  const char* why = nullptr;
};

ExactUse ExactUseBy(const Node& node) {
  if (node.operands().empty() || !IsFloat(node.operand(0).scalar())) return {};
  const Range seen = NotedRange(*node.operands().back(), annotation::kObserved);
  const double largest = std::max(seen.max, -seen.min);
  // Within 8 steps, in 8 bits.
  if (node.Is("div") && std::max(seen.min, -seen.max) < largest / 32) {
    return {1, "it computes a divisor that comes near 0"};
  }
  if (node.Is("cast") && BitsOf(node.scalar()) >= 32 &&
      !IsFloat(node.scalar())) {
    return {0, "it computes an index or a length"};
  }
  // A step of 8 bits is then half a radian or more.
  if ((node.Is("sin") || node.Is("cos")) && seen.max - seen.min > 128) {
    return {0, "it works on angles of many turns"};
  }
  return {};
}

}  // namespace

void KeepExactValuesInFloat(Graph& graph) {
  std::vector<int> other_uses = CountUses(graph);
  std::vector<const char*> reasons(other_uses.size());
  const auto need = [&](const Node& x, const char* why) {
    --other_uses[x.index()];
    reasons[x.index()] = why;
  };
  for (const Node* node : std::views::reverse(graph.nodes())) {
    const char* why = reasons[node->index()];
    // A layer's result is a signal, whatever is done with it.
    if (why != nullptr && other_uses[node->index()] == 0 &&
        node->status() == NodeStatus::kCalibrated &&
        node->op().Find<CountMacs>() == nullptr) {
      graph.Annotate(*node, annotation::kWhyFloat, why);
      for (const Node* x : node->operands()) need(*x, why);
    } else if (const ExactUse use = ExactUseBy(*node); use.why != nullptr) {
      need(node->operand(use.operand), use.why);
      if (node->op().Find<QuantRule>() != nullptr)
        graph.Annotate(*node, annotation::kWhyFloat, use.why);
    }
  }
}

}  // namespace qmill
