#include "graph_walker.h"

#include <algorithm>
#include <ranges>
#include <set>

namespace qmill::onnx_import {
namespace {

// Calls and loops multiply, so a small file could otherwise ask for any number.
constexpr int64_t kMaxNestedNodes = 150'000;

std::string NameOf(const NodeRecord& node) {
  return node.name.empty() && !node.outputs.empty() ? node.outputs[0]
                                                    : node.name;
}

// A node inside another goes by the names of the outer one too.
std::vector<std::string> SourcesOf(const NodeRecord& node,
                                   const std::vector<std::string>& owner) {
  if (!owner.empty()) {
    std::vector<std::string> sources = {owner[0] + "/" + NameOf(node)};
    sources.insert(sources.end(), owner.begin(), owner.end());
    return sources;
  }
  std::vector<std::string> sources = {NameOf(node)};
  for (const std::string& name : node.outputs) {
    if (!name.empty() && name != sources[0]) sources.push_back(name);
  }
  return sources;
}

// The nodes that the outputs depend on, in order.
std::vector<const NodeRecord*> NeededNodes(
    const GraphRecord& graph, const std::vector<std::string>& outputs) {
  std::set<std::string> needed(outputs.begin(), outputs.end());
  std::vector<const NodeRecord*> nodes;
  for (const NodeRecord& node : std::views::reverse(graph.nodes)) {
    if (std::ranges::none_of(node.outputs, [&](const std::string& name) {
          return !name.empty() && needed.contains(name);
        })) {
      continue;
    }
    needed.insert(node.inputs.begin(), node.inputs.end());
    needed.insert(node.captures.begin(), node.captures.end());
    nodes.push_back(&node);
  }
  std::ranges::reverse(nodes);
  return nodes;
}

// Attributes that cannot change a result: they concern training, the precision
// within an operator, types or outputs that are refused, or repeat a shape.
// Those of Resize are read in the modes that they concern.
bool IsHarmless(const std::string& op, const std::string& attribute) {
  constexpr std::pair<std::string_view, std::string_view> kHarmless[] = {
      {"Attention", "kv_num_heads"},
      {"Attention", "q_num_heads"},
      {"Attention", "softmax_precision"},
      {"BatchNormalization", "momentum"},
      {"BatchNormalization", "spatial"},
      {"Cast", "round_mode"},
      {"CastLike", "round_mode"},
      {"Dropout", "ratio"},
      {"Dropout", "seed"},
      {"MaxPool", "storage_order"},
      {"QuantizeLinear", "precision"},
      {"Resize", "cubic_coeff_a"},
      {"Resize", "exclude_outside"},
      {"Resize", "extrapolation_value"},
      {"Resize", "keep_aspect_ratio_policy"},
      {"Resize", "nearest_mode"},
      {"RotaryEmbedding", "num_heads"},
      {"TopK", "sorted"},
      {"com.microsoft::MatMulNBits", "accuracy_level"}};
  return attribute == "saturate" || attribute == "stash_type" ||
         attribute == "hidden_size" || attribute.starts_with('_') ||
         std::ranges::count(
             kHarmless,
             std::pair<std::string_view, std::string_view>(op, attribute)) > 0;
}

bool TakesWidenedTypes(const std::string& op) {
  return op.ends_with("uantizeLinear") || op.starts_with("Cast") ||
         op == "Gather" || op == "Identity" || op == "Reshape" ||
         op == "Transpose";
}

void Bind(const std::vector<std::string>& names, const Values& values,
          NamedValues& into) {
  for (size_t i = 0; i < names.size(); ++i) {
    into[names[i]] = i < values.size() ? values[i] : nullptr;
  }
}

}  // namespace

const FunctionRecord* GraphWalker::FunctionFor(const NodeRecord& node) const {
  // A converter, such as a plugin's, knows better than the function's body.
  if (converters_.contains(node.op)) return nullptr;
  const auto it = model_.functions.find({node.op, node.overload});
  return it == model_.functions.end() ? nullptr : &it->second;
}

void GraphWalker::FindMissing(const GraphRecord& graph,
                              const std::vector<std::string>& outputs,
                              Survey& survey) const {
  std::vector<const GraphRecord*> graphs = {&graph};
  std::set<const GraphRecord*> seen;
  const auto enter = [&](const GraphRecord& inner) {
    if (seen.insert(&inner).second) graphs.push_back(&inner);
  };
  for (size_t i = 0; i < graphs.size(); ++i) {
    for (const NodeRecord* node :
         NeededNodes(*graphs[i], i == 0 ? outputs : graphs[i]->outputs)) {
      if (const FunctionRecord* function = FunctionFor(*node)) {
        enter(function->body);
      } else if (!converters_.contains(node->op)) {
        survey.missing[node->op].push_back(node);
      }
      if (node->op == "If" && !survey.enters_branches) continue;
      for (const auto& [name, inner] : node->graphs) enter(*inner);
    }
  }
}

absl::Status GraphWalker::CheckSupported(
    const GraphRecord& graph, const std::vector<std::string>& outputs) const {
  // A branch may never be taken, so it counts only once it is imported, or if
  // there is an error anyway.
  Survey certain{.enters_branches = false};
  FindMissing(graph, outputs, certain);
  if (certain.missing.empty()) return absl::OkStatus();
  Survey all{.enters_branches = true};
  FindMissing(graph, outputs, all);
  std::string list;
  for (const auto& [op, uses] : all.missing) {
    absl::StrAppend(&list, "\n  ", op, ": ", uses.size(), ", such as '",
                    NameOf(*uses[0]), "'");
  }
  return Invalid(
      "these operators are not supported:", list,
      "\nCut the model before them with --outputs, or add them with --plugin");
}

absl::StatusOr<Values> GraphWalker::Import(
    GraphBuilder& builder, NamedValues inputs,
    const std::vector<std::string>& outputs) {
  return Walk({model_.graph, builder, model_.opset, std::move(inputs)},
              outputs);
}

NodeOr GraphWalker::Find(Scope& scope, const std::string& name) {
  if (const auto it = scope.values.find(name); it != scope.values.end()) {
    return it->second;
  }
  const auto initializer = scope.graph.initializers.find(name);
  QMILL_REQUIRE(initializer != scope.graph.initializers.end(), "tensor '", name,
                "' is not defined before its use, or is an optional output "
                "that is not supported");
  const absl::StatusOr<Tensor> tensor = initializer->second();
  if (!tensor.ok()) return InContext(tensor.status(), "tensor '", name, "'");
  QMILL_ASSIGN_OR_RETURN(const Node* constant,
                         scope.builder.Add({.op = "constant",
                                            .attributes = {{"value", *tensor}},
                                            .name = name}));
  return scope.values[name] = constant;
}

absl::StatusOr<Values> GraphWalker::FindAll(
    Scope& scope, const std::vector<std::string>& names) {
  Values values(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i].empty()) continue;
    QMILL_ASSIGN_OR_RETURN(values[i], Find(scope, names[i]));
  }
  return values;
}

absl::Status GraphWalker::CountNested(const Scope& scope) {
  // A node may become none, or thousands.
  QMILL_REQUIRE(
      scope.depth == 0 ||
          std::max(++nested_nodes_, scope.builder.size()) <= kMaxNestedNodes,
      "functions and loops come to more than ", kMaxNestedNodes, " nodes");
  return absl::OkStatus();
}

absl::StatusOr<Values> GraphWalker::Walk(
    Scope scope, const std::vector<std::string>& outputs) {
  QMILL_REQUIRE(scope.depth < kMaxNesting,
                "functions and graphs nest more than ", kMaxNesting, " deep");
  // A loop adds nodes for each trip, even if its body has none.
  QMILL_RETURN_IF_ERROR(CountNested(scope));
  for (const NodeRecord* node : NeededNodes(scope.graph, outputs)) {
    QMILL_RETURN_IF_ERROR(CountNested(scope));
    QMILL_RETURN_IF_ERROR(
        InContext(Convert(scope, *node), node->op, " '", NameOf(*node), "'"));
  }
  QMILL_ASSIGN_OR_RETURN(Values results, FindAll(scope, outputs));
  QMILL_REQUIRE(std::ranges::count(results, nullptr) == 0,
                "an output has no value");
  return results;
}

absl::Status GraphWalker::Convert(Scope& scope, const NodeRecord& record) {
  QMILL_ASSIGN_OR_RETURN(Values inputs, FindAll(scope, record.inputs));
  while (!inputs.empty() && inputs.back() == nullptr) inputs.pop_back();
  QMILL_ASSIGN_OR_RETURN(Attributes attributes,
                         record.read_attributes(scope.call));
  const int64_t first_new = scope.builder.size();
  QMILL_ASSIGN_OR_RETURN(
      const Values outputs,
      FunctionFor(record) != nullptr
          ? Call(scope, record, inputs, std::move(attributes))
          : RunConverter(scope, record, std::move(inputs),
                         std::move(attributes)));
  for (size_t i = 0; i < std::min(outputs.size(), record.outputs.size()); ++i) {
    const std::string& name = record.outputs[i];
    if (name.empty() || outputs[i] == nullptr) continue;
    scope.values[name] = outputs[i];
    if (outputs[i]->index() < first_new) continue;
    // Inner names must not take those of the main graph.
    scope.builder.Label(
        *outputs[i], scope.owner.empty() ? name : scope.owner[0] + "/" + name,
        {});
  }
  return absl::OkStatus();
}

absl::StatusOr<Values> GraphWalker::Call(const Scope& scope,
                                         const NodeRecord& record,
                                         const Values& inputs,
                                         Attributes attributes) {
  const FunctionRecord& function = *FunctionFor(record);
  QMILL_REQUIRE(inputs.size() <= function.body.inputs.size(),
                "the function takes ", function.body.inputs.size(),
                " inputs, but gets ", inputs.size());
  QMILL_ASSIGN_OR_RETURN(Attributes defaults, function.read_defaults());
  attributes.merge(defaults);
  Scope inner{
      .graph = function.body,
      .builder = scope.builder,
      .opset = function.opset,
      .call = std::move(attributes),
      .owner = scope.owner.empty() ? SourcesOf(record, {}) : scope.owner,
      .depth = scope.depth + 1};
  Bind(function.body.inputs, inputs, inner.values);
  return Walk(std::move(inner), function.body.outputs);
}

Subgraph GraphWalker::Wrap(const Scope& scope, const NodeRecord& record,
                           const GraphRecord& graph) {
  const auto import = [this, &scope, &record, &graph](
                          GraphBuilder& builder, const Values& inputs,
                          const Values& captures) -> absl::StatusOr<Values> {
    QMILL_RETURN_IF_ERROR(CheckSupported(graph, graph.outputs));
    QMILL_REQUIRE(inputs.size() == graph.inputs.size(), "a nested graph takes ",
                  graph.inputs.size(), " inputs, but gets ", inputs.size());
    Scope inner{
        .graph = graph,
        .builder = builder,
        .opset = scope.opset,
        .call = scope.call,
        .owner = scope.owner.empty() ? SourcesOf(record, {}) : scope.owner,
        .depth = scope.depth + 1};
    Bind(record.captures, captures, inner.values);
    for (const auto& own : graph.initializers) inner.values.erase(own.first);
    Bind(graph.inputs, inputs, inner.values);
    absl::StatusOr<Values> results = Walk(std::move(inner), graph.outputs);
    builder.SetSources(SourcesOf(record, scope.owner));
    return results;
  };
  return {graph.inputs.size(), graph.outputs.size(), import};
}

absl::Status GraphWalker::CheckAttributes(const NodeRecord& record,
                                          const SourceNode& node) {
  QMILL_REQUIRE(node.use().of_wrong_kind.empty(), "attribute '",
                node.use().of_wrong_kind,
                "' is not of the kind that ONNX specifies");
  for (const auto& [name, value] : node.attributes()) {
    if (node.use().read.contains(name) || IsHarmless(record.op, name) ||
        !reported_attributes_.emplace(record.op, name).second)
      continue;
    options_.warn(absl::StrCat(record.op, " '", NameOf(record),
                               "': attribute '", name,
                               "' is ignored, so results may be wrong"));
  }
  return absl::OkStatus();
}

absl::StatusOr<Values> GraphWalker::RunConverter(Scope& scope,
                                                 const NodeRecord& record,
                                                 Values inputs,
                                                 Attributes attributes) {
  NodeExtras extras{.outputs = record.outputs.size(),
                    .max_detections = options_.max_detections,
                    .keeps_loops = options_.keeps_loops};
  for (const std::string& name : record.inputs) {
    const auto element = model_.elements.find(name);
    extras.elements.push_back(element != model_.elements.end() ? element->second
                                                               : 0);
    QMILL_REQUIRE(extras.elements.back() == 0 || TakesWidenedTypes(record.op),
                  "4-bit and uint16 tensors can only be converted or moved, "
                  "and '",
                  name, "' is one");
  }
  QMILL_ASSIGN_OR_RETURN(extras.captures, FindAll(scope, record.captures));
  for (const auto& [name, graph] : record.graphs) {
    extras.graphs[name] = Wrap(scope, record, *graph);
  }
  SourceNode node(scope.opset, std::move(inputs), std::move(attributes),
                  scope.builder, std::move(extras));
  const Converter& converter = converters_.at(record.op);
  for (size_t i = 0; i < converter.required_inputs; ++i) {
    QMILL_REQUIRE(node.input(i) != nullptr, "input ", i, " is missing");
  }
  scope.builder.SetSources(SourcesOf(record, scope.owner));
  QMILL_ASSIGN_OR_RETURN(const Node* result, converter.convert(node));
  if (!converter.takes_any_attribute)
    QMILL_RETURN_IF_ERROR(CheckAttributes(record, node));
  if (result->Is(Structure::kTuple)) return result->operands();
  if (result->type().is_tuple()) return scope.builder.TupleItems(result);
  return Values{result};
}

}  // namespace qmill::onnx_import
