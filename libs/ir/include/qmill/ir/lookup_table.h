#ifndef QMILL_IR_LOOKUP_TABLE_H_
#define QMILL_IR_LOOKUP_TABLE_H_

#include <optional>

#include "qmill/ir/builder.h"

namespace qmill {

// For an 8-bit `softmax`: the Q31 exponential of a logit that lies 0 to 255
// steps below the largest of its row.
QMILL_API Ints SoftmaxExponentials(const Node& softmax);

// A `table` on `x` that stands for a unary float node, with entries of the
// scalar type and scale of `result`. From int16 it interpolates, and is wide.
QMILL_API NodeOr BuildLookupTable(const Node& unary, const Node* x,
                                  const TensorType& result,
                                  GraphBuilder& builder);

// The annotations by which a table says that it was built from this operator.
QMILL_API Attributes FunctionNotes(const NodeSpec& function);
// What they say of a table: an operator and its attributes. Its entries may
// have been rounded otherwise; FloatFormOf gives only an exact function.
QMILL_API std::optional<NodeSpec> FunctionOf(const Node& table);

// The 513 entries each that an int16 softmax interpolates in: e^x from -10 to
// 0, and 1 / (1 + x) from 0 to 1.
struct SoftmaxTables {
  absl::Span<const int16_t> exponentials;
  absl::Span<const int16_t> reciprocals;
};
QMILL_API SoftmaxTables Int16SoftmaxTables();

}  // namespace qmill

#endif  // QMILL_IR_LOOKUP_TABLE_H_
