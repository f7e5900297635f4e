#ifndef QMILL_IR_OPS_STRUCTURE_CALLS_H_
#define QMILL_IR_OPS_STRUCTURE_CALLS_H_

#include "ops/common.h"

// What tuples, regions and control flow share.
namespace qmill {

inline absl::StatusOr<Type> InferTuple(const Node& node) {
  std::vector<TensorType> elements;
  for (const Node* operand : node.operands()) {
    elements.push_back(operand->tensor());
  }
  return Type::Tuple(std::move(elements));
}

inline absl::Status CopyAll(const Node&, Inputs inputs, Outputs outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i].Assign(inputs[i]);
  return absl::OkStatus();
}

// The nested graph must take the node's operands from `first` on.
inline absl::Status CheckCall(const Node& node, const Graph& graph,
                              size_t first = 0) {
  QMILL_REQUIRE(graph.inputs().size() + first == node.operands().size(),
                "a nested graph takes ", graph.inputs().size(),
                " operands, but gets ", node.operands().size() - first);
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    const Node& input = *graph.inputs()[i];
    const Type& given = node.operand(first + i).type();
    QMILL_REQUIRE(input.type() == given, "placeholder '", input.name(), "' is ",
                  ToString(input.type()), ", but gets ", ToString(given));
  }
  return absl::OkStatus();
}

}  // namespace qmill

#endif  // QMILL_IR_OPS_STRUCTURE_CALLS_H_
