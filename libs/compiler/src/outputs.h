#ifndef QMILL_COMPILER_OUTPUTS_H_
#define QMILL_COMPILER_OUTPUTS_H_

#include <filesystem>

#include "qmill/compiler/setup.h"

namespace qmill::compiler {

// The files that a call reads. Any may be empty.
struct ReadFiles {
  std::filesystem::path model;
  std::filesystem::path data;
  std::filesystem::path other_model;
  std::filesystem::path pipeline;

  static ReadFiles Of(const Source& source, const Data& data = {});

  // Refuses an output that would replace one of them. With `is_model`, a .qm
  // may replace itself.
  absl::Status Protect(const std::filesystem::path& output,
                       bool is_model) const;
  // Also refuses a file that cannot be written. Empty means no output.
  absl::Status CheckOutput(const std::filesystem::path& output,
                           bool is_model) const;
};

}  // namespace qmill::compiler

#endif  // QMILL_COMPILER_OUTPUTS_H_
