#include "qmill/ir/format.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "qmill/ir/file.h"
#include "qmill/ir/registry.h"
#include "qmill/ir/rewriter.h"
#include "qmill/ir/upgrade.h"

namespace qmill {
namespace {

absl::Status CheckShapes(const Graph& graph, const ReadOptions& options) {
  std::vector<std::string> names;
  for (const Node* input : graph.inputs()) names.push_back(input->name());
  for (const auto& [name, shape] : options.shapes) {
    const auto it = std::ranges::find(names, name);
    if (it == names.end()) return UnknownName("input", name, names);
    const Shape& fixed = graph.inputs()[it - names.begin()]->shape();
    QMILL_REQUIRE(fixed == shape, "input '", name, "' is fixed at ",
                  ToString(fixed), "; give --shape with the source model");
  }
  return absl::OkStatus();
}

absl::StatusOr<Graph> Parse(const ModelFile& file, const Registry& registry,
                            const ReadOptions& options) {
  std::vector<std::string> extensions;
  for (const FormatDef* format : registry.All<FormatDef>()) {
    if (!format->read) continue;
    extensions.push_back(format->extension);
    if (format->extension != ExtensionOf(file.path)) continue;
    QMILL_REQUIRE(!file.bytes.empty(), "the file is empty");
    QMILL_REQUIRE(
        !file.bytes.starts_with("version https://git-lfs."),
        "this is a Git LFS pointer, not the model; run 'git lfs pull'");
    QMILL_ASSIGN_OR_RETURN(Graph graph, format->read(file, options, registry));
    QMILL_RETURN_IF_ERROR(UpgradeGraph(graph));
    QMILL_RETURN_IF_ERROR(CheckShapes(graph, options));
    if (options.outputs.empty() || options.outputs == graph.output_names()) {
      return graph;
    }
    return SelectOutputs(graph, options.outputs);
  }
  return Invalid("a model's name must end in one of ",
                 absl::StrJoin(extensions, ", "));
}

}  // namespace

absl::StatusOr<Graph> ReadModel(const std::filesystem::path& path,
                                const Registry& registry,
                                const ReadOptions& options) {
  ModelFile file{.path = path};
  QMILL_ASSIGN_OR_RETURN(file.bytes, ReadFile(path));
  auto graph = ParseModel(file, registry, options);
  if (!graph.ok()) return InContext(graph.status(), path.string());
  return graph;
}

absl::StatusOr<Graph> ParseModel(const ModelFile& file,
                                 const Registry& registry,
                                 const ReadOptions& options) {
  return Guarded([&] { return Parse(file, registry, options); });
}

absl::Status WriteModel(const Graph& graph, absl::string_view format,
                        const std::filesystem::path& path,
                        const OptionText& options,
                        const WriteMessages& messages) {
  QMILL_ASSIGN_OR_RETURN(const FormatDef* found,
                         graph.registry().Find<FormatDef>(format));
  QMILL_REQUIRE(found->write, "format '", format, "' can only be read");
  auto parsed = Options::Parse(found->write_options, options);
  if (!parsed.ok()) {
    return InContext(parsed.status(), absl::StrCat("format '", format, "'"));
  }
  return Guarded(
      [&] { return found->write(graph, {path, *parsed, messages}); });
}

}  // namespace qmill
