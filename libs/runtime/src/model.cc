#include "qmill/runtime/model.h"

#include <algorithm>
#include <set>
#include <utility>

#include "qmill/backends/register.h"
#include "qmill/ir/file.h"
#include "qmill/ir/model_notes.h"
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

absl::StatusOr<Model> Parse(std::string bytes, ModelOrigin origin,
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
  QMILL_ASSIGN_OR_RETURN(
      Graph graph, ParseModel({"model.qm", std::move(bytes)}, *registry, read));
  return Model(std::move(graph), std::move(registry), std::move(origin));
}

}  // namespace

std::vector<Port> InputsOf(const Graph& graph) {
  ModelNotes notes = NotesOf(graph);
  std::vector<Port> ports;
  for (const Node* input : graph.inputs()) {
    for (const TensorType& type : input->type().elements())
      ports.push_back({input->name(), type, notes.input_names[input->name()]});
  }
  return Distinct(std::move(ports));
}

std::vector<Port> OutputsOf(const Graph& graph) {
  ModelNotes notes = NotesOf(graph);
  std::vector<Port> ports;
  for (const TensorType& type : graph.output_types()) {
    const std::string name = graph.OutputName(ports.size());
    ports.push_back({name, type, notes.output_names[name]});
  }
  return Distinct(std::move(ports));
}

absl::StatusOr<Model> Model::Load(const fs::path& path,
                                  const LoadOptions& options) {
  return Guarded([&]() -> absl::StatusOr<Model> {
    QMILL_ASSIGN_OR_RETURN(std::string bytes, ReadFile(path));
    auto model = Parse(std::move(bytes), {fs::absolute(path)}, options);
    if (!model.ok()) return InContext(model.status(), path.string());
    return model;
  });
}

absl::StatusOr<Model> Model::FromBytes(absl::string_view bytes,
                                       const LoadOptions& options) {
  return Guarded([&] { return Parse(std::string(bytes), {}, options); });
}

Model::Model(Graph graph, std::shared_ptr<const Registry> registry,
             ModelOrigin origin)
    : shared_(new Shared{std::move(registry), std::move(graph),
                         std::move(origin)}) {}

const Graph& Model::graph() const { return shared_->graph; }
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
  return SerializeQm(graph());
}

absl::Status Model::Save(const fs::path& path) const {
  std::error_code absent;
  QMILL_REQUIRE(ExtensionOf(origin().file) == ".qm" ||
                    !fs::equivalent(path, origin().file, absent),
                path.string(),
                ": writing it would destroy the model; name another output");
  QMILL_ASSIGN_OR_RETURN(const std::string bytes, Serialize());
  return WriteFile(path, bytes);
}

}  // namespace qmill
