#include <algorithm>
#include <ranges>
#include <set>

#include "absl/strings/str_join.h"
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
  AddMathConverters(converters);
  AddQuantizedConverters(converters);
  AddResizeConverters(converters);
  AddShapeConverters(converters);
  AddWindowConverters(converters);
  for (const OpDef* op : registry.ops()) {
    for (const ImportAs* facet : op->FindAll<ImportAs>()) {
      if (facet->format != "onnx") continue;
      converters[facet->name] = {
          0, [op](SourceNode& node) {
            return node.Add({.op = op->name(),
                             .operands = node.inputs(),
                             .attributes = node.attributes()});
          }};
    }
  }
  return converters;
}

std::string NameOf(const NodeRecord& node) {
  return node.name.empty() && !node.outputs.empty() ? node.outputs[0]
                                                    : node.name;
}

// The nodes that the outputs depend on, in order.
std::vector<const NodeRecord*> NeededNodes(
    const SourceModel& model, const std::vector<std::string>& outputs) {
  std::set<std::string> needed(outputs.begin(), outputs.end());
  std::vector<const NodeRecord*> nodes;
  for (const NodeRecord& node : std::views::reverse(model.nodes)) {
    if (std::ranges::none_of(node.outputs, [&](const std::string& name) {
          return !name.empty() && needed.contains(name);
        })) {
      continue;
    }
    needed.insert(node.inputs.begin(), node.inputs.end());
    nodes.push_back(&node);
  }
  std::ranges::reverse(nodes);
  return nodes;
}

absl::Status CheckSupported(const std::vector<const NodeRecord*>& nodes,
                            const Converters& converters) {
  std::map<std::string, std::vector<const NodeRecord*>> missing;
  for (const NodeRecord* node : nodes) {
    if (!converters.contains(node->op)) missing[node->op].push_back(node);
  }
  std::string list;
  for (const auto& [op, uses] : missing) {
    absl::StrAppend(&list, "\n  ", op, ": ", uses.size(), ", such as '",
                    NameOf(*uses[0]), "'");
  }
  QMILL_REQUIRE(
      list.empty(), "these operators are not supported:", list,
      "\nCut the model before them with --outputs, or add them with --plugin");
  return absl::OkStatus();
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

class Importer {
 public:
  Importer(const SourceModel& model, const Registry& registry)
      : model_(model),
        converters_(AllConverters(registry)),
        builder_(registry) {}

  absl::StatusOr<Graph> Run(const ReadOptions& options) {
    const std::vector<std::string>& outputs =
        options.outputs.empty() ? model_.outputs : options.outputs;
    QMILL_RETURN_IF_ERROR(ReserveNames(options.outputs));
    const std::vector<const NodeRecord*> nodes = NeededNodes(model_, outputs);
    QMILL_RETURN_IF_ERROR(CheckSupported(nodes, converters_));
    for (const InputRecord& input : model_.inputs) {
      QMILL_RETURN_IF_ERROR(
          InContext(AddInput(input, options), "input '", input.name, "'"));
    }
    for (const NodeRecord* node : nodes) {
      QMILL_RETURN_IF_ERROR(
          InContext(Convert(*node), node->op, " '", NameOf(*node), "'"));
    }
    builder_.SetSources({});
    std::vector<const Node*> results;
    for (const std::string& name : outputs) {
      QMILL_ASSIGN_OR_RETURN(results.emplace_back(), Value(name));
    }
    QMILL_ASSIGN_OR_RETURN(
        Graph graph,
        builder_.Finish(
            results.size() == 1 ? results[0] : builder_.Tuple(results),
            outputs));
    graph.RemoveDeadNodes();
    QMILL_RETURN_IF_ERROR(RecoverIntegerOperators(graph));
    return graph;
  }

 private:
  absl::Status ReserveNames(const std::vector<std::string>& requested) {
    std::vector<std::string> names;
    names.reserve(model_.inputs.size() + model_.nodes.size());
    for (const InputRecord& input : model_.inputs) names.push_back(input.name);
    for (const NodeRecord& node : model_.nodes) {
      names.insert(names.end(), node.outputs.begin(), node.outputs.end());
    }
    for (const std::string& name : names) builder_.ReserveName(name);
    for (const std::string& name : requested) {
      if (std::ranges::count(names, name) == 0)
        return UnknownName("tensor", name, names);
    }
    return absl::OkStatus();
  }

  absl::Status AddInput(const InputRecord& input, const ReadOptions& options) {
    QMILL_RETURN_IF_ERROR(input.scalar.status());
    QMILL_ASSIGN_OR_RETURN(Shape shape, BindShape(input, options));
    builder_.SetSources({input.name});
    QMILL_ASSIGN_OR_RETURN(
        values_[input.name],
        builder_.Placeholder(input.name,
                             TensorType{*input.scalar, std::move(shape)}));
    return absl::OkStatus();
  }

  NodeOr Value(const std::string& name) {
    if (const auto it = values_.find(name); it != values_.end()) {
      QMILL_REQUIRE(it->second != nullptr, "tensor '", name,
                    "' is an optional output that is not supported");
      return it->second;
    }
    const auto initializer = model_.initializers.find(name);
    QMILL_REQUIRE(initializer != model_.initializers.end(), "tensor '", name,
                  "' is not defined before its use");
    const absl::StatusOr<Tensor> tensor = initializer->second();
    if (!tensor.ok()) return InContext(tensor.status(), "tensor '", name, "'");
    QMILL_ASSIGN_OR_RETURN(const Node* constant,
                           builder_.Add({.op = "constant",
                                         .attributes = {{"value", *tensor}},
                                         .name = name}));
    return values_[name] = constant;
  }

  absl::Status Convert(const NodeRecord& record) {
    std::vector<const Node*> inputs(record.inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (record.inputs[i].empty()) continue;
      QMILL_ASSIGN_OR_RETURN(inputs[i], Value(record.inputs[i]));
    }
    QMILL_ASSIGN_OR_RETURN(Attributes attributes, record.read_attributes());
    SourceNode node(model_.opset, std::move(inputs), std::move(attributes),
                    builder_);
    const Converter& converter = converters_.at(record.op);
    for (size_t i = 0; i < converter.required_inputs; ++i) {
      QMILL_REQUIRE(node.input(i) != nullptr, "input ", i, " is missing");
    }

    std::vector<std::string> sources = {NameOf(record)};
    for (const std::string& name : record.outputs) {
      if (!name.empty() && name != sources[0]) sources.push_back(name);
    }
    builder_.SetSources(std::move(sources));
    const int64_t first_new = builder_.size();
    QMILL_ASSIGN_OR_RETURN(const Node* result, converter.convert(node));
    std::vector<const Node*> outputs = {result};
    if (result->Is("tuple")) {
      outputs = result->operands();
    } else if (result->type().is_tuple()) {
      QMILL_ASSIGN_OR_RETURN(outputs, builder_.TupleItems(result));
    }
    outputs.resize(record.outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      values_[record.outputs[i]] = outputs[i];
      if (outputs[i] != nullptr && outputs[i]->index() >= first_new) {
        builder_.Label(*outputs[i], record.outputs[i], {});
      }
    }
    return absl::OkStatus();
  }

  const SourceModel& model_;
  Converters converters_;
  GraphBuilder builder_;
  std::map<std::string, const Node*> values_;
};

absl::StatusOr<Graph> Import(const ModelFile& file, const ReadOptions& options,
                             const Registry& registry) {
  QMILL_ASSIGN_OR_RETURN(const SourceModel model, ParseModel(file));
  // A model of custom operators alone need not name the standard set.
  QMILL_REQUIRE(model.opset == 0 || model.opset >= kFirstOpset, "opset ",
                model.opset, " is too old; convert the model to opset ",
                kFirstOpset, " or later");
  return Importer(model, registry).Run(options);
}

}  // namespace
}  // namespace onnx_import

absl::Status RegisterOnnx(Registry& registry) {
  return registry.Register(kOnnxLibrary, [](Registrar& registrar) {
    registrar.Add(FormatDef{.name = "onnx",
                            .summary = "ONNX models, from opset 7 on",
                            .extension = ".onnx",
                            .read = onnx_import::Import});
    return absl::OkStatus();
  });
}

}  // namespace qmill
