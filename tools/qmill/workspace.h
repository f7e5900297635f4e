#ifndef QMILL_TOOLS_QMILL_WORKSPACE_H_
#define QMILL_TOOLS_QMILL_WORKSPACE_H_

#include <memory>
#include <string>

#include "commands.h"
#include "qmill/analysis/evaluation.h"

namespace qmill::cli {

// A model that is ready to run.
struct LoadedModel {
  Graph graph;
  std::unique_ptr<Executor> executor;

  Runnable runnable() const { return {graph, *executor}; }
};

// The registry with every library in it, and the command line's way of reading
// models and data.
class Workspace {
 public:
  // Also loads each --plugin.
  static absl::StatusOr<std::unique_ptr<Workspace>> Open(
      const Arguments& arguments);

  const Registry& registry() const { return registry_; }
  int threads() const { return arguments_.threads; }
  PluginLoader& plugins() { return plugins_; }
  // Those of the default pipeline.
  absl::Status LoadStandardPlugins();
  // Those of every built-in pipeline.
  absl::Status LoadBundledPlugins();

  absl::StatusOr<Graph> Read(const std::string& path);
  // The same, simplified for speed if it is a float source model.
  absl::StatusOr<Graph> ReadToRun(const std::string& path);
  absl::StatusOr<LoadedModel> Load(Graph graph) const;
  absl::StatusOr<LoadedModel> Load(const std::string& path);
  absl::StatusOr<std::unique_ptr<DataSource>> Data(
      const Graph& graph, bool needs_labels = false) const;
  // Prints to stdout, and warns and shows progress on stderr.
  PassContext Context(DataSource* data) const;

  // Of the models read so far, in files beside them.
  int64_t external_bytes() const { return external_bytes_; }

 private:
  explicit Workspace(const Arguments& arguments) : arguments_(arguments) {}

  const Arguments& arguments_;
  Registry registry_;
  PluginLoader plugins_{registry_};
  int64_t external_bytes_ = 0;
  mutable bool has_opened_data_ = false;
};

void Warn(absl::string_view message);

}  // namespace qmill::cli

#endif  // QMILL_TOOLS_QMILL_WORKSPACE_H_
