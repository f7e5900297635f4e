#ifndef QMILL_IR_OPS_STRUCTURE_CALLS_H_
#define QMILL_IR_OPS_STRUCTURE_CALLS_H_

#include "ops/common.h"
#include "qmill/ir/executor.h"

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

// The Evaluate facet that goes with a RunsGraphs one.
inline Evaluate Plainly(decltype(RunsGraphs::run) run) {
  return {[run = std::move(run)](const Node& node, Inputs in, Outputs out) {
    std::vector<std::vector<Tensor>> results(node.spec().graphs.size());
    return run(node, in, out,
               [&](int64_t i, Inputs inputs) -> absl::StatusOr<Inputs> {
                 QMILL_ASSIGN_OR_RETURN(results[i],
                                        EvaluateGraph(node.graph(i), inputs));
                 // One that is an input would change as the loop's state is
                 // overwritten.
                 for (Tensor& result : results[i]) result = result.Clone();
                 return Inputs(results[i]);
               });
  }};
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
