#include "qmill/ir/executor.h"

#include <algorithm>
#include <utility>

#include "qmill/ir/facets.h"
#include "stand_in.h"

namespace qmill {
namespace {

using Tensors = std::vector<Tensor>;

Tensor AsFloat32(const Tensor& tensor) {
  if (!IsHalfFloat(tensor.scalar())) return tensor;
  return Tensor::FromFloats({.shape = tensor.shape()}, tensor.ToFloats());
}

absl::Status EvaluateWidened(const Evaluate& evaluate, const Node& node,
                             Inputs inputs, Outputs outputs) {
  Tensors wide_inputs;
  Tensors wide_outputs;
  for (const Tensor& input : inputs) wide_inputs.push_back(AsFloat32(input));
  for (const Tensor& out : outputs) wide_outputs.push_back(AsFloat32(out));
  QMILL_RETURN_IF_ERROR(
      evaluate.run(node, wide_inputs, absl::MakeSpan(wide_outputs)));
  for (size_t i = 0; i < outputs.size(); ++i)
    outputs[i].Assign(wide_outputs[i]);
  return absl::OkStatus();
}

absl::StatusOr<Tensors> Compute(const Node& node, const Tensors& operands,
                                const Observer& observer) {
  if (node.Is("region")) return EvaluateGraph(node.graph(), operands, observer);
  if (const Tensor* value = node.constant()) return Tensors{*value};
  Tensors results;
  for (const TensorType& type : node.type().elements()) {
    results.emplace_back(type);
  }
  QMILL_RETURN_IF_ERROR(EvaluateNode(node, operands, absl::MakeSpan(results)));
  return results;
}

// Follows EvaluateGraph's use of memory, without taking any.
absl::Status CheckWorkingMemory(const Graph& graph, std::vector<int> uses) {
  const auto bytes_of = [](const Node& node) {
    int64_t bytes = 0;
    for (const TensorType& type : node.type().elements()) bytes += type.bytes();
    return node.operands().empty() ? 0 : bytes;
  };
  int64_t live = 0;
  for (const Node* node : graph.nodes()) {
    live += bytes_of(*node);
    QMILL_REQUIRE(live <= kMaxWorkingBytes, node->Describe(),
                  ": the live tensors are over the limit of ",
                  kMaxWorkingBytes >> 30, " GiB");
    for (const Node* operand : node->operands()) {
      if (--uses[operand->index()] == 0) live -= bytes_of(*operand);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensors> EvaluateAll(const Graph& graph, Inputs inputs,
                                    const Observer& observer) {
  QMILL_RETURN_IF_ERROR(CheckInputs(graph, inputs));
  std::vector<Tensors> values(graph.nodes().size());
  std::vector<int> uses = CountUses(graph);
  QMILL_RETURN_IF_ERROR(CheckWorkingMemory(graph, uses));
  const Tensor* next_input = inputs.data();
  for (const Node* node : graph.nodes()) {
    Tensors& value = values[node->index()];
    if (node->Is("placeholder")) {
      for (const TensorType& type : node->type().elements()) {
        value.push_back((next_input++)->View(type));
      }
    } else {
      Tensors operands;
      for (const Node* operand : node->operands()) {
        Tensors& held = values[operand->index()];
        operands.insert(operands.end(), held.begin(), held.end());
        if (--uses[operand->index()] == 0) held.clear();
      }
      QMILL_ASSIGN_OR_RETURN(value, Compute(*node, operands, observer));
    }
    if (observer && !node->type().is_tuple() && !node->Is("constant")) {
      observer(*node, value.front());
    }
  }
  return std::move(values[graph.result().index()]);
}

class ReferenceExecutor : public Executor {
 public:
  explicit ReferenceExecutor(const Graph& graph) : graph_(graph.Clone()) {}

  absl::Status Run(Inputs inputs, const Observer& observer) override {
    QMILL_ASSIGN_OR_RETURN(outputs_, EvaluateGraph(graph_, inputs, observer));
    return absl::OkStatus();
  }
  absl::Span<const Tensor> outputs() const override { return outputs_; }

 private:
  Graph graph_;
  Tensors outputs_;
};

}  // namespace

bool WidensHalfFloats(const Node& node) {
  const OpDef& op = node.op();
  if (op.Has(kMovesData) || op.Has(kConverts) || op.Has(kStructural) ||
      op.nested_graphs() > 0) {
    return false;
  }
  return std::ranges::any_of(node.operands(), [](const Node* operand) {
    return IsHalfFloat(operand->scalar());
  });
}

bool CanEvaluate(const OpDef& op) {
  return op.Find<Evaluate>() != nullptr || op.Find<Decompose>() != nullptr;
}

absl::Status EvaluateNode(const Node& node, Inputs inputs, Outputs outputs) {
  QMILL_REQUIRE(CanEvaluate(node.op()), node.Describe(),
                ": the operator has no Evaluate facet, and no Decompose");
  const Evaluate by_pieces{EvaluatePieces};
  const auto* evaluate = node.op().Find<Evaluate>();
  if (evaluate == nullptr) evaluate = &by_pieces;
  const absl::Status status = Guarded([&] {
    return WidensHalfFloats(node)
               ? EvaluateWidened(*evaluate, node, inputs, outputs)
               : evaluate->run(node, inputs, outputs);
  });
  return status.ok() ? status : InContext(status, node.Describe());
}

absl::Status CheckInputs(const Graph& graph, Inputs inputs) {
  size_t expected = 0;
  for (const Node* input : graph.inputs()) {
    for (const TensorType& type : input->type().elements()) {
      if (expected++ >= inputs.size()) continue;
      const Tensor& given = inputs[expected - 1];
      QMILL_REQUIRE(
          given.scalar() == type.scalar && given.shape() == type.shape,
          "input '", input->name(), "' is ", ToString(type), ", but was given ",
          ToString(given.type()));
    }
  }
  QMILL_REQUIRE(expected == inputs.size(), "the model has ", expected,
                " inputs, but was given ", inputs.size());
  return absl::OkStatus();
}

absl::StatusOr<Tensors> EvaluateGraph(const Graph& graph, Inputs inputs,
                                      const Observer& observer) {
  return Guarded([&] { return EvaluateAll(graph, inputs, observer); });
}

std::unique_ptr<Executor> MakeReferenceExecutor(const Graph& graph) {
  return std::make_unique<ReferenceExecutor>(graph);
}

}  // namespace qmill
