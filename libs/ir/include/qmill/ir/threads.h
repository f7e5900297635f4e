#ifndef QMILL_IR_THREADS_H_
#define QMILL_IR_THREADS_H_

#include <filesystem>

#include "qmill/ir/api.h"

namespace qmill {

// How many threads can run at once: the cores of the process's affinity, within
// the CPU quotas of its control groups. `root` holds /proc and /sys.
QMILL_API int CountUsableCores(const std::filesystem::path& root = "/");

}  // namespace qmill

#endif  // QMILL_IR_THREADS_H_
