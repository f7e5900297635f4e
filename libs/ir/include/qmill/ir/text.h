#ifndef QMILL_IR_TEXT_H_
#define QMILL_IR_TEXT_H_

#include <string>

#include "qmill/ir/graph.h"

namespace qmill {

// The text form of a graph. ParseText gives the same graph back.
QMILL_API std::string PrintText(const Graph& graph);

// Errors give the line.
QMILL_API absl::StatusOr<Graph> ParseText(absl::string_view text,
                                          const Registry& registry);

// "%name", quoted if need be.
QMILL_API std::string ReferenceTo(const Node& node);
// As the text form spells it.

QMILL_API std::string ToString(const Attribute& attribute);

}  // namespace qmill

#endif  // QMILL_IR_TEXT_H_
