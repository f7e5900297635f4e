#include "qmill/driver/pipeline.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "resources.h"
#include "yaml.h"

namespace qmill {
namespace {

namespace fs = std::filesystem;
using Form = OptionText::Form;

constexpr char kSetFlag[] = "--set ";

// A pipeline file's sections. Each pass is its options, with its name as key.
struct PipelineText {
  std::string summary;
  std::string for_decoders;
  std::vector<OptionText> plugins;
  std::vector<OptionText> passes;
};

absl::StatusOr<OptionText> ReadPassEntry(const OptionText& entry) {
  if (entry.form == Form::kScalar) {
    return OptionText{.key = entry.scalar, .location = entry.location};
  }
  QMILL_REQUIRE(entry.form == Form::kMap && entry.items.size() == 1,
                entry.location,
                ": a pass is 'name' or 'name: {options}'; indent its options "
                "below its name");
  return entry.items[0];
}

absl::StatusOr<PipelineText> ReadPipeline(const fs::path& path) {
  QMILL_ASSIGN_OR_RETURN(const OptionText file, ReadYaml(path));
  QMILL_REQUIRE(file.form == Form::kMap &&
                    std::ranges::count(file.items, "", &OptionText::key) == 0,
                path.string(), ": expected 'passes:' and a list");
  PipelineText text;
  for (const OptionText& section : file.items) {
    QMILL_REQUIRE(
        std::ranges::count(file.items, section.key, &OptionText::key) == 1,
        section.location, ": '", section.key, "' is given twice");
    if (section.key == "description") {
      text.summary = section.scalar;
    } else if (section.key == "for_decoders") {
      text.for_decoders = section.scalar;
    } else if (section.key == "plugins") {
      text.plugins =
          section.form == Form::kScalar ? std::vector{section} : section.items;
    } else if (section.key == "passes") {
      QMILL_REQUIRE(section.form == Form::kList, section.location,
                    ": 'passes' is a list; start each pass with '- '");
      for (const OptionText& entry : section.items) {
        QMILL_ASSIGN_OR_RETURN(text.passes.emplace_back(),
                               ReadPassEntry(entry));
      }
    } else {
      return InContext(
          UnknownName("section", section.key,
                      {"description", "for_decoders", "passes", "plugins"}),
          section.location);
    }
  }
  QMILL_REQUIRE(!text.passes.empty(), path.string(),
                ": the pipeline has no passes");
  return text;
}

absl::Status ApplySetting(const std::string& setting,
                          std::vector<OptionText>& passes) {
  const std::string location = kSetFlag + setting;
  const std::pair<std::string, std::string> sides =
      absl::StrSplit(setting, absl::MaxSplits('=', 1));
  const std::vector<std::string> path = absl::StrSplit(sides.first, '.');
  QMILL_REQUIRE(path.size() >= 2 && !sides.second.empty(), location,
                ": expected PASS.OPTION=VALUE");
  QMILL_ASSIGN_OR_RETURN(OptionText value,
                         ParseYamlValue(sides.second, location));
  value.key = path.back();

  std::vector<std::string> names;
  for (OptionText& pass : passes) {
    names.push_back(pass.key);
    if (pass.key != path[0]) continue;
    OptionText* place = &pass;
    for (const std::string& key : absl::MakeSpan(path).subspan(1)) {
      QMILL_REQUIRE(place->form == Form::kMap, location,
                    ": the pipeline gives '", place->key,
                    "' as a whole, so set it as a whole");
      const auto it = std::ranges::find(place->items, key, &OptionText::key);
      place = it != place->items.end() ? &*it
                                       : &place->items.emplace_back(OptionText{
                                             .key = key, .location = location});
    }
    *place = value;
  }
  if (std::ranges::count(names, path[0]) > 0) return absl::OkStatus();
  return InContext(UnknownName("pass in this pipeline", path[0], names),
                   location);
}

}  // namespace

absl::StatusOr<Pipeline> Pipeline::Make(std::vector<OptionText> passes,
                                        const PluginLoader& plugins,
                                        const Settings& settings,
                                        const fs::path& folder) {
  const Registry& registry = plugins.registry();
  const auto read_file =
      [&](const OptionText& name) -> absl::StatusOr<OptionText> {
    // A path on the command line is relative to the working folder.
    const auto path =
        Resources(kTargets, plugins.prefix())
            .Find(name.scalar,
                  name.location.starts_with(kSetFlag) ? fs::path() : folder);
    if (!path.ok()) return InContext(path.status(), name.location);
    absl::StatusOr<OptionText> text = ReadYaml(*path);
    if (!text.ok()) return BlameSpacing(text.status(), *path);
    return text;
  };
  for (const OptionText& pass : passes) {
    const absl::Status known = registry.Find<PassDef>(pass.key).status();
    QMILL_RETURN_IF_ERROR(
        pass.location.empty() ? known : InContext(known, pass.location));
  }
  for (const std::string& setting : settings) {
    QMILL_RETURN_IF_ERROR(ApplySetting(setting, passes));
  }
  Pipeline pipeline;
  for (const OptionText& text : passes) {
    const PassDef* pass = *registry.Find<PassDef>(text.key);
    QMILL_ASSIGN_OR_RETURN(
        Options options,
        Options::Parse(pass->AllOptions(registry), text, read_file));
    pipeline.steps_.push_back({pass, std::move(options)});
  }
  return pipeline;
}

absl::StatusOr<Pipeline> Pipeline::Load(const std::string& name_or_path,
                                        PluginLoader& plugins,
                                        const Settings& settings,
                                        const Substitutes& substitutes) {
  QMILL_ASSIGN_OR_RETURN(
      const fs::path path,
      Resources(kPipelines, plugins.prefix()).Find(name_or_path, {}));
  absl::StatusOr<PipelineText> read = ReadPipeline(path);
  if (!read.ok()) return BlameSpacing(read.status(), path);
  PipelineText text = *std::move(read);
  for (const OptionText& plugin : text.plugins) {
    QMILL_RETURN_IF_ERROR(
        BlameSpacing(InContext(plugins.Load(plugin.scalar, path.parent_path()),
                               plugin.location),
                     path));
  }
  Settings renamed = settings;
  for (const auto& [old_name, name] : substitutes) {
    for (OptionText& pass : text.passes) {
      if (pass.key == old_name) pass.key = name;
    }
    for (std::string& setting : renamed) {
      if (setting.starts_with(old_name + "."))
        setting.replace(0, old_name.size(), name);
    }
  }
  absl::StatusOr<Pipeline> made =
      Make(std::move(text.passes), plugins, renamed, path.parent_path());
  if (!made.ok()) return BlameSpacing(made.status(), path);
  return made;
}

absl::StatusOr<std::string> Pipeline::ForDecoders(
    const std::string& name_or_path, const PluginLoader& plugins) {
  const Resources pipelines(kPipelines, plugins.prefix());
  QMILL_ASSIGN_OR_RETURN(const fs::path path, pipelines.Find(name_or_path, {}));
  QMILL_ASSIGN_OR_RETURN(const PipelineText text, ReadPipeline(path));
  if (text.for_decoders.empty()) return name_or_path;
  QMILL_ASSIGN_OR_RETURN(const fs::path other,
                         pipelines.Find(text.for_decoders, path.parent_path()));
  return other.string();
}

bool Pipeline::StoresStatistics() const {
  return std::ranges::any_of(steps_, [](const Step& step) {
    return step.pass->name == "calibrate" &&
           (step.options.Has("load") || step.options.Has("save"));
  });
}

absl::StatusOr<Pipeline> Pipeline::FromPasses(
    const std::vector<std::string>& passes, const PluginLoader& plugins,
    const Settings& settings) {
  std::vector<OptionText> entries;
  entries.reserve(passes.size());
  for (const std::string& name : passes) entries.push_back({.key = name});
  return Make(std::move(entries), plugins, settings, {});
}

absl::StatusOr<std::vector<Pipeline::BuiltIn>> Pipeline::ListBuiltIn(
    const PluginLoader& plugins) {
  const Resources pipelines(kPipelines, plugins.prefix());
  std::vector<BuiltIn> all;
  for (const std::string& name : pipelines.Names()) {
    QMILL_ASSIGN_OR_RETURN(const fs::path path, pipelines.FindByName(name));
    QMILL_ASSIGN_OR_RETURN(const PipelineText text, ReadPipeline(path));
    all.push_back({name, text.summary});
  }
  return all;
}

absl::Status Pipeline::Run(
    Graph& graph, PassContext& context,
    const std::function<void(const Graph&)>& after_pass) const {
  QMILL_ASSIGN_OR_RETURN(graph, Transform(graph.Clone(), context, after_pass));
  return absl::OkStatus();
}

absl::StatusOr<Graph> Pipeline::Transform(
    Graph graph, PassContext& context,
    const std::function<void(const Graph&)>& after_pass) const {
  for (const Step& step : steps_) {
    QMILL_ASSIGN_OR_RETURN(const bool changed,
                           RunPass(*step.pass, graph, step.options, context));
    if (changed && after_pass) after_pass(graph);
  }
  return graph;
}

}  // namespace qmill
