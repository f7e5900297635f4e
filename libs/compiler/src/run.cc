// The calls that run a model.

#include "outputs.h"
#include "qmill/compiler/compiler.h"
#include "qmill/ir/file.h"
#include "share_constants.h"
#include "workspace.h"

namespace qmill::compiler {

absl::StatusOr<Model> Open(const Source& source, const Setup& setup) {
  return Workspace::With(
      setup, [&](Workspace& workspace) -> absl::StatusOr<Model> {
        QMILL_ASSIGN_OR_RETURN(std::vector<Graph> entries,
                               workspace.ReadEntries(source));
        for (Graph& entry : entries)
          QMILL_RETURN_IF_ERROR(workspace.MakeFast(source, entry));
        // A .qm shares them already.
        if (ExtensionOf(FileOf(source)) != ".qm")
          QMILL_RETURN_IF_ERROR(ShareConstants(entries));
        return workspace.Keep(std::move(entries), source);
      });
}

absl::StatusOr<NamedTensors> RunAll(const Source& source, const Data& data,
                                    const Setup& setup) {
  return Workspace::With(
      setup, [&](Workspace& workspace) -> absl::StatusOr<NamedTensors> {
        QMILL_ASSIGN_OR_RETURN(
            const LoadedModel model,
            workspace.LoadOnDevice(source, workspace.ReadFor(source, data)));
        QMILL_ASSIGN_OR_RETURN(const auto samples,
                               workspace.RequireData(data, model.graph));
        QMILL_ASSIGN_OR_RETURN(NamedTensors outputs,
                               CollectOutputs(model.runnable(), *samples));
        const std::vector<Port> ports = OutputsOf(model.graph);
        for (size_t i = 0; i < outputs.size(); ++i)
          outputs[i].first = ports[i].name;
        return outputs;
      });
}

absl::Status RunToFile(const Source& source, const Data& data,
                       const std::filesystem::path& output,
                       const std::string& dump, const Setup& setup) {
  return Workspace::With(setup, [&](Workspace& workspace) -> absl::Status {
    QMILL_REQUIRE(
        dump.empty() || setup.device.empty(),
        "a device keeps the tensors of its regions, so none can be dumped");
    QMILL_RETURN_IF_ERROR(
        ReadFiles::Of(source, data).CheckOutput(output, /*is_model=*/false));
    QMILL_ASSIGN_OR_RETURN(
        const LoadedModel model,
        workspace.LoadOnDevice(source, workspace.ReadFor(source, data),
                               /*as_read=*/!dump.empty()));
    QMILL_ASSIGN_OR_RETURN(const auto samples,
                           workspace.RequireData(data, model.graph));
    NpzWriter arrays;
    QMILL_RETURN_IF_ERROR(
        StreamOutputs(model.runnable(), *samples, dump,
                      std::bind_front(&NpzWriter::Append, &arrays)));
    return arrays.Save(output);
  });
}

}  // namespace qmill::compiler
