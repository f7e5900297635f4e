#ifndef QMILL_IR_REWRITER_H_
#define QMILL_IR_REWRITER_H_

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "qmill/ir/builder.h"
#include "qmill/ir/legalize.h"

namespace qmill {

// The builder that a pattern adds its replacement to.
class QMILL_API Rewriter : public GraphBuilder {
 public:
  // Looks at a node whose operands are already rewritten, and returns the node
  // to use instead, or null to keep it. Nodes are never edited, so a pattern
  // that gives up halfway does no harm.
  using Pattern = std::function<NodeOr(const Node&, Rewriter&)>;

  // Applies `pattern` to each node in order, nested graphs first, and drops
  // what that leaves dead. Returns whether it matched. An error leaves the
  // graph as it was. No node is copied until the pattern adds or replaces one.
  static absl::StatusOr<bool> Apply(Graph& graph, const Pattern& pattern);

  // Whether the node in hand is all that reads `operand`.
  bool HasOneUse(const Node& operand) const;
  // Lets the nodes that follow remember the source names of `node` too.
  void Absorb(const Node& node);
  // Frees the attributes of a node that nothing will read again.
  void Discard(const Node& node);
  // The spec of `node` without its name, its sources, and its annotations other
  // than those on its meaning.
  static NodeSpec Like(const Node& node);

 private:
  using GraphBuilder::GraphBuilder;

  std::vector<int> uses_;
  std::vector<std::string> absorbed_;
};

// Removes a region's program, and the figures that its backend gave of it.
QMILL_API void DropProgram(NodeSpec& region);

// Applies `transform` to copies of the nested graphs of `spec`. A region that
// changes loses its compiled program.
QMILL_API absl::StatusOr<bool> TransformNestedGraphs(
    NodeSpec& spec,
    const std::function<absl::StatusOr<bool>(Graph&)>& transform);

// The constant that a pure node on constant operands comes to. Null for any
// other node, and past kMaxConstantGrowth or kMaxConstantBytes.
QMILL_API NodeOr FoldConstant(const Node& node, GraphBuilder& builder);
// The same, but the node itself if it does not fold.
QMILL_API NodeOr Folded(const NodeOr& node, GraphBuilder& builder);

// The graph with its regions opened, and no tuple but for its result and those
// that operators give or take. Nodes keep their names and backends.
QMILL_API absl::StatusOr<Graph> InlineRegions(const Graph& graph);

using NamedNodes = std::vector<std::pair<std::string, const Node*>>;

// For changes to a graph's inputs and outputs, which no pattern can make. Both
// are optional.
struct Edits {
  // Builds what stands for a node, given what stands for its operands. It may
  // give null for an input that goes, or for what only such nodes read.
  std::function<NodeOr(const Node&, std::vector<const Node*> operands,
                       GraphBuilder&)>
      node = nullptr;
  // Changes the outputs. Those that are null go.
  std::function<absl::Status(NamedNodes&, GraphBuilder&)> outputs = nullptr;
};

// A flat copy of the graph with those edits, and the same ModelNotes. The nodes
// that `edits` gets are the graph's own only if that is flat.
QMILL_API absl::StatusOr<Graph> Rebuild(const Graph& graph, const Edits& edits);

// The graph cut at the nodes with these names or source names.
QMILL_API absl::StatusOr<Graph> SelectOutputs(
    const Graph& graph, absl::Span<const std::string> names);

}  // namespace qmill

#endif  // QMILL_IR_REWRITER_H_
