#ifndef QMILL_IR_TABLE_POINTS_H_
#define QMILL_IR_TABLE_POINTS_H_

#include <vector>

#include "qmill/ir/graph.h"

namespace qmill {

// The values of a unary float node at every `skip` of the points that a table
// on `x` has entries for.
absl::StatusOr<std::vector<float>> SampleForTable(const Node& unary,
                                                  const TensorType& x,
                                                  int64_t skip = 1);

}  // namespace qmill

#endif  // QMILL_IR_TABLE_POINTS_H_
