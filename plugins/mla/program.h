#ifndef QMILL_PLUGINS_MLA_PROGRAM_H_
#define QMILL_PLUGINS_MLA_PROGRAM_H_

#include <cstdint>
#include <map>
#include <string>

#include "qmill/backends/device.h"

// The program of a region is its schedule in the accelerator's own memory, as
// text IR. Its inputs are the region's, and then parts of its constants.
namespace qmill::mla {

// A Refusal if the region cannot fit.
absl::StatusOr<std::string> WriteProgram(const Graph& region,
                                         int64_t memory_bytes);

absl::StatusOr<std::map<std::string, int64_t>> FiguresOf(
    const Graph& region, absl::string_view program);

// Runs programs on the host, with each tensor where they put it.
DeviceDef MemoryModel();

}  // namespace qmill::mla

#endif  // QMILL_PLUGINS_MLA_PROGRAM_H_
