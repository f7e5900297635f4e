#ifndef QMILL_ANALYSIS_INTERNAL_EXCERPT_H_
#define QMILL_ANALYSIS_INTERNAL_EXCERPT_H_

#include <functional>
#include <string>
#include <vector>

#include "qmill/ir/graph.h"

// Ways to pick out parts of a flat graph.
namespace qmill {

// A copy of the nodes that compute some values from others.
struct Excerpt {
  Graph graph;
  // The node of the original that each input stands for.
  std::vector<const Node*> inputs;

  // Walks back from `results` to placeholders, and to operands that are given.
  // The outputs are those of `results`, in order.
  static absl::StatusOr<Excerpt> Cut(
      const Registry& registry, absl::Span<const Node* const> results,
      const std::function<bool(const Node&)>& is_given);
};

// Whether the node's name or a source name matches a shell pattern, or is it.
bool MatchesGlob(const Node& node, const std::string& glob);

// By node index, a pattern that matches the node: a source name that no other
// has, or else its own name.
std::vector<std::string> GlobsOfNodes(const Graph& graph);

}  // namespace qmill

#endif  // QMILL_ANALYSIS_INTERNAL_EXCERPT_H_
