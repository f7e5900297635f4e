#ifndef QMILL_IR_VERIFIER_H_
#define QMILL_IR_VERIFIER_H_

#include "qmill/ir/graph.h"

namespace qmill {

// Checks a node against its operator's schema, and returns the type that the
// operator infers, before the node's own quantization is applied.
absl::StatusOr<Type> CheckAndInfer(const Node& node);

// `inferred` with the scales that the node states.
absl::StatusOr<Type> ApplyQuantization(const Node& node, Type inferred);

}  // namespace qmill

#endif  // QMILL_IR_VERIFIER_H_
