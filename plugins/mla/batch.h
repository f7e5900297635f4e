#ifndef QMILL_PLUGINS_MLA_BATCH_H_
#define QMILL_PLUGINS_MLA_BATCH_H_

#include "qmill/ir/graph.h"

namespace qmill::mla {

// Makes a flat graph for one sample take `size` at once, along axis 0. The
// error names a node at which samples would mix.
absl::Status SetBatchSize(Graph& graph, int64_t size);

}  // namespace qmill::mla

#endif  // QMILL_PLUGINS_MLA_BATCH_H_
