#include "workspace.h"

#include <unistd.h>

#include <iostream>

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
  QMILL_ASSIGN_OR_RETURN(const auto pipelines, Pipeline::ListBuiltIn());
  for (const Pipeline::BuiltIn& pipeline : pipelines) {
    QMILL_RETURN_IF_ERROR(Pipeline::Load(pipeline.name, plugins_).status());
  }
  return absl::OkStatus();
}

absl::StatusOr<Graph> Workspace::Read(const std::string& path) {
  ReadOptions options = arguments_.read;
  options.load_plugin = [this](const std::string& name) {
    return plugins_.Load(name);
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
  QMILL_ASSIGN_OR_RETURN(auto executor, Context(nullptr).make_executor(graph));
  return LoadedModel{std::move(graph), std::move(executor)};
}

absl::StatusOr<LoadedModel> Workspace::Load(const std::string& path) {
  QMILL_ASSIGN_OR_RETURN(Graph graph, ReadToRun(path));
  return Load(std::move(graph));
}

absl::StatusOr<std::unique_ptr<DataSource>> Workspace::Data(
    const Graph& graph) const {
  if (arguments_.data.empty()) return nullptr;
  return OpenData(arguments_.data, graph, arguments_.data_options);
}

PassContext Workspace::Context(DataSource* data) const {
  PassContext context{
      .data = data,
      .warn = Warn,
      .print = [](absl::string_view text) { std::cout << text; },
      .progress = ShowProgress};
  if (!arguments_.reference) {
    context.make_executor = [threads = arguments_.threads](const Graph& graph) {
      return MakeSession(graph, threads);
    };
  }
  return context;
}

}  // namespace qmill::cli
