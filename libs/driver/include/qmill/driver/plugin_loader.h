#ifndef QMILL_DRIVER_PLUGIN_LOADER_H_
#define QMILL_DRIVER_PLUGIN_LOADER_H_

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "qmill/ir/registry.h"

namespace qmill {

// Loads plugins into a registry, which must outlive it. They stay in memory
// until the process ends. Loading is not thread-safe.
class QMILL_API PluginLoader {
 public:
  // `prefix` is the installation that holds the bundled plugins, pipelines and
  // targets. By default it is the folder above the one with this library in it,
  // or with the program that it is statically linked into.
  explicit PluginLoader(Registry& registry, std::filesystem::path prefix = {});

  // `plugin` is a path if it has a slash or ends in .so, taken from `base` if
  // it is relative, and otherwise a name. Loading a plugin again does nothing.
  // A failure leaves the registry as it was.
  absl::Status Load(const std::string& plugin,
                    const std::filesystem::path& base = {});

  // Loads NAME.so from a folder of QMILL_PLUGIN_PATH, or else of the
  // installation, and from nowhere else: use it for names that a file gives.
  absl::Status LoadByName(const std::string& name);

  const Registry& registry() const { return registry_; }
  const std::filesystem::path& prefix() const { return prefix_; }
  // The name or the absolute path of each plugin so far, as Load takes it.
  const std::vector<std::string>& loaded() const { return names_; }

 private:
  absl::Status LoadFile(const std::filesystem::path& path);
  absl::Status LoadAs(const std::filesystem::path& path, std::string name);

  Registry& registry_;
  std::filesystem::path prefix_;
  std::set<const void*> loaded_;
  std::vector<std::string> names_;
};

// LoadByName of a new loader, for LoadOptions::load_plugin of `runtime`.
QMILL_API absl::Status LoadInstalledPlugin(Registry& registry,
                                           const std::string& name);

}  // namespace qmill

#endif  // QMILL_DRIVER_PLUGIN_LOADER_H_
