#ifndef QMILL_DRIVER_RESOURCES_H_
#define QMILL_DRIVER_RESOURCES_H_

#include <filesystem>
#include <string>
#include <vector>

#include "qmill/ir/status.h"

namespace qmill {

// A kind of file that is given by name or by path.
struct ResourceKind {
  const char* noun;
  const char* folder;  // Below the installation or the build tree.
  const char* extension;
  const char* path_variable = nullptr;  // More folders, to be tried first.
};

inline constexpr ResourceKind kPlugins = {"plugin", "lib/qmill/plugins", ".so",
                                          "QMILL_PLUGIN_PATH"};
inline constexpr ResourceKind kPipelines = {"pipeline", "share/qmill/pipelines",
                                            ".yaml"};
inline constexpr ResourceKind kTargets = {"target", "share/qmill/targets",
                                          ".yaml"};

// Sorted.
std::vector<std::string> ResourceNames(const ResourceKind& kind);

// A relative path is taken from `base`.
absl::StatusOr<std::filesystem::path> FindResource(
    const ResourceKind& kind, const std::string& name_or_path,
    const std::filesystem::path& base);

}  // namespace qmill

#endif  // QMILL_DRIVER_RESOURCES_H_
