#ifndef QMILL_DRIVER_YAML_H_
#define QMILL_DRIVER_YAML_H_

#include <filesystem>
#include <string>

#include "qmill/ir/options.h"

namespace qmill {

// Locations are "FILE:LINE". An empty value is an empty map.
absl::StatusOr<OptionText> ReadYaml(const std::filesystem::path& path);

// Adds to an error about a file any character of it that only looks like a
// space or a line end.
absl::Status BlameSpacing(const absl::Status& status,
                          const std::filesystem::path& path);

// Everything in the result has the one location.
absl::StatusOr<OptionText> ParseYamlValue(const std::string& text,
                                          const std::string& location);

}  // namespace qmill

#endif  // QMILL_DRIVER_YAML_H_
