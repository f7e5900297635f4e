#ifndef QMILL_TOOLS_QMILL_OUTPUTS_H_
#define QMILL_TOOLS_QMILL_OUTPUTS_H_

#include "commands.h"

namespace qmill::cli {

// Refuses, before any work, an output that would replace one of the command's
// sources or cannot be written. With `writes_model`, a .qm may replace itself.
absl::Status CheckOutputs(const Arguments& arguments, bool writes_model);

void RemoveDraftsOnSignals();

}  // namespace qmill::cli

#endif  // QMILL_TOOLS_QMILL_OUTPUTS_H_
