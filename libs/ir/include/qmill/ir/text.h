#ifndef QMILL_IR_TEXT_H_
#define QMILL_IR_TEXT_H_

#include <string>

#include "qmill/ir/graph.h"

namespace qmill {

// The text form of a graph. ParseText gives the same graph back.
std::string PrintText(const Graph& graph);

// Errors give the line.
absl::StatusOr<Graph> ParseText(absl::string_view text,
                                const Registry& registry);

// "%name", quoted if need be.
std::string ReferenceTo(const Node& node);

std::string ToString(const Attribute& attribute);

}  // namespace qmill

#endif  // QMILL_IR_TEXT_H_
