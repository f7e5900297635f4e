#include "qmill/backends/register.h"
#include "support/support.h"

namespace qmill::test {

// Without the formats, passes and plugins, which would need their libraries.
const Registry& Everything() {
  static const Registry* const kRegistry = [] {
    auto* registry = new Registry;
    Check(RegisterIr(*registry));
    Check(RegisterBackends(*registry));
    return registry;
  }();
  return *kRegistry;
}

}  // namespace qmill::test
