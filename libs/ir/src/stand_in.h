#ifndef QMILL_IR_STAND_IN_H_
#define QMILL_IR_STAND_IN_H_

#include "qmill/ir/facets.h"

namespace qmill {

// The type and the value of a node, as those of its pieces.
absl::StatusOr<Type> InferFromPieces(const Node& node);
absl::Status EvaluatePieces(const Node& node, Inputs inputs, Outputs outputs);

}  // namespace qmill

#endif  // QMILL_IR_STAND_IN_H_
