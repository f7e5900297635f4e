#ifndef QMILL_SERIALIZERS_COMMON_NODE_LIMIT_H_
#define QMILL_SERIALIZERS_COMMON_NODE_LIMIT_H_

#include <cstdint>

#include "qmill/ir/limits.h"
#include "qmill/ir/status.h"

namespace qmill {

// For a reader to call before it builds any node.
inline absl::Status CheckNodeCount(int64_t nodes) {
  QMILL_REQUIRE(nodes <= kMaxNodes, "the model is over the limit of ",
                kMaxNodes, " nodes");
  return absl::OkStatus();
}

}  // namespace qmill

#endif  // QMILL_SERIALIZERS_COMMON_NODE_LIMIT_H_
