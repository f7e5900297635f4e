#include "ops/common.h"
#include "ops/structure/calls.h"

namespace qmill {
namespace {

absl::Status CheckCondition(const Node& condition) {
  QMILL_REQUIRE(!condition.type().is_tuple() &&
                    condition.scalar() == ScalarType::kBool &&
                    condition.tensor().elements() == 1,
                "the condition must be one bool");
  return absl::OkStatus();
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

absl::Status RunIf(const Node& node, Inputs inputs, Outputs outputs,
                   const GraphRunner& run) {
  QMILL_ASSIGN_OR_RETURN(
      const Inputs results,
      run(*inputs[0].data<uint8_t>() != 0 ? 0 : 1, inputs.subspan(1)));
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

absl::Status RunWhile(const Node& node, Inputs inputs, Outputs outputs,
                      const GraphRunner& run) {
  TripCounter trips;
  for (Inputs next = inputs;;) {
    QMILL_RETURN_IF_ERROR(CopyAll(node, next, outputs));
    QMILL_ASSIGN_OR_RETURN(const Inputs condition, run(0, outputs));
    if (*condition[0].data<uint8_t>() == 0) return absl::OkStatus();
    QMILL_RETURN_IF_ERROR(trips.Count());
    QMILL_ASSIGN_OR_RETURN(next, run(1, outputs));
  }
}

}  // namespace

void AddControlFlowOps(Registrar& registrar) {
  AsStructure(Structure::kIf, registrar.AddOp("if"))
      .Summary(
          "Runs the first nested graph if the condition holds, else the second")
      .Input("condition")
      .VariadicInput("operands")
      .NestedGraphs(2)
      .Traits(kPure)
      .Infer(InferIf)
      .Attach(RunsGraphs{RunIf})
      .Attach(Plainly(RunIf));
  AsStructure(Structure::kWhile, registrar.AddOp("while"))
      .Summary(
          "Runs the second nested graph for as long as the first gives true")
      .VariadicInput("state")
      .NestedGraphs(2)
      .Traits(kPure)
      .Infer(InferWhile)
      .Attach(RunsGraphs{RunWhile})
      .Attach(Plainly(RunWhile));
}

}  // namespace qmill
