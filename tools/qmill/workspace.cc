#include "workspace.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <mutex>
#include <optional>

#include "qmill/analysis/counts.h"
#include "qmill/backends/register.h"
#include "qmill/backends/session.h"
#include "qmill/ir/file.h"
#include "qmill/serializers/native/native.h"
#include "qmill/serializers/netron/netron.h"
#include "qmill/serializers/onnx/onnx.h"
#include "qmill/serializers/tflite/tflite.h"
#include "qmill/serializers/tosa/tosa.h"
#include "qmill/transforms/register.h"

namespace qmill::cli {
namespace {

void ShowProgress(absl::string_view task, int64_t done, int64_t total) {
  if (isatty(STDERR_FILENO) == 0) return;
  // The line is erased and the cursor left at its start, for whatever comes
  // next.
  std::cerr << "\033[K";
  if (done < total) std::cerr << task << " " << done << "/" << total << "\r";
}

bool ComputeTheSame(const Node* a, const Node* b) {
  return &a->op() == &b->op() && a->name() == b->name() &&
         a->type() == b->type() && a->spec().graphs == b->spec().graphs &&
         std::ranges::equal(a->operands(), b->operands(), {}, &Node::index,
                            &Node::index) &&
         a->spec().attributes == b->spec().attributes;
}

// Makes sessions of one thread. A pass asks for one for each of its threads,
// and those share their packed weights.
class SessionFactory {
 public:
  absl::StatusOr<std::unique_ptr<Executor>> Make(const Graph& graph) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<const HostProgram> program = program_.lock();
    if (program == nullptr ||
        graph.result().index() != graph_->result().index() ||
        !std::ranges::equal(graph.nodes(), graph_->nodes(), ComputeTheSame)) {
      QMILL_ASSIGN_OR_RETURN(program, CompileForHost(graph));
      program_ = program;
      graph_ = graph.Clone();
    }
    return program->NewSession(1);
  }

 private:
  std::mutex mutex_;
  std::optional<Graph> graph_;
  std::weak_ptr<const HostProgram> program_;
};

}  // namespace

void Warn(absl::string_view message) {
  std::cerr << "warning: " << message << "\n";
}

absl::StatusOr<std::unique_ptr<Workspace>> Workspace::Open(
    const Arguments& arguments) {
  std::unique_ptr<Workspace> workspace(new Workspace(arguments));
  for (const auto register_library :
       {RegisterIr, RegisterTransforms, RegisterBackends, RegisterNative,
        RegisterNetron, RegisterOnnx, RegisterTflite, RegisterTosa}) {
    QMILL_RETURN_IF_ERROR(register_library(workspace->registry_));
  }
  for (const std::string& plugin : arguments.plugins) {
    QMILL_RETURN_IF_ERROR(workspace->plugins_.Load(plugin));
  }
  return workspace;
}

absl::Status Workspace::LoadStandardPlugins() {
  return Pipeline::Load(kDefaultPipeline, plugins_).status();
}

absl::Status Workspace::LoadBundledPlugins() {
  QMILL_ASSIGN_OR_RETURN(const auto pipelines, Pipeline::ListBuiltIn(plugins_));
  for (const Pipeline::BuiltIn& pipeline : pipelines) {
    QMILL_RETURN_IF_ERROR(Pipeline::Load(pipeline.name, plugins_).status());
  }
  return absl::OkStatus();
}

absl::StatusOr<Graph> Workspace::Read(const std::string& path) {
  ReadOptions options = arguments_.read;
  options.warn = Warn;
  options.load_plugin = [this](const std::string& name) {
    return plugins_.LoadByName(name);
  };
  options.on_external_data = [this](int64_t bytes) {
    external_bytes_ += bytes;
  };
  return ReadModel(path, registry_, options);
}

absl::StatusOr<Graph> Workspace::ReadToRun(const std::string& path) {
  QMILL_ASSIGN_OR_RETURN(Graph graph, Read(path));
  const bool as_is = arguments_.reference || !arguments_.dump.empty() ||
                     ExtensionOf(path) == ".qm" || IsQuantized(graph);
  PassContext context;
  if (!as_is) {
    QMILL_RETURN_IF_ERROR(
        InContext(RunPass("simplify", graph, context).status(), path));
  }
  return graph;
}

absl::StatusOr<LoadedModel> Workspace::Load(Graph graph) const {
  QMILL_ASSIGN_OR_RETURN(auto executor,
                         arguments_.reference
                             ? MakeReferenceExecutor(graph)
                             : MakeSession(graph, arguments_.threads));
  return LoadedModel{std::move(graph), std::move(executor)};
}

absl::StatusOr<LoadedModel> Workspace::Load(const std::string& path) {
  QMILL_ASSIGN_OR_RETURN(Graph graph, ReadToRun(path));
  return Load(std::move(graph));
}

absl::StatusOr<std::unique_ptr<DataSource>> Workspace::Data(
    const Graph& graph, bool needs_labels) const {
  if (arguments_.data.empty()) return nullptr;
  DataOptions options = arguments_.data_options;
  options.needs_labels = needs_labels;
  // Some commands open the same data twice.
  if (!std::exchange(has_opened_data_, true)) options.warn = Warn;
  return OpenData(arguments_.data, graph, options);
}

PassContext Workspace::Context(DataSource* data) const {
  PassContext context{
      .data = data,
      .threads = arguments_.threads,
      .warn = Warn,
      .print = [](absl::string_view text) { std::cout << text; },
      .progress = ShowProgress};
  if (!arguments_.reference) {
    context.make_executor = std::bind_front(&SessionFactory::Make,
                                            std::make_shared<SessionFactory>());
  }
  return context;
}

}  // namespace qmill::cli
