#ifndef QMILL_IR_STATES_H_
#define QMILL_IR_STATES_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "qmill/ir/graph.h"

// A state is an output that is fed back to an input in the next run. The graph
// stays a pure function; whoever runs it does the feeding.
namespace qmill {

// Positions among the graph's inputs and outputs.
struct State {
  int64_t input;
  int64_t output;
};

// In the order of their inputs.
QMILL_API std::vector<State> StatesOf(const Graph& graph);
// The positions of the inputs and of the outputs that are no state.
QMILL_API Ints PlainInputsOf(const Graph& graph);
QMILL_API Ints PlainOutputsOf(const Graph& graph);

// What a state holds before its first run: the real value 0.
QMILL_API Tensor InitialState(const TensorType& type);

// The name of an output by that of an input. `*` stands for the same text in
// both.
using StatePatterns = std::map<std::string, std::string>;

// The pairs among those names. A pattern that gives none is an error.
QMILL_API absl::StatusOr<std::map<std::string, std::string>> PairStates(
    const StatePatterns& patterns, const std::vector<std::string>& inputs,
    const std::vector<std::string>& outputs);
// Makes states of the graph's pairs, and gives each output its input's type.
QMILL_API absl::Status TieStates(const StatePatterns& patterns, Graph& graph);

// A decoder is a model with caches, which fill along a sequence. This is how
// many positions they hold; 0 for any other model.
QMILL_API int64_t CapacityOf(const Graph& graph);
// The error of a cache that is too full for so many more.
QMILL_API absl::Status CheckRoom(int64_t filled, int64_t more,
                                 int64_t capacity);

}  // namespace qmill

#endif  // QMILL_IR_STATES_H_
