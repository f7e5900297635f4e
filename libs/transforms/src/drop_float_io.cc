#include <map>

#include "passes.h"

namespace qmill {
namespace {

// Importers put these between an input or output and its conversion.
bool Rearranges(const Node& node) {
  return node.Is("reshape") || node.Is("transpose");
}

const Node* Origin(const Node* node) {
  while (Rearranges(*node)) node = &node->operand(0);
  return node;
}

bool IsActivation(const TensorType& type) {
  return IsNarrow(type.scalar) && !type.quantization.per_channel();
}

// The new type of each input whose every use quantizes it in one way.
std::map<const Node*, TensorType> IntegerInputs(const Graph& graph) {
  std::map<const Node*, TensorType> types;
  std::vector<const Node*> kept = {Origin(&graph.result())};
  for (const Node* node : graph.nodes()) {
    if (Rearranges(*node)) continue;
    for (const Node* operand : node->operands()) {
      const Node* input = Origin(operand);
      if (!input->Is(Structure::kPlaceholder)) continue;
      const TensorType type{node->scalar(), input->shape(),
                            node->tensor().quantization};
      if (!node->Is("quantize") || node->Int("bits") != 0 ||
          !IsActivation(type) ||
          types.try_emplace(input, type).first->second != type) {
        kept.push_back(input);
      }
    }
  }
  for (const Node* input : kept) types.erase(input);
  return types;
}

absl::StatusOr<bool> DropFloatIo(Graph& graph, const Options&, PassContext&) {
  QMILL_ASSIGN_OR_RETURN(const Graph flat, InlineRegions(graph));
  const auto inputs = IntegerInputs(flat);
  bool changed = !inputs.empty();
  GraphBuilder builder(flat.registry());
  for (const Node* node : flat.nodes()) builder.ReserveName(node->name());
  // By node index: its copy, and what stands for it as an output.
  std::vector<const Node*> copies;
  std::vector<const Node*> outputs;
  for (const Node* node : flat.nodes()) {
    NodeSpec spec = node->spec();
    const bool is_result =
        node == &flat.result() && node->Is(Structure::kTuple);
    for (const Node*& operand : spec.operands) {
      const Node* copy = copies[operand->index()];
      operand = is_result ? outputs[operand->index()] : copy;
      changed = changed || operand != copy;
    }
    if (inputs.contains(node)) spec.type = inputs.at(node);
    const Node* copy = spec.operands.empty() ? nullptr : spec.operands[0];
    if (!node->Is("quantize") || !inputs.contains(Origin(&node->operand(0)))) {
      QMILL_ASSIGN_OR_RETURN(copy, builder.Add(std::move(spec)));
    }
    const Node* output = copy;
    if (node->Is("dequantize") && IsActivation(node->operand(0).tensor())) {
      output = &copy->operand(0);
    } else if (Rearranges(*node) && Origin(node)->Is("dequantize")) {
      QMILL_ASSIGN_OR_RETURN(
          output, builder.Copy(*node, {outputs[node->operand(0).index()]}));
    }
    copies.push_back(copy);
    outputs.push_back(output);
  }
  const int64_t result = flat.result().index();
  if (!changed && outputs[result] == copies[result]) return false;
  QMILL_ASSIGN_OR_RETURN(graph,
                         builder.Finish(outputs[result], flat.output_names()));
  graph.RemoveDeadNodes();
  return true;
}

}  // namespace

PassDef DropFloatIoPass() {
  return {"drop-float-io",
          "Removes the conversions at the edges of a model that is quantized",
          DropFloatIo};
}

}  // namespace qmill
