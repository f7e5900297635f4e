#ifndef QMILL_DRIVER_PLUGIN_LOADER_H_
#define QMILL_DRIVER_PLUGIN_LOADER_H_

#include <filesystem>
#include <set>
#include <string>

#include "qmill/ir/registry.h"

namespace qmill {

// Loads plugins into a registry. They stay in memory until the process ends.
class PluginLoader {
 public:
  explicit PluginLoader(Registry& registry) : registry_(registry) {}

  // `plugin` is a path if it has a slash or ends in .so, taken from `base` if
  // it is relative. Otherwise it is a name, looked for in QMILL_PLUGIN_PATH and
  // then in the installation. Loading a plugin again does nothing. A failure
  // leaves the registry as it was.
  absl::Status Load(const std::string& plugin,
                    const std::filesystem::path& base = {});

  const Registry& registry() const { return registry_; }

 private:
  absl::Status LoadFile(const std::filesystem::path& path);

  Registry& registry_;
  std::set<const void*> loaded_;
};

}  // namespace qmill

#endif  // QMILL_DRIVER_PLUGIN_LOADER_H_
