#include "qmill/driver/plugin_loader.h"

#include <dlfcn.h>

#define BOOST_DLL_USE_STD_FS
#include <boost/dll/shared_library.hpp>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "qmill/driver/c_plugins.h"
#include "qmill/ir/plugin.h"
#include "qmill/ir/plugin_hook.h"
#include "resources.h"

namespace qmill {
namespace {

std::pair<int, int> MajorAndMinor(absl::string_view version) {
  std::vector<absl::string_view> parts = absl::StrSplit(version, '.');
  parts.resize(2);
  std::pair numbers(-1, -1);
  const bool ok = absl::SimpleAtoi(parts[0], &numbers.first) &&
                  absl::SimpleAtoi(parts[1], &numbers.second);
  return ok ? numbers : std::pair(-1, -1);
}

absl::Status CheckDescriptor(const PluginDescriptor* plugin,
                             const Registry& registry) {
  QMILL_REQUIRE(plugin != nullptr, "its entry point gave no descriptor");
  QMILL_REQUIRE(plugin->abi_version == kPluginAbiVersion &&
                    plugin->size >= sizeof(PluginDescriptor),
                "it has plugin ABI ", plugin->abi_version,
                ", but this qmill has ", kPluginAbiVersion, "; rebuild it");
  QMILL_REQUIRE(
      plugin->plugin.name != nullptr && plugin->plugin.version != nullptr &&
          plugin->toolchain != nullptr && plugin->register_all != nullptr,
      "its descriptor is incomplete; make it with QMILL_PLUGIN");
  QMILL_REQUIRE(absl::string_view(plugin->toolchain) == kToolchainFingerprint,
                "it was built with '", plugin->toolchain,
                "', but this qmill with '", kToolchainFingerprint,
                "'; rebuild it");
  for (const LibraryVersion& need :
       absl::MakeSpan(plugin->needs, plugin->need_count)) {
    const std::string* present = registry.VersionOf(need.name);
    QMILL_REQUIRE(present != nullptr, "it needs ", need.name,
                  ", which is not registered");
    const auto [needed_major, needed_minor] = MajorAndMinor(need.version);
    const auto [major, minor] = MajorAndMinor(*present);
    // Until 1.0, structs grow from one minor version to the next.
    const bool suits =
        major == needed_major &&
        (major == 0 ? minor == needed_minor : minor >= needed_minor);
    QMILL_REQUIRE(suits, "it needs ", need.name, " ", need.version,
                  ", but this program has ", *present, "; rebuild it");
  }
  return absl::OkStatus();
}

}  // namespace

PluginLoader::PluginLoader(Registry& registry, std::filesystem::path prefix)
    : registry_(registry),
      prefix_(prefix.empty() ? OwnPrefix() : std::move(prefix)) {}

absl::Status PluginLoader::LoadFile(const std::filesystem::path& path) {
  namespace dll = boost::dll;
  // Callbacks in the registry would dangle if the plugin were ever unloaded.
  const auto mode =
      dll::load_mode::rtld_now | dll::load_mode::rtld_local |
      // NOLINTNEXTLINE(bugprone-*): Boost has no name for this flag.
      static_cast<dll::load_mode::type>(RTLD_NODELETE);
  std::error_code error;
  const dll::shared_library library(std::filesystem::absolute(path), error,
                                    mode);
  QMILL_REQUIRE(!error,
                "cannot load it: ", absl::NullSafeStringView(dlerror()));
  QMILL_REQUIRE(library.has(kPluginEntryPoint),
                "it is not a qmill plugin: QMILL_PLUGIN is missing");
  const PluginDescriptor* plugin =
      library.get<const PluginDescriptor*()>(kPluginEntryPoint)();
  if (loaded_.contains(plugin)) return absl::OkStatus();
  QMILL_RETURN_IF_ERROR(CheckDescriptor(plugin, registry_));
  QMILL_RETURN_IF_ERROR(
      registry_.Register(plugin->plugin, plugin->register_all));
  loaded_.insert(plugin);
  return absl::OkStatus();
}

absl::Status PluginLoader::LoadAs(const std::filesystem::path& path,
                                  std::string name) {
  QMILL_RETURN_IF_ERROR(InContext(Guarded([&] { return LoadFile(path); }),
                                  "plugin ", path.string()));
  if (names_.size() < loaded_.size()) names_.push_back(std::move(name));
  return absl::OkStatus();
}

absl::Status PluginLoader::Load(const std::string& plugin,
                                const std::filesystem::path& base) {
  QMILL_ASSIGN_OR_RETURN(const std::filesystem::path path,
                         Resources(kPlugins, prefix_).Find(plugin, base));
  if (path != base / plugin) return LoadAs(path, plugin);
  std::error_code ignored;
  return LoadAs(path, std::filesystem::absolute(path, ignored));
}

absl::Status PluginLoader::LoadByName(const std::string& name) {
  QMILL_ASSIGN_OR_RETURN(const std::filesystem::path path,
                         Resources(kPlugins, prefix_).FindByName(name));
  return LoadAs(path, name);
}

absl::Status LoadInstalledPlugin(Registry& registry, const std::string& name) {
  return PluginLoader(registry).LoadByName(name);
}

}  // namespace qmill

const qmill_plugin_loader* qmill_installed_plugins() {
  static constexpr qmill_plugin_loader kLoader = {qmill::LoadInstalledPlugin};
  return &kLoader;
}
