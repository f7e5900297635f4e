#include <algorithm>

#include "ops/common.h"
#include "qmill/ir/executor.h"
#include "qmill/ir/requantization.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferPlaceholder(const Node& node) {
  QMILL_REQUIRE(node.spec().type.has_value(), "a placeholder needs a type");
  return *node.spec().type;
}

absl::StatusOr<Type> InferConstant(const Node& node) {
  const TensorType& type = node.TensorAttr("value").type();
  const Quantization& stated = node.spec().quantization;
  QMILL_REQUIRE(stated.empty() || stated == type.quantization,
                "a constant has the scales of its value");
  return type;
}

NodeOr RequantizeConstant(const Node& node, const Requantization& stage,
                          GraphBuilder& builder) {
  Ints values = node.constant()->ToInts();
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    values[i] = stage.Apply(values[i], i % node.tensor().channels());
  }
  return builder.Constant(
      Tensor::FromInts({stage.to, node.shape(), stage.quantization}, values));
}

absl::StatusOr<Type> InferTuple(const Node& node) {
  std::vector<TensorType> elements;
  for (const Node* operand : node.operands()) {
    elements.push_back(operand->tensor());
  }
  return Type::Tuple(std::move(elements));
}

absl::Status CopyAll(const Node&, Inputs inputs, Outputs outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i].Assign(inputs[i]);
  return absl::OkStatus();
}

// Inlining removes such a node, and would lose them.
absl::Status CheckNoOwnScales(const Node& node) {
  QMILL_REQUIRE(node.spec().quantization.empty(),
                "it cannot change scales; use a reshape or a requantize");
  return absl::OkStatus();
}

absl::StatusOr<Type> InferGetItem(const Node& node) {
  QMILL_RETURN_IF_ERROR(CheckNoOwnScales(node));
  const Type& tuple = node.operand(0).type();
  const int64_t index = node.Int("index");
  QMILL_REQUIRE(
      tuple.is_tuple() && index >= 0 && index < std::ssize(tuple.elements()),
      ToString(tuple), " has no element ", index);
  return tuple.elements()[index];
}

absl::Status EvaluateGetItem(const Node& node, Inputs inputs, Outputs outputs) {
  return CopyAll(node, inputs.subspan(node.Int("index")), outputs);
}

// The nested graph must take the node's operands from `first` on.
absl::Status CheckCall(const Node& node, const Graph& graph, size_t first = 0) {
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

absl::Status CheckCondition(const Node& condition) {
  QMILL_REQUIRE(!condition.type().is_tuple() &&
                    condition.scalar() == ScalarType::kBool &&
                    condition.tensor().elements() == 1,
                "the condition must be one bool");
  return absl::OkStatus();
}

absl::StatusOr<Type> InferRegion(const Node& node) {
  QMILL_RETURN_IF_ERROR(CheckNoOwnScales(node));
  QMILL_RETURN_IF_ERROR(CheckCall(node, node.graph()));
  return node.graph().result().type();
}

absl::StatusOr<Type> InferIf(const Node& node) {
  QMILL_RETURN_IF_ERROR(CheckCondition(node.operand(0)));
  QMILL_RETURN_IF_ERROR(CheckCall(node, node.graph(0), 1));
  QMILL_RETURN_IF_ERROR(CheckCall(node, node.graph(1), 1));
  const Type& type = node.graph(0).result().type();
  QMILL_REQUIRE(type == node.graph(1).result().type(),
                "the branches give different types");
  return type;
}

absl::Status EvaluateIf(const Node& node, Inputs inputs, Outputs outputs) {
  const Graph& branch = node.graph(*inputs[0].data<uint8_t>() != 0 ? 0 : 1);
  QMILL_ASSIGN_OR_RETURN(const std::vector<Tensor> results,
                         EvaluateGraph(branch, inputs.subspan(1)));
  return CopyAll(node, results, outputs);
}

absl::StatusOr<Type> InferWhile(const Node& node) {
  QMILL_RETURN_IF_ERROR(CheckCall(node, node.graph(0)));
  QMILL_RETURN_IF_ERROR(CheckCall(node, node.graph(1)));
  QMILL_RETURN_IF_ERROR(CheckCondition(node.graph(0).result()));
  QMILL_ASSIGN_OR_RETURN(Type state, InferTuple(node));
  QMILL_REQUIRE(state.elements() == node.graph(1).output_types(),
                "the body must give the types that it takes");
  return state;
}

// Counts the trips of a loop with those of the loops inside it, as they
// multiply.
class TripCounter {
 public:
  TripCounter() {
    if (depth_++ == 0) trips_ = 0;
  }
  ~TripCounter() { --depth_; }

  absl::Status Count() {
    QMILL_REQUIRE(++trips_ <= kMaxLoopTrips, "the loop is over the limit of ",
                  kMaxLoopTrips, " trips");
    return absl::OkStatus();
  }

 private:
  static inline thread_local int depth_ = 0;
  static inline thread_local int64_t trips_ = 0;
};

absl::Status EvaluateWhile(const Node& node, Inputs inputs, Outputs outputs) {
  TripCounter trips;
  std::vector<Tensor> state(inputs.begin(), inputs.end());
  while (true) {
    QMILL_ASSIGN_OR_RETURN(const std::vector<Tensor> condition,
                           EvaluateGraph(node.graph(0), state));
    if (*condition[0].data<uint8_t>() == 0)
      return CopyAll(node, state, outputs);
    QMILL_RETURN_IF_ERROR(trips.Count());
    QMILL_ASSIGN_OR_RETURN(state, EvaluateGraph(node.graph(1), state));
  }
}

}  // namespace

void AddStructureOps(Registrar& registrar) {
  registrar.AddOp("placeholder")
      .Summary("An input of the graph")
      .Traits(kStructural)
      .Infer(InferPlaceholder);
  registrar.AddOp("constant")
      .Summary("A fixed tensor")
      .RequiredAttr("value", Tensor())
      .Traits(kPure | kStructural)
      .Infer(InferConstant)
      .Attach(FoldRequantization{RequantizeConstant});
  registrar.AddOp("tuple")
      .Summary("Groups tensors")
      .VariadicInput("elements")
      .Traits(kPure | kStructural)
      .Infer(InferTuple)
      .Attach(Evaluate{CopyAll});
  registrar.AddOp("tuple_get_item")
      .Summary("One element of a tuple")
      .Input("tuple")
      .TakesTuples()
      .RequiredAttr("index", 0)
      .Traits(kPure | kStructural)
      .Infer(InferGetItem)
      .Attach(Evaluate{EvaluateGetItem});
  registrar.AddOp("region")
      .Summary("A nested graph that belongs to one backend")
      .VariadicInput("operands")
      .TakesTuples()
      .NestedGraphs(1)
      .Attr("target", "")
      .Attr("program", Tensor())
      .Traits(kPure | kStructural)
      .Infer(InferRegion);
  registrar.AddOp("if")
      .Summary(
          "Runs the first nested graph if the condition holds, else the second")
      .Input("condition")
      .VariadicInput("operands")
      .NestedGraphs(2)
      .Traits(kPure)
      .Infer(InferIf)
      .Attach(Evaluate{EvaluateIf});
  registrar.AddOp("while")
      .Summary(
          "Runs the second nested graph for as long as the first gives true")
      .VariadicInput("state")
      .NestedGraphs(2)
      .Traits(kPure)
      .Infer(InferWhile)
      .Attach(Evaluate{EvaluateWhile});
}

}  // namespace qmill
