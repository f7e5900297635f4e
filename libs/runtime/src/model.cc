#include "qmill/runtime/model.h"

#include <algorithm>
#include <set>
#include <utility>

#include "qmill/backends/register.h"
#include "qmill/ir/file.h"
#include "qmill/ir/model_notes.h"
#include "qmill/ir/upgrade.h"
#include "qmill/serializers/native/native.h"
#include "shared.h"

namespace qmill {
namespace {

namespace fs = std::filesystem;

std::vector<Port> Distinct(std::vector<Port> ports) {
  std::set<std::string> taken;
  for (Port& port : ports) {
    while (!taken.insert(port.name).second) port.name += "_";
  }
  return ports;
}

absl::StatusOr<int64_t> Find(const std::vector<Port>& ports, const char* kind,
                             absl::string_view name) {
  for (const auto field : {&Port::name, &Port::alias}) {
    const auto it = std::ranges::find_if(
        ports, [&](const Port& port) { return port.*field == name; });
    if (it != ports.end() && !name.empty()) return it - ports.begin();
  }
  std::vector<std::string> names(ports.size());
  std::ranges::transform(ports, names.begin(), &Port::name);
  return UnknownName(kind, name, names);
}

absl::StatusOr<Model> Parse(const Tensor& bytes, ModelOrigin origin,
                            const LoadOptions& options) {
  auto registry = std::make_shared<Registry>();
  for (const auto add : {RegisterIr, RegisterBackends, RegisterNative})
    QMILL_RETURN_IF_ERROR(add(*registry));
  ReadOptions read;
  read.load_plugin = [&](const std::string& name) -> absl::Status {
    QMILL_REQUIRE(options.load_plugin, "this program loads no plugins");
    origin.plugins.push_back(name);
    return options.load_plugin(*registry, name);
  };
  QMILL_REQUIRE(bytes.size() > 0, "the file is empty");
  QMILL_ASSIGN_OR_RETURN(std::vector<Graph> entries,
                         ParseQmEntries(bytes, *registry, read));
  for (Graph& entry : entries) QMILL_RETURN_IF_ERROR(UpgradeGraph(entry));
  return Model(std::move(entries), std::move(registry), std::move(origin));
}

std::vector<Port> AllInputsOf(const Graph& graph) {
  ModelNotes notes = NotesOf(graph);
  std::vector<Port> ports;
  for (const Node* input : graph.inputs()) {
    for (const TensorType& type : input->type().elements())
      ports.push_back({input->name(), type, notes.input_names[input->name()]});
  }
  return ports;
}

std::vector<Graph> Alone(Graph graph) {
  std::vector<Graph> entries;
  entries.push_back(std::move(graph));
  return entries;
}

}  // namespace

std::vector<Port> InputsOf(const Graph& graph) {
  const std::vector<Port> all = AllInputsOf(graph);
  std::vector<Port> ports;
  for (const int64_t input : PlainInputsOf(graph)) ports.push_back(all[input]);
  return Distinct(std::move(ports));
}

std::vector<Port> OutputsOf(const Graph& graph) {
  ModelNotes notes = NotesOf(graph);
  std::vector<Port> ports;
  for (const int64_t output : PlainOutputsOf(graph)) {
    const std::string name = graph.OutputName(output);
    ports.push_back(
        {name, graph.output_types()[output], notes.output_names[name]});
  }
  return Distinct(std::move(ports));
}

std::vector<Port> StatePortsOf(const Graph& graph) {
  const std::vector<Port> all = AllInputsOf(graph);
  std::vector<Port> ports;
  for (const State& state : StatesOf(graph)) ports.push_back(all[state.input]);
  return ports;
}

absl::StatusOr<Model> Model::Load(const fs::path& path,
                                  const LoadOptions& options) {
  return Guarded([&]() -> absl::StatusOr<Model> {
    QMILL_ASSIGN_OR_RETURN(const Tensor bytes, ViewFile(path));
    auto model = Parse(bytes, {fs::absolute(path)}, options);
    if (!model.ok()) return InContext(model.status(), path.string());
    model->shared_->load = options;
    return model;
  });
}

absl::StatusOr<Model> Model::FromBytes(absl::string_view bytes,
                                       const LoadOptions& options) {
  return Guarded([&] {
    auto model = Parse(TensorOfBytes(bytes), {}, options);
    if (model.ok()) model->shared_->load = options;
    return model;
  });
}

Model::Model(Graph graph, std::shared_ptr<const Registry> registry,
             ModelOrigin origin)
    : Model(Alone(std::move(graph)), std::move(registry), std::move(origin)) {}

Model::Model(std::vector<Graph> entries,
             std::shared_ptr<const Registry> registry, ModelOrigin origin)
    : shared_(new Shared{std::move(registry), std::move(entries),
                         std::move(origin)}) {}

absl::StatusOr<Model> Model::Entry(absl::string_view name) const {
  std::vector<std::string> names;
  for (const Graph& entry : entries()) {
    if (names.emplace_back(EntryNameOf(entry)) != name) continue;
    Model alone(entry.Clone(), shared_->registry, origin());
    alone.shared_->load = shared_->load;
    return alone;
  }
  return UnknownName("entry point", name, names);
}

const std::vector<Graph>& Model::entries() const { return shared_->entries; }
const Graph& Model::graph() const { return shared_->entries[0]; }
const std::vector<Port>& Model::states() const { return shared_->states; }
const ModelOrigin& Model::origin() const { return shared_->origin; }
const std::vector<Port>& Model::inputs() const { return shared_->inputs; }
const std::vector<Port>& Model::outputs() const { return shared_->outputs; }

absl::StatusOr<int64_t> Model::FindInput(absl::string_view name) const {
  return Find(inputs(), "input", name);
}

absl::StatusOr<int64_t> Model::FindOutput(absl::string_view name) const {
  return Find(outputs(), "output", name);
}

absl::StatusOr<std::string> Model::Serialize() const {
  QMILL_ASSIGN_OR_RETURN(const QmFile file, QmFile::Of(entries()));
  return file.ToString();
}

absl::Status Model::Save(const fs::path& path) const {
  std::error_code absent;
  QMILL_REQUIRE(ExtensionOf(origin().file) == ".qm" ||
                    !fs::equivalent(path, origin().file, absent),
                path.string(),
                ": writing it would destroy the model; name another output");
  QMILL_ASSIGN_OR_RETURN(const QmFile file, QmFile::Of(entries()));
  return WriteFileInParts(path, std::cref(file));
}

}  // namespace qmill
