#ifndef QMILL_ANALYSIS_LIVENESS_H_
#define QMILL_ANALYSIS_LIVENESS_H_

#include <cstdint>
#include <vector>

#include "qmill/ir/graph.h"

namespace qmill {

// Memory that holds one tensor from node index `first` to `last`, inclusive.
struct LiveBuffer {
  int64_t bytes;
  int64_t first;
  int64_t last;
  // Set if it is a constant's, which needs no working memory.
  const Tensor* constant;
  // Set if it is an input's that is updated in place, outside working memory.
  const Node* updated = nullptr;
};

struct Liveness {
  std::vector<LiveBuffer> buffers;
  // By node index, the buffer of each element of its result. Views and tuples
  // share the buffers of their operands.
  std::vector<std::vector<int64_t>> buffers_of;
};

// Inputs live from the start, and outputs to the end. A region counts as one
// node; InlineRegions first to look inside.
QMILL_API Liveness AnalyzeLiveness(const Graph& graph);

// By node index, the bytes of working memory that are live while it runs.
QMILL_API Ints LiveBytes(const Graph& graph);

// Whether the node's result is in the buffers of its operands.
QMILL_API bool SharesOperandBuffers(const Node& node);

}  // namespace qmill

#endif  // QMILL_ANALYSIS_LIVENESS_H_
