#ifndef QMILL_DRIVER_PIPELINE_H_
#define QMILL_DRIVER_PIPELINE_H_

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "qmill/driver/plugin_loader.h"
#include "qmill/ir/pass.h"

namespace qmill {

inline constexpr char kDefaultPipeline[] = "auto";

// Passes with checked options. It refers to the registry that it was made with.
class QMILL_API Pipeline {
 public:
  // Each of `settings` is "PASS.OPTION=VALUE", with a YAML value, and replaces
  // what the pipeline says.
  using Settings = std::vector<std::string>;

  // Passes to run in place of others, with their options. A setting may use
  // either name.
  using Substitutes = std::map<std::string, std::string>;

  // Reads a built-in pipeline by name, or a YAML file, and loads its plugins.
  // Errors give the file and the line.
  static absl::StatusOr<Pipeline> Load(const std::string& name_or_path,
                                       PluginLoader& plugins,
                                       const Settings& settings = {},
                                       const Substitutes& substitutes = {});
  // The pipeline that one names under `for_decoders`, or else itself.
  static absl::StatusOr<std::string> ForDecoders(
      const std::string& name_or_path, const PluginLoader& plugins);
  // The passes of these names, with their default options.
  static absl::StatusOr<Pipeline> FromPasses(
      const std::vector<std::string>& passes, const PluginLoader& plugins,
      const Settings& settings = {});

  struct BuiltIn {
    std::string name;
    std::string summary;
  };
  static absl::StatusOr<std::vector<BuiltIn>> ListBuiltIn(
      const PluginLoader& plugins);

  // An error leaves the graph as it was. `after_pass` sees each change.
  absl::Status Run(
      Graph& graph, PassContext& context,
      const std::function<void(const Graph&)>& after_pass = nullptr) const;
  // The same, but each constant is freed as soon as a pass has replaced it.
  absl::StatusOr<Graph> Transform(
      Graph graph, PassContext& context,
      const std::function<void(const Graph&)>& after_pass = nullptr) const;

  // Whether it saves or loads calibration's statistics.
  bool StoresStatistics() const;

 private:
  struct Step {
    const PassDef* pass;
    Options options;
  };

  static absl::StatusOr<Pipeline> Make(std::vector<OptionText> passes,
                                       const PluginLoader& plugins,
                                       const Settings& settings,
                                       const std::filesystem::path& folder);

  std::vector<Step> steps_;
};

}  // namespace qmill

#endif  // QMILL_DRIVER_PIPELINE_H_
