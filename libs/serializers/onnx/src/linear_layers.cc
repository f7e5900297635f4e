#include "linear_layers.h"

#include <algorithm>
#include <utility>

#include "qmill/ir/rewriter.h"

namespace qmill::onnx_import {
namespace {

// MatMul, whose second operand has all its axes reversed.
constexpr char kLinear[] = "qmill::TurnedMatMul";

using Reader = std::function<absl::StatusOr<Tensor>()>;

Ints Reversal(int64_t rank) {
  Ints axes = Sequence(0, rank);
  std::ranges::reverse(axes);
  return axes;
}

Reader Turned(Reader read, const Registry& registry) {
  return
      [read = std::move(read), &registry,
       turned = std::optional<Tensor>()]() mutable -> absl::StatusOr<Tensor> {
        if (turned) return *turned;
        QMILL_ASSIGN_OR_RETURN(const Tensor stored, read());
        GraphBuilder builder(registry);
        QMILL_ASSIGN_OR_RETURN(
            const Node* node,
            Folded(builder.Transpose(builder.Constant(stored),
                                     Reversal(stored.type().rank())),
                   builder));
        QMILL_REQUIRE(node->constant() != nullptr,
                      "it is too large to be transposed");
        read = nullptr;
        return turned.emplace(*node->constant());
      };
}

Attributes AttributesOf(const NodeRecord& node) {
  return node.read_attributes({}).value_or(Attributes());
}

bool MultipliesBy(const NodeRecord& node, const std::string& name) {
  return (node.op == "MatMul" || node.op == "Gemm") &&
         node.inputs.size() >= 2 && node.inputs[1] == name &&
         std::ranges::count(node.inputs, name) == 1;
}

void TakeTurned(NodeRecord& node) {
  if (node.op == "MatMul") {
    node.op = kLinear;
    return;
  }
  node.read_attributes = [read = node.read_attributes](const Attributes& call) {
    absl::StatusOr<Attributes> attributes = read(call);
    if (attributes.ok()) (*attributes)["transB"] = 1;
    return attributes;
  };
}

NodeOr Linear(SourceNode& node) {
  const Node* weights = node.input(1);
  if (node.rank(1) != 2 || !IsFloat(weights->scalar()) || node.rank() < 2) {
    QMILL_ASSIGN_OR_RETURN(weights,
                           node.Transpose(weights, Reversal(node.rank(1))));
    Converters math;
    AddMathConverters(math);
    SourceNode plain = node.Inner(node.opset(), {node.input(0), weights}, {});
    return math.at("MatMul").convert(plain);
  }
  return node.Op("dense",
                 {node.input(0), weights, node.Zeros({node.shape(1)[0]})});
}

}  // namespace

void TurnWeightsOnReading(SourceModel& model, const Registry& registry) {
  GraphRecord& graph = model.graph;
  std::map<std::string, std::vector<NodeRecord*>> users;
  for (NodeRecord& node : graph.nodes) {
    for (const std::string& name : node.inputs) users[name].push_back(&node);
    for (const std::string& name : node.captures) users[name].push_back(&node);
  }
  const auto only_multiplies = [&](const std::string& name) {
    return std::ranges::count(graph.outputs, name) == 0 &&
           std::ranges::all_of(users[name], [&](const NodeRecord* node) {
             const Attributes attributes = AttributesOf(*node);
             return MultipliesBy(*node, name) &&
                    (!attributes.contains("transB") ||
                     attributes.at("transB") == Attribute(0));
           });
  };
  for (auto& [name, read] : graph.initializers) {
    if (!only_multiplies(name)) continue;
    read = Turned(std::move(read), registry);
    for (NodeRecord* node : users[name]) TakeTurned(*node);
  }
  for (const NodeRecord& node : graph.nodes) {
    if (node.op != "Transpose" || node.inputs.size() != 1 ||
        node.outputs.size() != 1 ||
        !graph.initializers.contains(node.inputs[0]) ||
        !only_multiplies(node.outputs[0]))
      continue;
    const Attributes attributes = AttributesOf(node);
    if (attributes.contains("perm") &&
        attributes.at("perm") != Attribute(Ints{1, 0}))
      continue;
    for (NodeRecord* user : users[node.outputs[0]]) {
      TakeTurned(*user);
      user->inputs[1] = node.inputs[0];
    }
  }
}

void AddLinearConverter(Converters& converters) {
  converters[kLinear] = {2, Linear};
}

}  // namespace qmill::onnx_import
