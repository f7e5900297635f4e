#ifndef QMILL_TRANSFORMS_REGISTER_H_
#define QMILL_TRANSFORMS_REGISTER_H_

#include "qmill/ir/registry.h"

namespace qmill {

// Registers the built-in passes. Run them by name with RunPass.
QMILL_API absl::Status RegisterTransforms(Registry& registry);

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_REGISTER_H_
