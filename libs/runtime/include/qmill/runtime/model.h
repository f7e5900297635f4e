#ifndef QMILL_RUNTIME_MODEL_H_
#define QMILL_RUNTIME_MODEL_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "qmill/ir/graph.h"

namespace qmill {

// An input or an output of a model.
struct Port {
  std::string name;
  TensorType type;
  // What a TFLite signature calls it, or empty.
  std::string alias;
};

// Those that are no state. Their names are distinct.
QMILL_API std::vector<Port> InputsOf(const Graph& graph);
QMILL_API std::vector<Port> OutputsOf(const Graph& graph);
// Under the names of their inputs.
QMILL_API std::vector<Port> StatePortsOf(const Graph& graph);

struct LoadOptions {
  // Registers a plugin whose operators the model uses. LoadInstalledPlugin, of
  // `driver`, suits. If null, such a model is refused.
  std::function<absl::Status(Registry&, const std::string& name)> load_plugin;
};

struct ModelOrigin {
  // What it was read or compiled from. It may be empty.
  std::filesystem::path file;
  // Those of its registry, by name or by path.
  std::vector<std::string> plugins;
};

// A graph for each entry point, and the registry that they need. It never
// changes, so threads may share one. Copies are cheap, and share their weights.
class QMILL_API Model {
 public:
  // These two read a .qm. A large file is mapped, and must not be written over
  // while the model lasts; Save may replace it.
  static absl::StatusOr<Model> Load(const std::filesystem::path& path,
                                    const LoadOptions& options = {});
  static absl::StatusOr<Model> FromBytes(absl::string_view bytes,
                                         const LoadOptions& options = {});

  // `registry` is the graph's.
  Model(Graph graph, std::shared_ptr<const Registry> registry,
        ModelOrigin origin = {});
  // There must be at least one.
  Model(std::vector<Graph> entries, std::shared_ptr<const Registry> registry,
        ModelOrigin origin = {});
  // It has no moves, so that none is ever empty.
  Model(const Model&) = default;
  Model& operator=(const Model&) = default;

  const ModelOrigin& origin() const;
  const std::vector<Graph>& entries() const;
  // The model of the one entry point with that EntryNameOf.
  absl::StatusOr<Model> Entry(absl::string_view name) const;

  // These are of the first entry point, which has the largest sizes.
  const Graph& graph() const;
  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  const std::vector<Port>& states() const;
  // The position of the port with that name or alias.
  absl::StatusOr<int64_t> FindInput(absl::string_view name) const;
  absl::StatusOr<int64_t> FindOutput(absl::string_view name) const;

  // As a .qm.
  absl::StatusOr<std::string> Serialize() const;
  // Refuses to replace the source model that it was made from.
  absl::Status Save(const std::filesystem::path& path) const;

 private:
  friend class Session;
  struct Shared;

  std::shared_ptr<Shared> shared_;
};

}  // namespace qmill

#endif  // QMILL_RUNTIME_MODEL_H_
