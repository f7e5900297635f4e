#include "workspace.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "cancellable.h"
#include "cluster_data.h"
#include "internal/stream.h"
#include "qmill/backends/register.h"
#include "qmill/backends/session.h"
#include "qmill/compiler/version.h"
#include "qmill/driver/pipeline.h"
#include "qmill/ir/file.h"
#include "qmill/ir/threads.h"
#include "qmill/serializers/native/native.h"
#include "qmill/serializers/netron/netron.h"
#include "qmill/serializers/onnx/onnx.h"
#include "qmill/serializers/tflite/tflite.h"
#include "qmill/serializers/tosa/tosa.h"
#include "qmill/transforms/register.h"
#include "sharing_sessions.h"

namespace qmill::compiler {
namespace {

namespace fs = std::filesystem;

absl::Status Validate(const Setup& setup) {
  QMILL_REQUIRE(setup.threads >= 0 && setup.threads <= 1024,
                "the thread count must be from 0 to 1024");
  QMILL_REQUIRE(
      setup.read.max_detections > 0 && setup.read.max_detections <= 1 << 24,
      "the most detections must be from 1 to ", 1 << 24);
  QMILL_REQUIRE(!setup.check_regions || !setup.device.empty(),
                "checking regions needs a device");
  QMILL_REQUIRE(!setup.reference || setup.device.empty(),
                "the plain evaluator runs on no device");
  for (const auto& [name, shape] : setup.read.shapes) {
    QMILL_REQUIRE(shape.empty() || std::ranges::min(shape) > 0,
                  "the shape of '", name, "' must have sizes above 0");
  }
  for (const auto& [name, value] : setup.data.fills)
    QMILL_REQUIRE(std::isfinite(value), "the fill of '", name, "' is ", value);
  const ImageOptions& images = setup.data.images;
  if (std::ranges::count(ImageFit::Modes(), images.resize) == 0)
    return UnknownName("way to resize", images.resize, ImageFit::Modes());
  const std::vector<std::string> makers = {"pillow", "opencv"};
  if (std::ranges::count(makers, images.interpolation) == 0)
    return UnknownName("interpolation", images.interpolation, makers);
  return absl::OkStatus();
}

absl::Status RegisterCompiler(Registry& registry) {
  return registry.Register(kCompilerLibrary, [](Registrar& registrar) {
    registrar.Add(EvaluationTask());
    return absl::OkStatus();
  });
}

}  // namespace

fs::path FileOf(const Source& source) {
  if (const auto* model = std::get_if<Model>(&source))
    return model->origin().file;
  const auto* path = std::get_if<fs::path>(&source);
  return path != nullptr ? *path : "";
}

absl::Status InSource(const absl::Status& status, const Source& source) {
  const auto* path = std::get_if<fs::path>(&source);
  return path != nullptr ? InContext(status, path->string()) : status;
}

Workspace::Workspace(Setup setup)
    : setup_(std::move(setup)), plugins_(*registry_, setup_.prefix) {
  if (setup_.threads == 0) setup_.threads = CountUsableCores();
  setup_.read.keeps_loops = true;
  const PassContext quiet;
  auto& [warn, print, progress, cancelled] = setup_.callbacks;
  if (!warn) warn = quiet.warn;
  if (!print) print = quiet.print;
  if (!progress) progress = quiet.progress;
  if (!cancelled) cancelled = quiet.cancelled;
}

absl::StatusOr<std::unique_ptr<Workspace>> Workspace::Open(const Setup& setup) {
  QMILL_RETURN_IF_ERROR(Validate(setup));
  std::unique_ptr<Workspace> workspace(new Workspace(setup));
  for (const auto register_library :
       {RegisterIr, RegisterTransforms, RegisterBackends, RegisterNative,
        RegisterNetron, RegisterOnnx, RegisterTflite, RegisterTosa,
        RegisterCompiler}) {
    QMILL_RETURN_IF_ERROR(register_library(*workspace->registry_));
  }
  for (const std::string& plugin : setup.plugins) {
    QMILL_RETURN_IF_ERROR(workspace->plugins_.Load(plugin));
  }
  if (!setup.device.empty()) QMILL_RETURN_IF_ERROR(workspace->OpenDevice());
  return workspace;
}

absl::Status Workspace::OpenDevice() {
  const std::string& name = setup_.device;
  if (!registry_->Find<DeviceDef>(name).ok()) {
    QMILL_RETURN_IF_ERROR(InContext(plugins_.LoadByName(name), "device '", name,
                                    "' is not available"));
  }
  QMILL_ASSIGN_OR_RETURN(const DeviceDef* device,
                         registry_->Find<DeviceDef>(name));
  device_ = setup_.check_regions ? CheckedAgainstHost(*device) : *device;
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const HostProgram>> Workspace::ProgramFor(
    const Graph& graph) const {
  return device_ ? CompileForDevice(graph, *device_, callbacks().warn)
                 : CompileForHost(graph);
}

absl::Status Workspace::CheckCancelled() const {
  return callbacks().cancelled() ? absl::CancelledError("cancelled")
                                 : absl::OkStatus();
}

absl::Status Workspace::LoadBundledPlugins() {
  QMILL_ASSIGN_OR_RETURN(const auto pipelines, Pipeline::ListBuiltIn(plugins_));
  for (const Pipeline::BuiltIn& pipeline : pipelines) {
    QMILL_RETURN_IF_ERROR(Pipeline::Load(pipeline.name, plugins_).status());
  }
  return absl::OkStatus();
}

Model Workspace::Keep(std::vector<Graph> entries, const Source& source) const {
  const fs::path file = FileOf(source);
  return {std::move(entries),
          registry_,
          {file.empty() ? file : fs::absolute(file), plugins_.loaded()}};
}

absl::StatusOr<std::shared_ptr<DataSource>> Workspace::OpenData(
    const Data& data, const Graph& graph, bool needs_labels) {
  QMILL_ASSIGN_OR_RETURN(auto source, OpenAsGiven(data, graph, needs_labels));
  return Cancellable(std::move(source), callbacks().cancelled);
}

absl::StatusOr<std::shared_ptr<DataSource>> Workspace::OpenAsGiven(
    const Data& data, const Graph& graph, bool needs_labels) {
  DataOptions options = setup_.data;
  options.needs_labels = needs_labels;
  // Some calls open the same data twice.
  options.warn = std::exchange(has_opened_data_, true) ? DataOptions().warn
                                                       : callbacks().warn;
  if (const auto* path = std::get_if<fs::path>(&data))
    return qmill::OpenData(*path, graph, options);
  if (const auto* arrays = std::get_if<std::vector<ArraySet>>(&data))
    return OpenArrays(*arrays, graph, options);
  if (const auto* cluster = std::get_if<Cluster*>(&data); cluster && *cluster) {
    QMILL_REQUIRE(
        StatesOf(graph).empty(),
        "a model with states takes streams, which a cluster's data is not; "
        "give a list with an item for each stream");
    return OpenCluster(**cluster, graph, options, plugins_);
  }
  const auto* own = std::get_if<DataSource*>(&data);
  return std::shared_ptr<DataSource>(std::shared_ptr<void>(),
                                     own != nullptr ? *own : nullptr);
}

absl::StatusOr<std::shared_ptr<DataSource>> Workspace::RequireData(
    const Data& data, const Graph& graph, bool needs_labels) {
  QMILL_ASSIGN_OR_RETURN(auto source, OpenData(data, graph, needs_labels));
  QMILL_REQUIRE(source != nullptr, "there is no data");
  return source;
}

absl::StatusOr<std::shared_ptr<DataSource>> Workspace::OpenCalibration(
    const Data& data, const Graph& graph) {
  setup_.data.cuts_tokens = true;
  QMILL_ASSIGN_OR_RETURN(auto source, OpenData(data, graph));
  if (source == nullptr || !source->has_streams() || CapacityOf(graph) > 0)
    return source;
  QMILL_ASSIGN_OR_RETURN(auto executor, Context(nullptr).make_executor(graph));
  return WithStates(std::move(source), graph.Clone(), std::move(executor));
}

PassContext Workspace::Context(DataSource* data) const {
  PassContext context{.data = data,
                      .threads = threads(),
                      .warn = callbacks().warn,
                      .print = callbacks().print,
                      .progress = callbacks().progress,
                      .cancelled = callbacks().cancelled};
  context.make_executor =
      [make = setup_.reference ? context.make_executor : SharingSessions(),
       cancelled = context.cancelled](
          const Graph& graph) -> absl::StatusOr<std::unique_ptr<Executor>> {
    QMILL_ASSIGN_OR_RETURN(auto executor, make(graph));
    return Cancellable(std::move(executor), cancelled);
  };
  return context;
}

}  // namespace qmill::compiler
