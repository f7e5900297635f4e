#ifndef QMILL_IR_PLUGIN_HOOK_H_
#define QMILL_IR_PLUGIN_HOOK_H_

#include <string>

#include "qmill/ir/registry.h"

// Behind the C interface's handle. `driver` makes one and `runtime` calls it,
// and neither library needs the other.
// NOLINTNEXTLINE(readability-identifier-naming): it is a C name.
struct qmill_plugin_loader {
  absl::Status (*load)(qmill::Registry& registry, const std::string& name);
};

#endif  // QMILL_IR_PLUGIN_HOOK_H_
