#include <algorithm>
#include <ranges>

#include "absl/strings/str_join.h"
#include "export/exporter.h"
#include "export/likeness.h"
#include "qmill/ir/facets.h"
#include "qmill/ir/format.h"
#include "qmill/serializers/tflite/tflite.h"
#include "qmill/serializers/tflite/version.h"
#include "source_node.h"
#include "variables.h"

namespace qmill {
namespace tflite_import {
namespace {

// A plugin's operator takes floats, whatever the file's types.
NodeOr ConvertTo(const OpDef* op, const ImportAs* facet, SourceNode& node) {
  NodeSpec spec{.op = op->name()};
  QMILL_ASSIGN_OR_RETURN(spec.attributes, node.record().ReadCustomOptions());
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    QMILL_ASSIGN_OR_RETURN(spec.operands.emplace_back(), node.Real(i));
  }
  if (facet->convert)
    QMILL_RETURN_IF_ERROR(facet->convert(spec, node.builder()));
  return node.Add(std::move(spec));
}

class ConverterTable {
 public:
  explicit ConverterTable(const Registry& registry) {
    AddLayerConverters(builtin_);
    AddMathConverters(builtin_);
    AddRecurrentConverters(builtin_);
    AddReductionConverters(builtin_);
    AddShapeConverters(builtin_);
    AddDetectionConverter(added_);
    for (const OpDef* op : registry.ops()) {
      for (const ImportAs* facet : op->FindAll<ImportAs>()) {
        if (facet->format != "tflite") continue;
        added_[facet->name] = {0, std::bind_front(ConvertTo, op, facet)};
      }
    }
  }

  // Null if the operator is not supported.
  const Converter* Find(const NodeRecord& node) const {
    if (added_.contains(node.op)) return &added_.at(node.op);
    if (node.is_custom || !builtin_.contains(node.op)) return nullptr;
    return &builtin_.at(node.op);
  }

 private:
  Converters builtin_;
  Converters added_;
};

absl::StatusOr<Shape> BindShape(const TensorRecord& input, const Shape& stored,
                                const ReadOptions& options) {
  if (const auto given = options.shapes.find(input.name);
      given != options.shapes.end()) {
    QMILL_REQUIRE(stored.empty() || stored.size() == given->second.size(),
                  "it has ", stored.size(), " axes, but --shape gives ",
                  given->second.size());
    return given->second;
  }
  const Ints signature = ToInts(input.table->signature());
  std::vector<std::string> sizes;
  std::vector<std::string> unknown;
  for (size_t axis = 0; axis < stored.size(); ++axis) {
    // The converter stores 1 for a size that it does not know.
    const bool is_open = axis > 0 && axis < signature.size() &&
                         signature[axis] < 0 && stored[axis] <= 1;
    sizes.push_back(is_open ? "N" : absl::StrCat(stored[axis]));
    if (is_open) unknown.push_back(absl::StrCat("axis ", axis));
  }
  QMILL_REQUIRE(unknown.empty(), "no size for ", absl::StrJoin(unknown, ", "),
                "; pass --shape ", input.name, "=", absl::StrJoin(sizes, ","),
                " with a number for each N");
  return stored;
}

// What the importers of a file's subgraphs have in common.
struct Common {
  const ReadOptions& options;
  const Registry& registry;
  ConverterTable converters{registry};
  // A subgraph counts each time that it is called.
  int64_t nested_size = 0;
};

bool IsControlFlow(const NodeRecord& node) {
  return !node.is_custom && (node.op == "IF" || node.op == "WHILE");
}

bool IsOnVariables(const NodeRecord& node) {
  return !node.is_custom &&
         (node.op == "CALL_ONCE" || node.op == "VAR_HANDLE" ||
          node.op == "READ_VARIABLE" || node.op == "ASSIGN_VARIABLE");
}

class Importer {
 public:
  Importer(const SourceModel& model, Common& common, int depth = 0)
      : model_(model),
        common_(common),
        converters_(common.converters),
        depth_(depth),
        builder_(common.registry),
        variables_(builder_),
        values_(model.tensors.size()) {}

  // A nested graph takes the types of `given`.
  absl::StatusOr<Graph> Run(absl::Span<const Node* const> given = {}) {
    QMILL_ASSIGN_OR_RETURN(
        const Ints outputs,
        depth_ > 0 ? model_.outputs : FindOutputs(common_.options.outputs));
    const std::vector<const NodeRecord*> nodes = NeededNodes(outputs);
    QMILL_RETURN_IF_ERROR(CheckSupported(nodes));
    for (const TensorRecord& tensor : model_.tensors) {
      builder_.ReserveName(tensor.name);
    }
    for (size_t i = 0; const int64_t input : model_.inputs) {
      QMILL_RETURN_IF_ERROR(
          InContext(AddInput(input, depth_ > 0 ? given[i++] : nullptr),
                    "input '", TensorName(input), "'"));
    }
    for (const NodeRecord* node : nodes) {
      QMILL_RETURN_IF_ERROR(
          InContext(IsOnVariables(*node) ? UseVariable(*node) : Convert(*node),
                    node->op, " '", NameOf(*node), "'"));
    }
    builder_.SetSources({});
    NamedNodes named;
    for (const int64_t output : outputs) {
      QMILL_ASSIGN_OR_RETURN(
          named.emplace_back(TensorName(output), nullptr).second,
          Value(output));
    }
    QMILL_RETURN_IF_ERROR(variables_.AddOutputs(named));
    QMILL_REQUIRE(depth_ == 0 || named.size() == outputs.size(),
                  "variables in a nested graph are not supported");
    std::vector<const Node*> results;
    std::vector<std::string> names;
    for (const auto& [name, value] : named) {
      names.push_back(name);
      results.push_back(value);
    }
    QMILL_ASSIGN_OR_RETURN(
        Graph graph,
        builder_.Finish(
            results.size() == 1 ? results[0] : builder_.Tuple(results), names));
    graph.RemoveDeadNodes();
    AttachNotes(model_.notes, graph);
    return graph;
  }

 private:
  const std::string& TensorName(int64_t index) const {
    return model_.tensors[index].name;
  }

  // Operators have no names of their own, and go by those of their outputs.
  std::string NameOf(const NodeRecord& node) const {
    return node.outputs.empty() ? "" : TensorName(node.outputs[0]);
  }

  std::vector<std::string> TensorNames(const Ints& indices) const {
    std::vector<std::string> names;
    for (const int64_t index : indices) names.push_back(TensorName(index));
    return names;
  }

  absl::StatusOr<Ints> FindOutputs(
      const std::vector<std::string>& requested) const {
    if (requested.empty()) return model_.outputs;
    Ints candidates = model_.inputs;
    for (const NodeRecord& node : model_.nodes) {
      candidates.insert(candidates.end(), node.outputs.begin(),
                        node.outputs.end());
    }
    const std::vector<std::string> names = TensorNames(candidates);
    Ints outputs;
    for (const std::string& name : requested) {
      const auto it = std::ranges::find(names, name);
      if (it == names.end()) return UnknownName("tensor", name, names);
      outputs.push_back(candidates[it - names.begin()]);
    }
    return outputs;
  }

  // The nodes that the outputs depend on, in order.
  std::vector<const NodeRecord*> NeededNodes(const Ints& outputs) const {
    std::vector<bool> needed(model_.tensors.size());
    for (const int64_t output : outputs) needed[output] = true;
    std::vector<const NodeRecord*> nodes;
    for (const NodeRecord& node : std::views::reverse(model_.nodes)) {
      const bool only_sets = node.outputs.empty() && IsOnVariables(node);
      if (!only_sets &&
          std::ranges::none_of(node.outputs,
                               [&](int64_t i) -> bool { return needed[i]; })) {
        continue;
      }
      for (const int64_t input : node.inputs) {
        if (input >= 0) needed[input] = true;
      }
      nodes.push_back(&node);
    }
    std::ranges::reverse(nodes);
    return nodes;
  }

  absl::Status CheckSupported(
      const std::vector<const NodeRecord*>& nodes) const {
    std::map<std::string, std::vector<const NodeRecord*>> missing;
    for (const NodeRecord* node : nodes) {
      if (converters_.Find(*node) == nullptr && !IsControlFlow(*node) &&
          !IsOnVariables(*node))
        missing[node->op].push_back(node);
    }
    std::string list;
    for (const auto& [op, uses] : missing) {
      absl::StrAppend(&list, "\n  ", op, ": ", uses.size(), ", such as '",
                      NameOf(*uses[0]), "'");
    }
    QMILL_REQUIRE(list.empty(), "these operators are not supported:", list,
                  "\nCut the model before them with --outputs, or add them "
                  "with --plugin");
    return absl::OkStatus();
  }

  absl::Status AddInput(int64_t index, const Node* given) {
    const TensorRecord& input = model_.tensors[index];
    QMILL_ASSIGN_OR_RETURN(TensorType type, input.ReadType());
    if (given != nullptr) {
      type = given->tensor();
    } else {
      QMILL_ASSIGN_OR_RETURN(type.shape,
                             BindShape(input, type.shape, common_.options));
    }
    builder_.SetSources({input.name});
    QMILL_ASSIGN_OR_RETURN(values_[index],
                           builder_.Placeholder(input.name, std::move(type)));
    return absl::OkStatus();
  }

  NodeOr Value(int64_t index) {
    if (index < 0) return nullptr;
    if (values_[index] != nullptr) return values_[index];
    const TensorRecord& tensor = model_.tensors[index];
    if (tensor.table->is_variable()) {
      QMILL_ASSIGN_OR_RETURN(const TensorType type, tensor.ReadType());
      return variables_.Read(tensor.name, type);
    }
    const absl::StatusOr<Tensor> value = tensor.ReadValue();
    QMILL_RETURN_IF_ERROR(
        InContext(value.status(), "tensor '", tensor.name, "'"));
    QMILL_ASSIGN_OR_RETURN(values_[index],
                           builder_.Add({.op = "constant",
                                         .attributes = {{"value", *value}},
                                         .name = tensor.name}));
    return values_[index];
  }

  absl::StatusOr<TensorType> OutputType(int64_t index) const {
    QMILL_ASSIGN_OR_RETURN(TensorType type, model_.tensors[index].ReadType());
    QMILL_REQUIRE(!type.quantization.per_channel(),
                  "an output cannot have a scale for each channel");
    type.shape.clear();
    QMILL_RETURN_IF_ERROR(type.Validate());
    return type;
  }

  absl::Status UseVariable(const NodeRecord& record) {
    QMILL_REQUIRE(depth_ == 0, "variables in a nested graph are not supported");
    if (record.op == "VAR_HANDLE") return absl::OkStatus();
    if (const auto* once = record.table->options_as<schema::CallOnce>()) {
      QMILL_ASSIGN_OR_RETURN(const SourceModel subgraph,
                             Subgraph(once->subgraph()));
      return variables_.Initialize(subgraph);
    }
    QMILL_REQUIRE(record.inputs.size() + record.outputs.size() == 2 &&
                      !record.inputs.empty() && record.inputs.back() >= 0,
                  "expected a variable and a value");
    QMILL_ASSIGN_OR_RETURN(const std::string name,
                           Variables::NameOf(model_, record.inputs[0]));
    if (record.outputs.empty()) {
      QMILL_ASSIGN_OR_RETURN(const Node* value, Value(record.inputs[1]));
      variables_.Write(name, value);
      return absl::OkStatus();
    }
    builder_.SetSources(TensorNames(record.outputs));
    QMILL_ASSIGN_OR_RETURN(const TensorType type,
                           model_.tensors[record.outputs[0]].ReadType());
    SourceNode node(model_, record, {}, {type}, builder_);
    QMILL_ASSIGN_OR_RETURN(values_[record.outputs[0]],
                           node.AsOutput(variables_.Read(name, type)));
    return absl::OkStatus();
  }

  absl::StatusOr<SourceModel> Subgraph(int64_t index) {
    QMILL_REQUIRE(depth_ + 1 < kMaxNesting, "graphs nest more than ",
                  kMaxNesting, " deep");
    QMILL_ASSIGN_OR_RETURN(SourceModel subgraph, model_.subgraph(index));
    constexpr int64_t kBytesPerNode = 1 << 10;
    common_.nested_size += 1 + std::ssize(subgraph.nodes);
    for (const TensorRecord& tensor : subgraph.tensors)
      common_.nested_size += 1 + std::ssize(tensor.data) / kBytesPerNode;
    QMILL_REQUIRE(common_.nested_size <= kMaxNodes,
                  "its subgraphs are too large, or are called too often");
    return subgraph;
  }

  NodeOr ControlFlow(SourceNode& node) {
    const bool is_if = node.record().op == "IF";
    const auto& branches = node.options<schema::If>();
    const auto& loop = node.options<schema::While>();
    QMILL_REQUIRE(!node.inputs().empty() &&
                      std::ranges::count(node.inputs(), nullptr) == 0,
                  "an input is missing");
    const auto given = absl::MakeSpan(node.inputs()).subspan(is_if ? 1 : 0);
    NodeSpec spec{is_if ? "if" : "while", node.inputs()};
    for (const int64_t index :
         is_if ? Ints{branches.then_subgraph(), branches.else_subgraph()}
               : Ints{loop.condition(), loop.body()}) {
      QMILL_ASSIGN_OR_RETURN(const SourceModel subgraph, Subgraph(index));
      QMILL_REQUIRE(
          subgraph.inputs.size() == given.size() && !subgraph.outputs.empty(),
          "subgraph ", index, " does not take its ", given.size(),
          " inputs, or gives nothing");
      QMILL_ASSIGN_OR_RETURN(
          Graph graph, Importer(subgraph, common_, depth_ + 1).Run(given));
      spec.graphs.push_back(std::make_shared<const Graph>(std::move(graph)));
    }
    return builder_.Add(std::move(spec));
  }

  // Keras starts each sequence afresh, so a layer that takes a whole one does
  // too, unless states are asked for.
  bool Forgets(const NodeRecord& record, const Node* x) const {
    const auto* lstm = record.table->options_as<schema::SequenceLstm>();
    return lstm != nullptr && common_.options.states.empty() && x != nullptr &&
           x->tensor().rank() == 3 &&
           x->shape()[lstm->time_major() ? 0 : 1] > 1;
  }

  absl::Status Convert(const NodeRecord& record) {
    std::vector<const Node*> inputs;
    for (const int64_t index : record.inputs) {
      if (index >= 0 && model_.tensors[index].table->is_variable() &&
          !inputs.empty() && Forgets(record, inputs[0])) {
        QMILL_ASSIGN_OR_RETURN(const TensorType type,
                               model_.tensors[index].ReadType());
        QMILL_RETURN_IF_ERROR(type.Validate());
        QMILL_REQUIRE(type.elements() <= kMaxConstantGrowth,
                      "a variable is too large");
        QMILL_ASSIGN_OR_RETURN(values_[index],
                               builder_.Constant(InitialState(type)));
      }
      QMILL_ASSIGN_OR_RETURN(inputs.emplace_back(), Value(index));
    }
    std::vector<TensorType> types;
    for (const int64_t index : record.outputs) {
      QMILL_ASSIGN_OR_RETURN(types.emplace_back(), OutputType(index));
    }
    SourceNode node(model_, record, std::move(inputs), std::move(types),
                    builder_);
    const Converter control_flow{0,
                                 std::bind_front(&Importer::ControlFlow, this)};
    const Converter& converter =
        IsControlFlow(record) ? control_flow : *converters_.Find(record);
    for (size_t i = 0; i < converter.required_inputs; ++i) {
      QMILL_REQUIRE(node.input(i) != nullptr, "input ", i, " is missing");
    }

    builder_.SetSources(TensorNames(record.outputs));
    const int64_t first_new = builder_.size();
    QMILL_ASSIGN_OR_RETURN(const Node* result, converter.convert(node));
    std::vector<const Node*> outputs = {result};
    if (result->Is(Structure::kTuple)) {
      outputs = result->operands();
    } else if (result->type().is_tuple()) {
      QMILL_ASSIGN_OR_RETURN(outputs, builder_.TupleItems(result));
    }
    for (const int64_t input : std::views::reverse(converter.updates)) {
      variables_.Write(TensorName(record.inputs[input]), outputs.back());
      outputs.pop_back();
    }
    QMILL_REQUIRE(outputs.size() == record.outputs.size(), "it gives ",
                  outputs.size(), " outputs, but the file lists ",
                  record.outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      QMILL_ASSIGN_OR_RETURN(const Node* output, node.AsOutput(outputs[i], i));
      values_[record.outputs[i]] = output;
      if (output->index() >= first_new) {
        builder_.Label(*output, TensorName(record.outputs[i]), {});
      }
    }
    return absl::OkStatus();
  }

  const SourceModel& model_;
  Common& common_;
  const ConverterTable& converters_;
  int depth_;
  GraphBuilder builder_;
  Variables variables_;
  std::vector<const Node*> values_;  // By tensor index.
};

absl::StatusOr<Graph> Import(const ModelFile& file, const ReadOptions& options,
                             const Registry& registry) {
  QMILL_ASSIGN_OR_RETURN(const SourceModel model,
                         ParseModel(file.bytes, options));
  Common common{options, registry};
  return Importer(model, common).Run();
}

}  // namespace
}  // namespace tflite_import

absl::Status RegisterTflite(Registry& registry) {
  return registry.Register(kTfliteLibrary, [](Registrar& registrar) {
    registrar.Add(FormatDef{.name = "tflite",
                            .summary = "TFLite models, float or quantized",
                            .extension = ".tflite",
                            .read = tflite_import::Import,
                            .write = tflite_export::Export,
                            .write_options = tflite_export::ExportOptions(),
                            .identifier = "TFL3"});
    registrar.Add(tflite_export::MatchTflitePass());
    return absl::OkStatus();
  });
}

}  // namespace qmill
