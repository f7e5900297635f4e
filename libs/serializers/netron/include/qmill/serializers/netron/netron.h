#ifndef QMILL_SERIALIZERS_NETRON_NETRON_H_
#define QMILL_SERIALIZERS_NETRON_NETRON_H_

#include "qmill/ir/registry.h"

namespace qmill {

// Registers the format "netron": JSON that the Netron viewer draws.
QMILL_API absl::Status RegisterNetron(Registry& registry);

}  // namespace qmill

#endif  // QMILL_SERIALIZERS_NETRON_NETRON_H_
