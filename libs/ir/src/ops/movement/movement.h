#ifndef QMILL_IR_OPS_MOVEMENT_MOVEMENT_H_
#define QMILL_IR_OPS_MOVEMENT_MOVEMENT_H_

#include <initializer_list>

#include "ops/strided_copy.h"

namespace qmill {

// Declares an operator that moves the elements of `x`.
OpDef& AddMove(Registrar& registrar, const char* name,
               QuantRule rule = QuantRule::KeepParameters());

// The operand's type with another shape.
absl::StatusOr<Type> Reshaped(const Node& node, Shape shape);
// Checks attributes that have an entry for each axis.
absl::Status CheckPerAxis(const Node& node,
                          std::initializer_list<const char*> names);
// Fills `out` from the places in `x` that `from` gives.
absl::Status Collect(const Tensor& x, const Placement& from, Tensor& out);
// Copies all of `x` to the places in `out` that `to` gives.
void Place(const Tensor& x, const Placement& to, Tensor& out);

}  // namespace qmill

#endif  // QMILL_IR_OPS_MOVEMENT_MOVEMENT_H_
