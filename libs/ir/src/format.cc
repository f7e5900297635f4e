#include "qmill/ir/format.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "qmill/ir/file.h"
#include "qmill/ir/model_notes.h"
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

absl::StatusOr<const FormatDef*> ReaderOf(const std::filesystem::path& path,
                                          const Registry& registry) {
  std::vector<std::string> extensions;
  for (const FormatDef* format : registry.All<FormatDef>()) {
    if (!format->read) continue;
    if (format->extension == ExtensionOf(path)) return format;
    extensions.push_back(format->extension);
  }
  return Invalid("a model's name must end in one of ",
                 absl::StrJoin(extensions, ", "));
}

absl::StatusOr<const FormatDef*> ReaderOf(const ModelFile& file,
                                          const Registry& registry) {
  QMILL_ASSIGN_OR_RETURN(const FormatDef* format,
                         ReaderOf(file.path, registry));
  QMILL_REQUIRE(!file.view().empty(), "the file is empty");
  QMILL_REQUIRE(!absl::StartsWith(file.view(), "version https://git-lfs."),
                "this is a Git LFS pointer, not the model; run 'git lfs pull'");
  return format;
}

absl::Status Bind(const std::map<std::string, double>& bindings, Graph& graph) {
  const ModelNotes notes = NotesOf(graph);
  std::map<std::string, double> values;
  std::vector<std::string> names;
  for (const Node* input : graph.inputs()) names.push_back(input->name());
  for (const auto& [name, value] : bindings) {
    const auto input = std::ranges::find_if(names, [&](const std::string& own) {
      return own == name || (notes.input_names.contains(own) &&
                             notes.input_names.at(own) == name);
    });
    if (input != names.end()) {
      values[*input] = value;
    } else if (!notes.bindings.contains(name)) {
      return InContext(UnknownName("input", name, names), "--bind");
    }
  }
  if (values.empty()) return absl::OkStatus();
  const auto replace = [&](const Node& node, std::vector<const Node*> operands,
                           GraphBuilder& builder) -> NodeOr {
    if (!node.Is(Structure::kPlaceholder) || !values.contains(node.name()))
      return builder.Copy(node, std::move(operands));
    QMILL_ASSIGN_OR_RETURN(Tensor value,
                           BoundValue(node.tensor(), values[node.name()]));
    return builder.Constant(std::move(value));
  };
  QMILL_ASSIGN_OR_RETURN(graph, Rebuild(graph, {.node = replace}));
  return absl::OkStatus();
}

absl::StatusOr<Graph> Parse(const ModelFile& file, const Registry& registry,
                            const ReadOptions& wanted) {
  QMILL_ASSIGN_OR_RETURN(const FormatDef* format, ReaderOf(file, registry));
  QMILL_ASSIGN_OR_RETURN(const auto entries,
                         ListEntries(file, registry, wanted));
  const ReadOptions& options = entries.front();
  QMILL_ASSIGN_OR_RETURN(Graph graph, format->read(file, options, registry));
  QMILL_RETURN_IF_ERROR(UpgradeGraph(graph));
  QMILL_RETURN_IF_ERROR(CheckShapes(graph, options));
  if (!options.outputs.empty() && options.capacity == 0 &&
      options.outputs != graph.output_names()) {
    QMILL_ASSIGN_OR_RETURN(graph, SelectOutputs(graph, options.outputs));
  }
  QMILL_RETURN_IF_ERROR(Bind(options.bindings, graph));
  ModelNotes notes = NotesOf(graph);
  for (const auto& [name, sizes] : options.dims) {
    QMILL_REQUIRE(notes.dims.contains(name),
                  "--dim: the model has no symbolic size '", name,
                  "'; --shape gives an input's whole shape");
  }
  if (notes.states != options.states)
    QMILL_RETURN_IF_ERROR(TieStates(options.states, graph));
  notes.states.insert(options.states.begin(), options.states.end());
  for (const auto& [name, value] : options.bindings)
    notes.bindings[name] = absl::StrFormat("%.17g", value);
  AttachNotes(notes, graph);
  return graph;
}

}  // namespace

absl::StatusOr<Tensor> BoundValue(const TensorType& type, double value) {
  const bool is_real = IsFloat(type.scalar) || !type.quantization.empty();
  const Range range = RangeOf(is_real ? ScalarType::kFloat32 : type.scalar);
  QMILL_REQUIRE(value >= range.min && value < range.max + 1 &&
                    (is_real || value == std::trunc(value)),
                NameOf(type.scalar), " cannot hold ", value);
  QMILL_REQUIRE(type.elements() <= kMaxConstantGrowth,
                "a bound input may have at most ", kMaxConstantGrowth,
                " elements");
  if (!is_real) return Tensor::FromInts(type, Ints(type.elements(), value));
  return Tensor::FromReal(type, std::vector<float>(type.elements(), value));
}

absl::StatusOr<ModelFile> OpenModelFile(const std::filesystem::path& path,
                                        const Registry& registry) {
  ModelFile file{.path = path};
  const FormatDef* format = ReaderOf(path, registry).value_or(nullptr);
  if (format != nullptr && format->shares_bytes) {
    QMILL_ASSIGN_OR_RETURN(file.shared, ViewFile(path));
  } else {
    QMILL_ASSIGN_OR_RETURN(file.bytes, ReadFile(path));
  }
  return file;
}

absl::StatusOr<std::vector<ReadOptions>> ListEntries(const ModelFile& file,
                                                     const Registry& registry,
                                                     ReadOptions options) {
  QMILL_ASSIGN_OR_RETURN(const FormatDef* format, ReaderOf(file, registry));
  if (format->complete)
    QMILL_RETURN_IF_ERROR(
        Guarded([&] { return format->complete(file, options); }));
  std::vector<ReadOptions> entries;
  for (const absl::string_view signature :
       absl::StrSplit(options.signature, ','))
    entries.emplace_back(options).signature = std::string(signature);
  for (auto [name, sizes] : options.dims) {
    std::ranges::sort(sizes, std::greater());
    sizes.erase(std::unique(sizes.begin(), sizes.end()), sizes.end());
    QMILL_REQUIRE(!sizes.empty() && sizes.back() > 0, "'", name,
                  "' must have sizes above 0");
    std::vector<ReadOptions> more;
    for (const ReadOptions& entry : entries) {
      for (const int64_t size : sizes) {
        QMILL_REQUIRE(std::ssize(more) < kMaxEntryPoints,
                      "the sizes give over ", kMaxEntryPoints, " entry points");
        more.emplace_back(entry).dims[name] = {size};
      }
    }
    entries = std::move(more);
  }
  return entries;
}

absl::StatusOr<Graph> ReadModel(const std::filesystem::path& path,
                                const Registry& registry,
                                const ReadOptions& options) {
  QMILL_ASSIGN_OR_RETURN(const ModelFile file, OpenModelFile(path, registry));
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
