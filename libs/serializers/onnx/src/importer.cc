#include <algorithm>

#include "absl/strings/str_join.h"
#include "export/graph_writer.h"
#include "graph_walker.h"
#include "qmill/ir/facets.h"
#include "qmill/serializers/onnx/onnx.h"
#include "qmill/serializers/onnx/version.h"
#include "quantized/quantized.h"
#include "source_model.h"
#include "source_node.h"

namespace qmill {
namespace onnx_import {
namespace {

constexpr int64_t kFirstOpset = 7;

Converters AllConverters(const Registry& registry) {
  Converters converters;
  for (const auto add :
       {AddAttentionConverters, AddControlConverters, AddEinsumConverter,
        AddIndexingConverters, AddMathConverters, AddRecurrentConverters,
        AddReductionConverters, AddResizeConverters, AddShapeConverters,
        AddWindowConverters, AddQuantizedConverters}) {
    add(converters);
  }
  for (const OpDef* op : registry.ops()) {
    for (const ImportAs* facet : op->FindAll<ImportAs>()) {
      if (facet->format != "onnx") continue;
      converters[facet->name] = {
          0, [op, facet](SourceNode& node) -> NodeOr {
            NodeSpec spec{op->name(), node.inputs(), node.attributes()};
            if (facet->convert) {
              QMILL_RETURN_IF_ERROR(facet->convert(spec, node.builder()));
            }
            return node.Add(std::move(spec));
          }};
    }
  }
  return converters;
}

absl::StatusOr<Shape> BindShape(const InputRecord& input,
                                const ReadOptions& options) {
  if (const auto given = options.shapes.find(input.name);
      given != options.shapes.end()) {
    QMILL_REQUIRE(!input.shape || input.shape->size() == given->second.size(),
                  "it has ", input.shape->size(), " axes, but --shape gives ",
                  given->second.size());
    return given->second;
  }
  QMILL_REQUIRE(input.shape, "it has no shape; pass --shape ", input.name,
                "=...");
  Shape shape = *input.shape;
  if (!shape.empty() && shape[0] < 0) shape[0] = 1;
  std::vector<std::string> sizes;
  std::vector<std::string> unknown;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const std::string& symbol = input.symbols[axis];
    sizes.push_back(shape[axis] >= 0 ? absl::StrCat(shape[axis]) : "N");
    if (shape[axis] >= 0) continue;
    unknown.push_back(
        absl::StrCat("axis ", axis, symbol.empty() ? "" : " '" + symbol + "'"));
  }
  QMILL_REQUIRE(unknown.empty(), "no size for ", absl::StrJoin(unknown, ", "),
                "; pass --shape ", input.name, "=", absl::StrJoin(sizes, ","),
                " with a number for each N");
  return shape;
}

absl::Status ReserveNames(const SourceModel& model,
                          const std::vector<std::string>& requested,
                          GraphBuilder& builder) {
  std::vector<std::string> names;
  names.reserve(model.inputs.size() + model.graph.nodes.size());
  for (const InputRecord& input : model.inputs) names.push_back(input.name);
  for (const NodeRecord& node : model.graph.nodes) {
    names.insert(names.end(), node.outputs.begin(), node.outputs.end());
  }
  for (const std::string& name : names) builder.ReserveName(name);
  for (const std::string& name : requested) {
    if (std::ranges::count(names, name) == 0)
      return UnknownName("tensor", name, names);
  }
  return absl::OkStatus();
}

NodeOr AddInput(const InputRecord& input, const ReadOptions& options,
                GraphBuilder& builder) {
  QMILL_RETURN_IF_ERROR(input.scalar.status());
  QMILL_ASSIGN_OR_RETURN(Shape shape, BindShape(input, options));
  builder.SetSources({input.name});
  return builder.Placeholder(input.name,
                             TensorType{*input.scalar, std::move(shape)});
}

absl::StatusOr<Graph> Import(const ModelFile& file, const ReadOptions& options,
                             const Registry& registry) {
  QMILL_ASSIGN_OR_RETURN(const SourceModel model, ParseModel(file, options));
  // A model of custom operators alone need not name the standard set.
  QMILL_REQUIRE(model.opset == 0 || model.opset >= kFirstOpset, "opset ",
                model.opset, " is too old; convert the model to opset ",
                kFirstOpset, " or later");
  const std::vector<std::string>& outputs =
      options.outputs.empty() ? model.graph.outputs : options.outputs;
  GraphBuilder builder(registry);
  QMILL_RETURN_IF_ERROR(ReserveNames(model, options.outputs, builder));
  GraphWalker walker(model, AllConverters(registry));
  // No --shape helps a model that lacks operators, so that error comes first.
  QMILL_RETURN_IF_ERROR(walker.CheckSupported(model.graph, outputs));
  NamedValues inputs;
  for (const InputRecord& input : model.inputs) {
    const NodeOr placeholder = AddInput(input, options, builder);
    QMILL_RETURN_IF_ERROR(
        InContext(placeholder.status(), "input '", input.name, "'"));
    inputs[input.name] = *placeholder;
  }
  QMILL_ASSIGN_OR_RETURN(const Values results,
                         walker.Import(builder, std::move(inputs), outputs));
  builder.SetSources({});
  QMILL_ASSIGN_OR_RETURN(
      Graph graph,
      builder.Finish(results.size() == 1 ? results[0] : builder.Tuple(results),
                     outputs));
  graph.RemoveDeadNodes();
  QMILL_RETURN_IF_ERROR(RecoverIntegerOperators(graph));
  return graph;
}

}  // namespace
}  // namespace onnx_import

absl::Status RegisterOnnx(Registry& registry) {
  return registry.Register(kOnnxLibrary, [](Registrar& registrar) {
    registrar.Add(FormatDef{.name = "onnx",
                            .summary = "ONNX models, from opset 7 on",
                            .extension = ".onnx",
                            .read = onnx_import::Import,
                            .write = onnx_export::Export});
    return absl::OkStatus();
  });
}

}  // namespace qmill
