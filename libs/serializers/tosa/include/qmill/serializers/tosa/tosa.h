#ifndef QMILL_SERIALIZERS_TOSA_TOSA_H_
#define QMILL_SERIALIZERS_TOSA_TOSA_H_

#include "qmill/ir/registry.h"

namespace qmill {

// Registers the format "tosa", which reads and writes TOSA 1.0 and 0.80.
QMILL_API absl::Status RegisterTosa(Registry& registry);

}  // namespace qmill

#endif  // QMILL_SERIALIZERS_TOSA_TOSA_H_
