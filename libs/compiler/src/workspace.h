#ifndef QMILL_COMPILER_WORKSPACE_H_
#define QMILL_COMPILER_WORKSPACE_H_

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "qmill/analysis/evaluation.h"
#include "qmill/backends/device.h"
#include "qmill/backends/session.h"
#include "qmill/compiler/setup.h"
#include "qmill/driver/plugin_loader.h"

namespace qmill::compiler {

// A model that is ready to run.
struct LoadedModel {
  Graph graph;
  std::unique_ptr<Executor> executor;
  std::vector<std::string> device_regions;

  Runnable runnable() const { return {graph, *executor}; }
};

// The file behind a source, or empty.
std::filesystem::path FileOf(const Source& source);
// Puts the name of a source's file before an error.
absl::Status InSource(const absl::Status& status, const Source& source);

// One call's registry, with every library in it, and its way of reading models
// and data.
class Workspace {
 public:
  // Also loads the setup's plugins.
  static absl::StatusOr<std::unique_ptr<Workspace>> Open(const Setup& setup);

  // Calls `work` with a new one, and lets no exception out.
  template <typename Work>
  static auto With(const Setup& setup, const Work& work) {
    using Result = decltype(work(std::declval<Workspace&>()));
    return Guarded([&]() -> Result {
      QMILL_ASSIGN_OR_RETURN(const auto workspace, Open(setup));
      Result result = work(*workspace);
      // Some steps take an error for an answer, and go on.
      if (!result.ok()) QMILL_RETURN_IF_ERROR(workspace->CheckCancelled());
      return result;
    });
  }

  const std::shared_ptr<Registry>& registry() const { return registry_; }
  int threads() const { return setup_.threads; }
  // None is null.
  const Callbacks& callbacks() const { return setup_.callbacks; }
  absl::Status CheckCancelled() const;

  PluginLoader& plugins() { return plugins_; }
  // Those of every built-in pipeline.
  absl::Status LoadBundledPlugins();

  // Reads one entry point, once. A compile then holds one in floats at a time.
  using EntryReader = std::function<absl::StatusOr<Graph>()>;
  absl::StatusOr<std::vector<EntryReader>> ListEntries(const Source& source);
  absl::StatusOr<std::vector<Graph>> ReadEntries(const Source& source);
  // The first entry point.
  absl::StatusOr<Graph> Read(const Source& source);
  // Whether it is a source model that the setup's states make a decoder.
  bool IsDecoder(const Source& source) const;
  // Statistics are stored for recurrent layers that are unrolled.
  void UnrollLoops() { setup_.read.keeps_loops = false; }

  // Simplifies an entry point for speed, if it is of a float source model.
  absl::Status MakeFast(const Source& source, Graph& graph) const;
  // The first entry point that takes the data, or that is like `other`.
  absl::StatusOr<Graph> ReadFor(const Source& source, const Data& data);
  absl::StatusOr<Graph> ReadLike(const Source& source, const Graph& other);
  // To run on the host.
  absl::StatusOr<LoadedModel> Load(const Source& source,
                                   absl::StatusOr<Graph> graph) const;
  // To run on the setup's device, if it has one. With `as_read`, it keeps all
  // the nodes of its source.
  absl::StatusOr<LoadedModel> LoadOnDevice(const Source& source,
                                           absl::StatusOr<Graph> graph,
                                           bool as_read = false) const;
  absl::StatusOr<std::shared_ptr<const HostProgram>> ProgramFor(
      const Graph& graph) const;
  // The workspace must load no plugin afterward.
  Model Keep(std::vector<Graph> entries, const Source& source) const;

  // Null for no data.
  absl::StatusOr<std::shared_ptr<DataSource>> OpenData(
      const Data& data, const Graph& graph, bool needs_labels = false);
  // The same, but there must be some.
  absl::StatusOr<std::shared_ptr<DataSource>> RequireData(
      const Data& data, const Graph& graph, bool needs_labels = false);
  // Data for passes, which may read its batches in any order.
  absl::StatusOr<std::shared_ptr<DataSource>> OpenCalibration(
      const Data& data, const Graph& graph);
  PassContext Context(DataSource* data) const;

  // Of the models read so far, with the files beside them.
  int64_t bytes_read() const { return bytes_read_; }

 private:
  explicit Workspace(Setup setup);
  absl::Status OpenDevice();
  absl::StatusOr<LoadedModel> Start(Graph graph, bool on_device) const;
  // The path of a file, or one whose extension says what some bytes are.
  absl::StatusOr<std::filesystem::path> NameOf(const Source& source) const;
  absl::StatusOr<ModelFile> FileFor(const Source& source) const;
  absl::StatusOr<std::shared_ptr<DataSource>> OpenAsGiven(const Data& data,
                                                          const Graph& graph,
                                                          bool needs_labels);

  Setup setup_;
  std::shared_ptr<Registry> registry_ = std::make_shared<Registry>();
  PluginLoader plugins_;
  std::optional<DeviceDef> device_;
  int64_t bytes_read_ = 0;
  bool has_opened_data_ = false;
};

}  // namespace qmill::compiler

#endif  // QMILL_COMPILER_WORKSPACE_H_
