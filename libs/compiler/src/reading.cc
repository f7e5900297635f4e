// How a workspace reads models.

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "cancellable.h"
#include "qmill/analysis/counts.h"
#include "qmill/backends/session.h"
#include "qmill/ir/file.h"
#include "qmill/ir/model_notes.h"
#include "qmill/ir/upgrade.h"
#include "qmill/serializers/native/native.h"
#include "workspace.h"

namespace qmill::compiler {
namespace {

namespace fs = std::filesystem;

using EntryReaders = std::vector<Workspace::EntryReader>;

EntryReaders ReadersOf(std::vector<Graph> graphs) {
  EntryReaders readers;
  for (Graph& graph : graphs) {
    readers.emplace_back([held = std::make_shared<Graph>(std::move(graph))] {
      return std::move(*held);
    });
  }
  return readers;
}

bool ChangesPorts(const ReadOptions& options) {
  return !options.shapes.empty() || !options.outputs.empty() ||
         !options.states.empty() || !options.bindings.empty();
}

absl::StatusOr<std::vector<Graph>> CompiledEntries(const ModelFile& file,
                                                   const Registry& registry,
                                                   const ReadOptions& options) {
  QMILL_ASSIGN_OR_RETURN(std::vector<Graph> entries,
                         ParseQmEntries(*file.shared, registry, options));
  QMILL_RETURN_IF_ERROR(SelectEntries(options, entries));
  for (Graph& entry : entries) {
    const ModelNotes notes = NotesOf(entry);
    for (const auto& [name, sizes] : options.dims)
      QMILL_REQUIRE(notes.dims.contains(name),
                    "its sizes are fixed; give --dim ", name,
                    " with the source model");
    QMILL_RETURN_IF_ERROR(UpgradeGraph(entry));
  }
  return entries;
}

}  // namespace

absl::StatusOr<fs::path> Workspace::NameOf(const Source& source) const {
  const auto* given = std::get_if<ModelBytes>(&source);
  if (given == nullptr) return FileOf(source);
  std::string name = given->format.empty() ? "onnx" : given->format;
  for (const FormatDef* format : registry_->All<FormatDef>()) {
    if (given->format.empty() && given->bytes.size() >= 8 &&
        given->bytes.compare(4, 4, format->identifier) == 0)
      name = format->name;
  }
  QMILL_ASSIGN_OR_RETURN(const auto* format, registry_->Find<FormatDef>(name));
  // In no folder that exists, so that no other file is taken for a part of it.
  return fs::path("/dev/null") / ("model" + format->extension);
}

absl::StatusOr<ModelFile> Workspace::FileFor(const Source& source) const {
  QMILL_ASSIGN_OR_RETURN(const fs::path name, NameOf(source));
  const auto* given = std::get_if<ModelBytes>(&source);
  if (given == nullptr) return OpenModelFile(name, *registry_);
  if (ExtensionOf(name) == ".qm")
    return ModelFile{.path = name, .shared = TensorOfBytes(given->bytes)};
  return ModelFile{name, given->bytes};
}

absl::StatusOr<EntryReaders> Workspace::ListEntries(const Source& source) {
  std::vector<Graph> open;
  if (const auto* model = std::get_if<Model>(&source)) {
    for (const std::string& plugin : model->origin().plugins)
      QMILL_RETURN_IF_ERROR(plugins_.Load(plugin));
    for (const Graph& entry : model->entries()) {
      QMILL_ASSIGN_OR_RETURN(Graph copy, entry.CloneFor(*registry_));
      open.push_back(std::move(copy));
    }
    QMILL_RETURN_IF_ERROR(SelectEntries(setup_.read, open));
  } else if (const auto* graph = std::get_if<const Graph*>(&source)) {
    QMILL_REQUIRE(*graph != nullptr, "the graph is null");
    QMILL_ASSIGN_OR_RETURN(Graph copy, (*graph)->CloneFor(*registry_));
    open.push_back(std::move(copy));
  }
  if (!open.empty()) return ReadersOf(std::move(open));

  QMILL_ASSIGN_OR_RETURN(ModelFile opened, FileFor(source));
  const auto file = std::make_shared<const ModelFile>(std::move(opened));
  bytes_read_ += std::ssize(file->view());
  ReadOptions options = setup_.read;
  options.load_plugin = [this](const std::string& name) {
    return plugins_.LoadByName(name);
  };
  // Every entry point would say the same.
  options.warn = ReadOptions().warn;
  options.on_external_data = nullptr;
  auto entries = qmill::ListEntries(*file, *registry_, options);
  QMILL_RETURN_IF_ERROR(InSource(entries.status(), source));
  if (ExtensionOf(file->path) == ".qm" && !ChangesPorts(options)) {
    auto graphs = CompiledEntries(*file, *registry_, options);
    QMILL_RETURN_IF_ERROR(InSource(graphs.status(), source));
    return ReadersOf(*std::move(graphs));
  }
  entries->front().warn = callbacks().warn;
  entries->front().on_external_data = [this](int64_t bytes) {
    bytes_read_ += bytes;
  };
  EntryReaders readers;
  for (const ReadOptions& entry : *entries) {
    readers.emplace_back(
        [this, held = file, entry, &source]() mutable -> absl::StatusOr<Graph> {
          absl::StatusOr<Graph> graph =
              ParseModel(*std::exchange(held, nullptr), *registry_, entry);
          QMILL_RETURN_IF_ERROR(InSource(graph.status(), source));
          return graph;
        });
  }
  return readers;
}

absl::StatusOr<std::vector<Graph>> Workspace::ReadEntries(
    const Source& source) {
  QMILL_ASSIGN_OR_RETURN(const EntryReaders readers, ListEntries(source));
  std::vector<Graph> entries;
  for (const EntryReader& read : readers) {
    QMILL_ASSIGN_OR_RETURN(Graph entry, read());
    entries.push_back(std::move(entry));
  }
  return entries;
}

absl::StatusOr<Graph> Workspace::Read(const Source& source) {
  QMILL_ASSIGN_OR_RETURN(const EntryReaders readers, ListEntries(source));
  return readers[0]();
}

bool Workspace::IsDecoder(const Source& source) const {
  if (setup_.read.states.empty()) return false;
  const absl::StatusOr<ModelFile> file = FileFor(source);
  if (!file.ok()) return false;
  const auto entries = qmill::ListEntries(*file, *registry_, setup_.read);
  return entries.ok() && entries->front().capacity > 0;
}

absl::Status Workspace::MakeFast(const Source& source, Graph& graph) const {
  QMILL_ASSIGN_OR_RETURN(const fs::path name, NameOf(source));
  if (setup_.reference || std::holds_alternative<Model>(source) ||
      ExtensionOf(name) == ".qm" || IsQuantized(graph))
    return absl::OkStatus();
  PassContext context{.cancelled = callbacks().cancelled,
                      .keeps_history = false};
  return InSource(RunPass("simplify", graph, context).status(), source);
}

absl::StatusOr<Graph> Workspace::ReadFor(const Source& source,
                                         const Data& data) {
  QMILL_ASSIGN_OR_RETURN(const EntryReaders readers, ListEntries(source));
  if (readers.size() == 1) return readers[0]();
  absl::Status first_error;
  for (const EntryReader& read : readers) {
    QMILL_ASSIGN_OR_RETURN(Graph entry, read());
    const absl::Status status = OpenData(data, entry).status();
    if (status.ok()) return entry;
    first_error.Update(status);
  }
  return InContext(first_error, "no entry point takes the data");
}

absl::StatusOr<Graph> Workspace::ReadLike(const Source& source,
                                          const Graph& other) {
  const ModelNotes notes = NotesOf(other);
  if (notes.dims.empty() && notes.states.empty() && notes.bindings.empty())
    return Read(source);
  const ReadOptions given = setup_.read;
  ReadOptions& like = setup_.read;
  for (const auto& [name, text] : notes.dims) {
    if (int64_t size = 0; absl::SimpleAtoi(text, &size))
      like.dims[name] = {size};
  }
  for (const auto& [name, text] : notes.bindings) {
    if (double value = 0; absl::SimpleAtod(text, &value))
      like.bindings.emplace(name, value);
  }
  like.states.insert(notes.states.begin(), notes.states.end());
  absl::StatusOr<Graph> graph = Read(source);
  setup_.read = given;
  if (graph.ok()) return graph;
  // It may be another export, with other names.
  absl::StatusOr<Graph> plain = Read(source);
  return plain.ok() ? std::move(plain) : std::move(graph);
}

absl::StatusOr<LoadedModel> Workspace::Load(const Source& source,
                                            absl::StatusOr<Graph> graph) const {
  QMILL_RETURN_IF_ERROR(graph.status());
  QMILL_RETURN_IF_ERROR(MakeFast(source, *graph));
  return Start(*std::move(graph), /*on_device=*/false);
}

absl::StatusOr<LoadedModel> Workspace::LoadOnDevice(const Source& source,
                                                    absl::StatusOr<Graph> graph,
                                                    bool as_read) const {
  QMILL_RETURN_IF_ERROR(graph.status());
  if (!as_read) QMILL_RETURN_IF_ERROR(MakeFast(source, *graph));
  return Start(*std::move(graph), /*on_device=*/true);
}

absl::StatusOr<LoadedModel> Workspace::Start(Graph graph,
                                             bool on_device) const {
  LoadedModel model{std::move(graph)};
  if (setup_.reference) {
    model.executor = MakeReferenceExecutor(model.graph);
  } else {
    QMILL_ASSIGN_OR_RETURN(
        const auto program,
        on_device ? ProgramFor(model.graph) : CompileForHost(model.graph));
    QMILL_ASSIGN_OR_RETURN(model.executor, program->NewSession(threads()));
    model.device_regions = program->device_regions();
  }
  model.executor =
      Cancellable(std::move(model.executor), callbacks().cancelled);
  return model;
}

}  // namespace qmill::compiler
