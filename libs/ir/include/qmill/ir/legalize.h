#ifndef QMILL_IR_LEGALIZE_H_
#define QMILL_IR_LEGALIZE_H_

#include <functional>

#include "qmill/ir/builder.h"

// Between composite operators and their pieces, in both directions.
namespace qmill {

// OK if a consumer takes the node as it is, or else why not.
using NodeCheck = std::function<absl::Status(const Node&)>;

// Builds a node of `builder` again in pieces, and those in theirs, until
// `accepts` takes them all. Null if no decomposition comes to that.
QMILL_API NodeOr Decomposed(const Node& node, GraphBuilder& builder,
                            const NodeCheck& accepts);

// Decomposes each node that `accepts` refuses. The error names the first for
// which that does not help, and the graph is then as it was.
QMILL_API absl::StatusOr<bool> Legalize(Graph& graph, const NodeCheck& accepts);
// The same, but such a node stays whole.
QMILL_API absl::StatusOr<bool> LegalizeWherePossible(Graph& graph,
                                                     const NodeCheck& accepts);

// Builds an integer node again as its FloatForm between conversions, which
// rounds otherwise. Null if it has none.
QMILL_API NodeOr InFloat(const Node& node, GraphBuilder& builder,
                         Ties ties = Ties::kToEven);

// Applies the Recognizer facets of the operators that are `wanted`.
// `on_near_miss` hears what a node nearly is, and why it is not.
QMILL_API absl::StatusOr<bool> RecognizeOperators(
    Graph& graph, const std::function<bool(const OpDef&)>& wanted,
    const std::function<void(const std::string&)>& on_near_miss = nullptr);

}  // namespace qmill

#endif  // QMILL_IR_LEGALIZE_H_
