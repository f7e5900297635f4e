#include "passes.h"

namespace qmill {
namespace {

absl::StatusOr<bool> Simplify(Graph& graph, const Options&,
                              PassContext& context) {
  // Each pass follows whole chains in one sweep, so two rounds are usual.
  constexpr int kMaxRounds = 8;
  bool any = false;
  for (int round = 0; round < kMaxRounds; ++round) {
    bool changed = false;
    for (const char* name :
         {"remove-dead-nodes", "fold-constants", "recover-patterns",
          "canonicalize", "fold-batch-norm", "cancel-transposes",
          "fuse-activations"}) {
      QMILL_ASSIGN_OR_RETURN(const bool step, RunPass(name, graph, context));
      changed |= step;
    }
    if (!changed) break;
    any = true;
  }
  return any;
}

}  // namespace

PassDef SimplifyPass() {
  return {"simplify", "Repeats the passes above until nothing changes",
          Simplify};
}

}  // namespace qmill
