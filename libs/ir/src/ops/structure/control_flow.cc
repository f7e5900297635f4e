#include "ops/common.h"
#include "ops/structure/calls.h"
#include "qmill/ir/executor.h"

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

void AddControlFlowOps(Registrar& registrar) {
  AsStructure(Structure::kIf, registrar.AddOp("if"))
      .Summary(
          "Runs the first nested graph if the condition holds, else the second")
      .Input("condition")
      .VariadicInput("operands")
      .NestedGraphs(2)
      .Traits(kPure)
      .Infer(InferIf)
      .Attach(Evaluate{EvaluateIf});
  AsStructure(Structure::kWhile, registrar.AddOp("while"))
      .Summary(
          "Runs the second nested graph for as long as the first gives true")
      .VariadicInput("state")
      .NestedGraphs(2)
      .Traits(kPure)
      .Infer(InferWhile)
      .Attach(Evaluate{EvaluateWhile});
}

}  // namespace qmill
