#ifndef QMILL_IR_LOOKUP_TABLE_H_
#define QMILL_IR_LOOKUP_TABLE_H_

#include "qmill/ir/builder.h"

namespace qmill {

// A `table` on `x` that stands for a unary float node, with entries of the
// scalar type and scale of `result`. From int16 it interpolates, and is wide.
NodeOr BuildLookupTable(const Node& unary, const Node* x,
                        const TensorType& result, GraphBuilder& builder);

}  // namespace qmill

#endif  // QMILL_IR_LOOKUP_TABLE_H_
