// The format: one file for a model, or a folder with one for each region.

#include "qmill/serializers/tosa/tosa.h"

#include <algorithm>

#include "common/unique_names.h"
#include "lower.h"
#include "manifest.h"
#include "qmill/ir/file.h"
#include "qmill/serializers/tosa/version.h"
#include "raise.h"

namespace qmill {
namespace tosa {
namespace {

namespace fs = std::filesystem;

// Files are gathered first, so that a refusal leaves none behind.
using Files = std::vector<std::pair<fs::path, std::string>>;

fs::path ManifestBeside(fs::path path) { return path += ".json"; }

absl::StatusOr<Files> WholeModel(const Graph& graph, Version version,
                                 const fs::path& path,
                                 const WriteMessages& messages) {
  QMILL_ASSIGN_OR_RETURN(Program program, Lower(graph, version, messages));
  const Block& main = program.blocks[0];
  Manifest manifest{version};
  for (const Node* input : graph.inputs()) {
    for (const TensorType& type : input->type().elements()) {
      manifest.inputs.push_back({main.inputs[manifest.inputs.size()], type});
    }
  }
  for (const TensorType& type : graph.output_types()) {
    manifest.outputs.push_back({main.outputs[manifest.outputs.size()], type});
  }
  QMILL_ASSIGN_OR_RETURN(std::string bytes, Encode(std::move(program)));
  Files files;
  files.emplace_back(path, std::move(bytes));
  // Nothing lies beside a device or a pipe.
  std::error_code unknown;
  if (!fs::is_other(path, unknown)) {
    files.emplace_back(ManifestBeside(path), ToJson(manifest));
  }
  return files;
}

// The tensors between the nodes of a graph, each with one distinct name.
class Wires {
 public:
  explicit Wires(const Graph& graph) : of_node_(graph.nodes().size()) {
    for (const Node* node : graph.nodes()) Connect(*node);
    UniqueNames names;
    std::vector<bool> named(ports_.size());
    const auto claim = [&](size_t wire, const std::string& wish) {
      if (!named[wire]) ports_[wire].name = names.Claim(ValidText(wish));
      named[wire] = true;
    };
    for (const Node* input : graph.inputs()) {
      for (const size_t wire : Of(*input)) claim(wire, input->name());
    }
    const std::vector<std::string> outputs = OutputNamesOf(graph);
    for (size_t i = 0; i < outputs.size(); ++i) {
      claim(Of(graph.result())[i], outputs[i]);
    }
    for (size_t wire = 0; wire < ports_.size(); ++wire) {
      claim(wire, ports_[wire].name);
    }
  }

  std::vector<Port> PortsOf(absl::Span<const Node* const> nodes) const {
    std::vector<Port> ports;
    for (const Node* node : nodes) {
      if (node->constant() != nullptr) continue;
      for (const size_t wire : Of(*node)) ports.push_back(ports_[wire]);
    }
    return ports;
  }

 private:
  const std::vector<size_t>& Of(const Node& node) const {
    return of_node_[node.index()];
  }

  void Connect(const Node& node) {
    std::vector<size_t>& wires = of_node_[node.index()];
    if (node.Is(Structure::kTupleItem)) {
      wires = {Of(node.operand(0))[node.Int("index")]};
      ports_[wires[0]].name = node.name();
    } else if (node.Is(Structure::kTuple)) {
      for (const Node* operand : node.operands()) {
        wires.push_back(Of(*operand)[0]);
      }
    } else {
      for (const TensorType& type : node.type().elements()) {
        wires.push_back(ports_.size());
        ports_.push_back({node.name(), type});
      }
    }
  }

  std::vector<Port> ports_;
  std::vector<std::vector<size_t>> of_node_;
};

// A region as a model of its own, whose tensors have the names of its wires.
absl::StatusOr<Graph> Alone(const Node& region, const Step& step) {
  GraphBuilder builder(region.graph().registry());
  std::vector<const Node*> operands;
  auto port = step.inputs.begin();
  for (const Node* operand : region.operands()) {
    if (const Tensor* constant = operand->constant()) {
      QMILL_ASSIGN_OR_RETURN(operands.emplace_back(),
                             builder.Constant(*constant));
      continue;
    }
    QMILL_ASSIGN_OR_RETURN(operands.emplace_back(),
                           builder.Placeholder(port->name, operand->type()));
    port += std::ssize(operand->type().elements());
  }
  std::vector<std::string> names(step.outputs.size());
  std::ranges::transform(step.outputs, names.begin(), &Port::name);
  return builder.Finish(builder.Copy(region, std::move(operands)),
                        std::move(names));
}

std::vector<std::string> OperatorsOf(const Node& node) {
  if (!node.Is(Structure::kRegion)) return {node.op().name()};
  std::vector<std::string> operators;
  WalkNodes(node.graph(), [&](const Node& inner) {
    if (!inner.op().Has(kStructural)) operators.push_back(inner.op().name());
  });
  return operators;
}

absl::StatusOr<Files> Regions(const Graph& graph, Version version,
                              const WriteRequest& request) {
  const std::string backend = request.options.String("regions");
  const Wires wires(graph);
  Manifest manifest{version, wires.PortsOf(graph.inputs()),
                    wires.PortsOf({&graph.result()})};
  Files files;
  int regions = 0;
  for (const Node* node : graph.nodes()) {
    if (node->op().Has(kStructural) && !node->Is(Structure::kRegion)) continue;
    Step& step = manifest.steps.emplace_back(
        Step{.name = node->name(),
             .backend = node->backend(),
             .operators = OperatorsOf(*node),
             .inputs = wires.PortsOf(node->operands()),
             .outputs = wires.PortsOf({node})});
    if (!node->Is(Structure::kRegion) || node->backend() != backend) continue;
    step.file = absl::StrCat("region_", regions++, ".tosa");
    QMILL_ASSIGN_OR_RETURN(const Graph alone, Alone(*node, step));
    QMILL_ASSIGN_OR_RETURN(
        Files own,
        WholeModel(alone, version, request.path / step.file, request.messages));
    std::ranges::move(own, std::back_inserter(files));
  }
  QMILL_REQUIRE(regions > 0, "the model has no region on '", backend,
                "'; compile it with -p tosa, and see 'qmill inspect'");
  std::error_code error;
  fs::create_directories(request.path, error);
  QMILL_REQUIRE(!error, request.path.string(),
                ": cannot make the folder: ", error.message());
  files.emplace_back(request.path / "manifest.json", ToJson(manifest));
  return files;
}

absl::Status Write(const Graph& graph, const WriteRequest& request) {
  const Version version = request.options.String("version") == "1.0"
                              ? Version::kV10
                              : Version::kV080;
  QMILL_ASSIGN_OR_RETURN(
      const Files files,
      request.options.Has("regions")
          ? Regions(graph, version, request)
          : WholeModel(graph, version, request.path, request.messages));
  std::vector<OutputFile> outputs;
  for (const auto& [path, bytes] : files) outputs.push_back({path, bytes});
  return WriteFiles(outputs);
}

absl::StatusOr<Graph> Read(const ModelFile& file, const ReadOptions&,
                           const Registry& registry) {
  QMILL_ASSIGN_OR_RETURN(const Program program, Decode(file.bytes));
  const fs::path manifest = ManifestBeside(file.path);
  if (!fs::exists(manifest)) return Raise(program, {}, registry);
  QMILL_ASSIGN_OR_RETURN(const std::string json, ReadFile(manifest));
  const auto scales = ParseScales(json);
  if (!scales.ok()) return InContext(scales.status(), manifest.string());
  return Raise(program, *scales, registry);
}

}  // namespace
}  // namespace tosa

absl::Status RegisterTosa(Registry& registry) {
  return registry.Register(kTosaLibrary, [](Registrar& registrar) {
    registrar.Add(FormatDef{
        .name = "tosa",
        .summary = "TOSA flatbuffers, for NPU compilers",
        .extension = ".tosa",
        .read = tosa::Read,
        .write = tosa::Write,
        .write_options =
            {{"version",
              OptionKind::kString,
              "1.0",
              "Of TOSA",
              {"1.0", "0.80"}},
             {"regions", OptionKind::kString, "",
              "A backend: write a folder, with a file for each of its "
              "regions"}},
        .identifier = "TOSA"});
    return absl::OkStatus();
  });
}

}  // namespace qmill
