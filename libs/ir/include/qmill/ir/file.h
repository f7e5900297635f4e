#ifndef QMILL_IR_FILE_H_
#define QMILL_IR_FILE_H_

#include <filesystem>
#include <string>

#include "qmill/ir/status.h"

// Errors of these functions name the file.
namespace qmill {

// Refuses a file over 2 GiB.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

// Writes beside `path` and renames, so that a failure leaves the old file
// whole.
absl::Status WriteFile(const std::filesystem::path& path,
                       absl::string_view bytes);

// In lower case, with its dot.
std::string ExtensionOf(const std::filesystem::path& path);

}  // namespace qmill

#endif  // QMILL_IR_FILE_H_
