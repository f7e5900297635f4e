#ifndef QMILL_PLUGINS_CMSIS_NN_ROUTINE_H_
#define QMILL_PLUGINS_CMSIS_NN_ROUTINE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "definitions.h"
#include "qmill/backends/fit.h"
#include "qmill/ir/states.h"

namespace qmill::cmsis_nn {

// Memory in bytes. Code and stack depend on the C compiler, and are not here.
struct Footprint {
  int64_t constants = 0;
  int64_t arena = 0;
  // The caller's buffers.
  int64_t inputs_and_outputs = 0;
  // The most that tensors and scratch need at once, and the node that does.
  int64_t peak = 0;
  const Node* peak_node = nullptr;
};

// A graph as calls of layers on a planned arena: a model, or the body of a
// loop.
class Routine {
 public:
  // `states` are kept in the struct `state`, and are no parameters.
  static absl::StatusOr<std::unique_ptr<Routine>> Make(
      Graph flat, std::vector<State> states, Definitions& definitions);

  const Graph& graph() const { return graph_; }
  // Without its constants.
  const Footprint& footprint() const { return footprint_; }
  int64_t alignment() const { return alignment_; }
  // For a graph like this one, with the Builds of CMSIS-NN to allow for.
  MemoryRules Rules(int library_builds) const;
  // Those for inputs and outputs, each with a comma after it.
  std::string Parameters() const;
  // Statements that use those, `memory` and `status`.
  std::string WriteCalls(Definitions& definitions);

 private:
  // A layer, or else a loop with its body.
  struct Step {
    const Node* node;
    std::unique_ptr<Layer> layer;
    std::unique_ptr<Routine> body;
  };

  Routine(Graph flat, std::vector<State> states);

  // Nothing for a node that takes no code.
  static absl::StatusOr<std::optional<Step>> StepOf(const Node& node,
                                                    Definitions& definitions);
  // For a loop, where the next of each carried value lies in its scratch, and
  // then the end of that.
  static Ints ScratchOf(const Step& loop);
  static int64_t ScratchBytes(const Step& step);

  void LayOut();
  absl::Status CheckStates() const;
  std::string CallLayer(const Step& step, Definitions& definitions);
  std::string CallLoop(const Step& step, Definitions& definitions);
  std::string PointerTo(const Address& address, ScalarType type,
                        Definitions& definitions);
  const NodeLayout& LayoutOf(const Node& node) const {
    return layout_.nodes[node.index()];
  }

  Graph graph_;
  std::vector<State> states_;
  ArenaLayout layout_;
  std::vector<Step> steps_;
  // Where each input and output is.
  std::vector<std::string> inputs_;
  std::vector<std::string> outputs_;
  std::set<std::string> used_;
  int64_t alignment_ = 4;
  Footprint footprint_;
};

}  // namespace qmill::cmsis_nn

#endif  // QMILL_PLUGINS_CMSIS_NN_ROUTINE_H_
