#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "decoder.h"
#include "export/graph_writer.h"
#include "graph_walker.h"
#include "linear_layers.h"
#include "qmill/ir/facets.h"
#include "qmill/ir/model_notes.h"
#include "qmill/serializers/onnx/onnx.h"
#include "qmill/serializers/onnx/version.h"
#include "quantized/quantized.h"
#include "source_model.h"
#include "source_node.h"

namespace qmill {
namespace onnx_import {
namespace {

constexpr int64_t kFirstOpset = 7;
constexpr int64_t kLastOpset = 29;

Converters AllConverters(const Registry& registry) {
  Converters converters;
  for (const auto add :
       {AddAttentionConverters, AddControlConverters, AddEinsumConverter,
        AddIndexingConverters, AddMathConverters, AddRecurrentConverters,
        AddReductionConverters, AddResizeConverters, AddShapeConverters,
        AddSpectrumConverters, AddWindowConverters, AddQuantizedConverters,
        AddLinearConverter}) {
    add(converters);
  }
  for (const OpDef* op : registry.ops()) {
    for (const ImportAs* facet : op->FindAll<ImportAs>()) {
      if (facet->format != "onnx") continue;
      converters[facet->name] = {
          0,
          [op, facet](SourceNode& node) -> NodeOr {
            NodeSpec spec{op->name(), node.inputs(), node.attributes()};
            if (facet->convert) {
              QMILL_RETURN_IF_ERROR(facet->convert(spec, node.builder()));
            }
            return node.Add(std::move(spec));
          },
          /*takes_any_attribute=*/true};
    }
  }
  return converters;
}

// A symbol, or a sum of symbols and numbers as exporters write them. -1 if any
// is unknown.
int64_t SizeOfSymbol(const std::string& symbol,
                     const std::map<std::string, Ints>& dims) {
  if (dims.contains(symbol)) return dims.at(symbol)[0];
  int64_t sum = 0;
  for (absl::string_view term : absl::StrSplit(symbol, '+')) {
    term = absl::StripAsciiWhitespace(term);
    const auto known = dims.find(std::string(term));
    int32_t number = 0;
    if (known == dims.end() &&
        (term == symbol || !absl::SimpleAtoi(term, &number)))
      return -1;
    sum += known != dims.end()
               ? std::min<int64_t>(known->second[0], kMaxTensorBytes)
               : number;
  }
  return sum;
}

Shape WithDims(const InputRecord& input,
               const std::map<std::string, Ints>& dims) {
  Shape shape = *input.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 0) shape[axis] = SizeOfSymbol(input.symbols[axis], dims);
  }
  return shape;
}

// The sizes as ModelNotes has them. The model must know each by its name.
absl::StatusOr<std::map<std::string, std::string>> NoteDims(
    const SourceModel& model, const ReadOptions& options) {
  std::vector<std::string> symbols;
  for (const InputRecord& input : model.inputs)
    symbols.insert(symbols.end(), input.symbols.begin(), input.symbols.end());
  symbols.emplace_back(options.capacity > 0 ? kUnnamedSequence : "");
  std::erase(symbols, "");
  std::map<std::string, std::string> noted;
  for (const auto& [name, sizes] : options.dims) {
    if (std::ranges::count(symbols, name) == 0)
      return InContext(UnknownName("size", name, symbols), "--dim");
    noted[name] = absl::StrCat(sizes[0]);
  }
  return noted;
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
  Shape shape = WithDims(input, options.dims);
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
                " with a number for each N, or --dim NAME=SIZE");
  return shape;
}

// Whether a symbolic axis 0 is surely a batch: by its name, or if an exporter
// made that up, by not being the time axis of a recurrent layer.
bool IsBatch(const InputRecord& input, const GraphRecord& graph) {
  const std::string symbol = absl::AsciiStrToLower(input.symbols[0]);
  if (absl::StrContains(symbol, "batch")) return true;
  const bool is_telling = symbol.size() > 2 && symbol != "none" &&
                          std::ranges::none_of(symbol, absl::ascii_isdigit);
  const auto runs_along_it = [&](const NodeRecord& node) {
    return (node.op == "LSTM" || node.op == "GRU" || node.op == "RNN") &&
           !node.inputs.empty() && node.inputs[0] == input.name &&
           node.read_attributes({}).value_or(Attributes())["layout"] !=
               Attribute(1);
  };
  return !is_telling && symbol != "t" && input.symbols.size() > 1 &&
         std::ranges::none_of(graph.nodes, runs_along_it);
}

void WarnOfBinding(const InputRecord& input, const GraphRecord& graph,
                   const ReadOptions& options) {
  if (options.shapes.contains(input.name) || input.shape->empty() ||
      WithDims(input, options.dims).front() >= 0 || IsBatch(input, graph))
    return;
  options.warn(absl::StrCat(
      "input '", input.name, "': axis 0 '", input.symbols[0],
      "' is taken as a batch of 1; if it is a length, pass --shape ",
      input.name, "=", absl::StrJoin(*input.shape, ",").replace(0, 2, "N"),
      " with a number for N"));
}

// Shapes are static, so a suppression is padded. Unless the padding itself is
// an output, only a count can tell it from detections.
absl::Status AddCounts(Values& results, std::vector<std::string>& names,
                       GraphBuilder& builder, const ReadOptions& options) {
  for (const Node* node : Values(builder.nodes())) {
    if (!node->Is("non_max_suppression")) continue;
    const int64_t rows = node->shape()[0];
    const bool is_output = std::ranges::count(results, node) > 0;
    const std::string name = node->name() + "_count";
    options.warn(absl::StrCat(
        node->Describe(), " always gives ", rows,
        " rows (see --max-detections); ",
        is_output ? "rows of -1 are padding"
                  : "the added output '" + name + "' counts the real ones"));
    if (is_output) continue;
    SourceNode on(0, {}, {}, builder);
    const NodeOr is_real =
        on.Op("less_equal", {on.IntList({0}), on.Slice(node, 1, 0, 1)});
    QMILL_ASSIGN_OR_RETURN(
        results.emplace_back(),
        on.Reshape(on.Op("reduce_sum", {on.Cast(is_real, ScalarType::kInt32)},
                         {{"axes", Ints{0}}}),
                   {1}));
    builder.Label(*results.back(), names.emplace_back(name), {});
  }
  return absl::OkStatus();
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

absl::StatusOr<Graph> ImportGraph(const SourceModel& model,
                                  const ReadOptions& options,
                                  const KnownInputs& known,
                                  const Registry& registry) {
  std::vector<std::string> outputs =
      options.outputs.empty() ? model.graph.outputs : options.outputs;
  GraphBuilder builder(registry);
  QMILL_RETURN_IF_ERROR(ReserveNames(model, options.outputs, builder));
  GraphWalker walker(model, options, AllConverters(registry));
  // No --shape helps a model that lacks operators, so that error comes first.
  QMILL_RETURN_IF_ERROR(walker.CheckSupported(model.graph, outputs));
  NamedValues inputs;
  for (const InputRecord& input : model.inputs) {
    const NodeOr placeholder = AddInput(input, options, builder);
    QMILL_RETURN_IF_ERROR(
        InContext(placeholder.status(), "input '", input.name, "'"));
    WarnOfBinding(input, model.graph, options);
    inputs[input.name] = *placeholder;
    // Such an input stays, unread, so that shapes and branches can use its
    // value.
    const TensorType& type = (*placeholder)->tensor();
    if (const auto values = known.find(input.name); values != known.end()) {
      QMILL_ASSIGN_OR_RETURN(
          inputs[input.name],
          builder.Constant(Tensor::FromInts(type, values->second)));
    } else if (options.bindings.contains(input.name)) {
      const auto value = BoundValue(type, options.bindings.at(input.name));
      QMILL_RETURN_IF_ERROR(
          InContext(value.status(), "input '", input.name, "'"));
      QMILL_ASSIGN_OR_RETURN(inputs[input.name], builder.Constant(*value));
    }
  }
  QMILL_ASSIGN_OR_RETURN(Values results,
                         walker.Import(builder, std::move(inputs), outputs));
  builder.SetSources({});
  QMILL_RETURN_IF_ERROR(AddCounts(results, outputs, builder, options));
  QMILL_ASSIGN_OR_RETURN(
      Graph graph,
      builder.Finish(results.size() == 1 ? results[0] : builder.Tuple(results),
                     outputs));
  graph.RemoveDeadNodes();
  QMILL_RETURN_IF_ERROR(RecoverIntegerOperators(graph));
  return graph;
}

absl::StatusOr<Graph> Import(const ModelFile& file, const ReadOptions& options,
                             const Registry& registry) {
  QMILL_ASSIGN_OR_RETURN(SourceModel model, ParseModel(file, options));
  // A model of custom operators alone need not name the standard set.
  QMILL_REQUIRE(model.opset == 0 || model.opset >= kFirstOpset, "opset ",
                model.opset, " is too old; convert the model to opset ",
                kFirstOpset, " or later");
  if (model.opset > kLastOpset) {
    options.warn(absl::StrCat(
        "opset ", model.opset, " is newer than ", kLastOpset,
        ", the last that qmill knows; operators may have changed"));
  }
  // Stored statistics of other models are for the nodes that they had.
  if (options.capacity > 0) TurnWeightsOnReading(model, registry);
  ModelNotes notes{.metadata = model.metadata};
  QMILL_ASSIGN_OR_RETURN(notes.dims, NoteDims(model, options));
  const auto import = [&](const ReadOptions& sized, const KnownInputs& known) {
    return ImportGraph(model, sized, known, registry);
  };
  QMILL_ASSIGN_OR_RETURN(
      Graph graph, options.capacity > 0 ? ImportDecoder(model, options, import)
                                        : import(options, {}));
  AttachNotes(notes, graph);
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
                            .write = onnx_export::Export,
                            .write_options = onnx_export::ExportOptions(),
                            .shares_bytes = true,
                            .complete = onnx_import::CompleteForDecoder});
    return absl::OkStatus();
  });
}

}  // namespace qmill
