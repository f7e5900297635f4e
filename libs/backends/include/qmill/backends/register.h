#ifndef QMILL_BACKENDS_REGISTER_H_
#define QMILL_BACKENDS_REGISTER_H_

#include "qmill/ir/registry.h"

namespace qmill {

// Registers the SIMD kernels, the `cpu` backend and the `partition` pass.
// RegisterIr comes first.
QMILL_API absl::Status RegisterBackends(Registry& registry);

}  // namespace qmill

#endif  // QMILL_BACKENDS_REGISTER_H_
