#ifndef QMILL_IR_LOOKUP_TABLE_H_
#define QMILL_IR_LOOKUP_TABLE_H_

#include <optional>

#include "qmill/ir/builder.h"

namespace qmill {

// For an integer `softmax`: the exponential of a logit, by the steps that it
// lies below the largest of its row. It is Q31 for 8 bits, and Q15 for 16.
QMILL_API Ints SoftmaxExponentials(const Node& softmax);
// In 8 bits, each is rounded to so many fewer bits as it is summed.
inline constexpr int kSoftmaxSumBits = 12;
// What takes them to results, given that sum. In 8 bits, the shift follows a
// Q31 product.
QMILL_API FixedPoint SoftmaxReciprocal(ScalarType type, int64_t sum);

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
