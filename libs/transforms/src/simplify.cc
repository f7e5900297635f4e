#include "passes.h"

namespace qmill {
namespace {

absl::StatusOr<bool> Simplify(Graph& graph, const Options& options,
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
  if (options.Bool("explain")) {
    // Only now, so that each is said once, and none that a later round found.
    const OptionText explain{.items = {OptionText::Scalar("explain", "true")}};
    QMILL_RETURN_IF_ERROR(
        RunPass("recover-patterns", graph, context, explain).status());
  }
  return any;
}

}  // namespace

PassDef SimplifyPass() {
  return {"simplify",
          "Repeats the passes above until nothing changes",
          Simplify,
          {ExplainOption()}};
}

}  // namespace qmill
