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
  const char* other_extension = nullptr;
  const char* path_variable = nullptr;  // More folders, to be tried first.
};

inline constexpr ResourceKind kPlugins = {"plugin", "lib/qmill/plugins", ".so",
                                          nullptr, "QMILL_PLUGIN_PATH"};
inline constexpr ResourceKind kPipelines = {"pipeline", "share/qmill/pipelines",
                                            ".yaml", ".yml"};
inline constexpr ResourceKind kTargets = {"target", "share/qmill/targets",
                                          ".yaml", ".yml"};

// The installation or build tree that this code lies in.
std::filesystem::path OwnPrefix();

// The files of one kind that can be found by name.
class Resources {
 public:
  Resources(const ResourceKind& kind, const std::filesystem::path& prefix);

  // Sorted.
  std::vector<std::string> Names() const;

  // Only ever gives a file that lies directly in one of the kind's folders.
  absl::StatusOr<std::filesystem::path> FindByName(
      const std::string& name) const;
  // A relative path is taken from `base`.
  absl::StatusOr<std::filesystem::path> Find(
      const std::string& name_or_path, const std::filesystem::path& base) const;

 private:
  ResourceKind kind_;
  std::vector<std::filesystem::path> folders_;
};

}  // namespace qmill

#endif  // QMILL_DRIVER_RESOURCES_H_
