#include <algorithm>
#include <utility>

#include "qmill/ir/model_notes.h"
#include "qmill/ir/regions.h"
#include "qmill/ir/rewriter.h"

namespace qmill {
namespace {

// The tensors of a value: one node for each element.
using Elements = std::vector<const Node*>;

NodeOr Join(const Type& type, const Elements& elements, GraphBuilder& builder) {
  return type.is_tuple() ? builder.Tuple(elements) : elements.front();
}

// Copies `graph` into `builder`. `arguments` is null for the outermost graph.
absl::StatusOr<Elements> Inline(const Graph& graph,
                                const std::vector<Elements>* arguments,
                                const std::function<bool(const Node&)>& stays,
                                GraphBuilder& builder) {
  std::vector<Elements> values(graph.nodes().size());
  size_t next_argument = 0;
  for (const Node* node : graph.nodes()) {
    Elements& value = values[node->index()];
    std::vector<Elements> operands;
    for (const Node* operand : node->operands()) {
      operands.push_back(values[operand->index()]);
    }
    if (node->Is("placeholder") && arguments != nullptr) {
      value = (*arguments)[next_argument++];
    } else if (node->Is("tuple")) {
      for (const Elements& operand : operands) value.push_back(operand[0]);
    } else if (node->Is("tuple_get_item")) {
      value = {operands[0][node->Int("index")]};
      // The item that was made for it keeps its name, and so its range.
      if (!node->operand(0).op().Has(kStructural))
        builder.Label(*value[0], node->name(), node->spec().annotations);
    } else if (node->Is("region") && (arguments != nullptr || !stays(*node))) {
      QMILL_ASSIGN_OR_RETURN(value,
                             Inline(node->graph(), &operands, stays, builder));
    } else {
      Elements joined(operands.size());
      for (size_t i = 0; i < operands.size(); ++i) {
        QMILL_ASSIGN_OR_RETURN(
            joined[i], Join(node->operand(i).type(), operands[i], builder));
      }
      QMILL_ASSIGN_OR_RETURN(const Node* copy, builder.Copy(*node, joined));
      value = {copy};
      if (copy->type().is_tuple()) {
        QMILL_ASSIGN_OR_RETURN(value, builder.TupleItems(copy));
      }
    }
  }
  return values[graph.result().index()];
}

}  // namespace

absl::StatusOr<Graph> InlineRegions(const Graph& graph) {
  return InlineRegionsBut(graph, [](const Node&) { return false; });
}

absl::StatusOr<Graph> InlineRegionsBut(
    const Graph& graph, const std::function<bool(const Node&)>& stays) {
  if (std::ranges::none_of(graph.nodes(), [](const Node* node) {
        return node->Is(Structure::kRegion) || node->type().is_tuple();
      })) {
    Graph same = graph.Clone();
    same.set_history(nullptr);
    same.RemoveDeadNodes();
    return same;
  }
  GraphBuilder builder(graph.registry());
  WalkNodes(graph, [&](const Node& node) { builder.ReserveName(node.name()); });
  QMILL_ASSIGN_OR_RETURN(const Elements result,
                         Inline(graph, nullptr, stays, builder));
  QMILL_ASSIGN_OR_RETURN(
      Graph flat, builder.Finish(Join(graph.result().type(), result, builder),
                                 graph.output_names()));
  flat.RemoveDeadNodes();
  return flat;
}

absl::StatusOr<Graph> Rebuild(const Graph& graph, const Edits& edits) {
  const auto is_nested = [&](const Node* node) {
    return node->Is(Structure::kRegion) ||
           (node == &graph.result() && node->type().is_tuple() &&
            !node->Is(Structure::kTuple));
  };
  if (std::ranges::any_of(graph.nodes(), is_nested)) {
    QMILL_ASSIGN_OR_RETURN(const Graph flat, InlineRegions(graph));
    return Rebuild(flat, edits);
  }
  GraphBuilder builder(graph.registry());
  for (const Node* node : graph.nodes()) builder.ReserveName(node->name());
  const Node& result = graph.result();
  Elements copies(graph.nodes().size());
  for (const Node* node : graph.nodes()) {
    if (node == &result && result.Is(Structure::kTuple)) continue;
    Elements operands = node->operands();
    for (const Node*& operand : operands) operand = copies[operand->index()];
    builder.SetSources(node->sources());
    const NodeOr copy = edits.node
                            ? edits.node(*node, std::move(operands), builder)
                            : builder.Copy(*node, std::move(operands));
    if (!copy.ok()) return InContext(copy.status(), node->Describe());
    copies[node->index()] = *copy;
  }
  builder.SetSources({});
  NamedNodes outputs;
  for (const Node* output :
       result.Is(Structure::kTuple) ? result.operands() : Elements{&result})
    outputs.emplace_back(graph.OutputName(outputs.size()),
                         copies[output->index()]);
  if (edits.outputs) QMILL_RETURN_IF_ERROR(edits.outputs(outputs, builder));
  Elements results;
  std::vector<std::string> names;
  for (auto& [name, output] : outputs) {
    if (output == nullptr) continue;
    results.push_back(output);
    names.push_back(std::move(name));
  }
  QMILL_ASSIGN_OR_RETURN(
      Graph rebuilt,
      builder.Finish(results.size() == 1 ? results[0] : builder.Tuple(results),
                     std::move(names)));
  rebuilt.RemoveDeadNodes();
  AttachNotes(NotesOf(graph), rebuilt);
  return rebuilt;
}

absl::StatusOr<Graph> SelectOutputs(const Graph& graph,
                                    absl::Span<const std::string> names) {
  QMILL_ASSIGN_OR_RETURN(const Graph flat, InlineRegions(graph));
  GraphBuilder builder(graph.registry());
  Elements copies;
  // A node's own name wins; else the last node that came from that source.
  std::map<std::string, const Node*> by_name;
  for (const Node* node : flat.nodes()) {
    Elements operands;
    for (const Node* operand : node->operands()) {
      operands.push_back(copies[operand->index()]);
    }
    QMILL_ASSIGN_OR_RETURN(const Node* copy, builder.Copy(*node, operands));
    copies.push_back(copy);
    for (const std::string& source : copy->sources()) by_name[source] = copy;
  }
  for (const Node* copy : copies) by_name[copy->name()] = copy;

  Elements outputs;
  for (const std::string& name : names) {
    if (const auto it = by_name.find(name); it != by_name.end()) {
      outputs.push_back(it->second);
      continue;
    }
    std::vector<std::string> known;
    known.reserve(by_name.size());
    for (const auto& entry : by_name) known.push_back(entry.first);
    return UnknownName("output", name, known);
  }
  QMILL_ASSIGN_OR_RETURN(
      Graph cut,
      builder.Finish(outputs.size() == 1 ? outputs[0] : builder.Tuple(outputs),
                     {names.begin(), names.end()}));
  cut.RemoveDeadNodes();
  return cut;
}

}  // namespace qmill
