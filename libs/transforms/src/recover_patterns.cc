#include <algorithm>
#include <string>

#include "passes.h"
#include "qmill/ir/facets.h"
#include "qmill/ir/legalize.h"

namespace qmill {
namespace {

absl::StatusOr<bool> RecoverPatterns(Graph& graph, const Options& options,
                                     PassContext& context) {
  // An operator that is quantized as its pieces would lose their ranges.
  const bool has_ranges =
      std::ranges::count(graph.nodes(), NodeStatus::kCalibrated,
                         &Node::status) > 0;
  const bool placed = IsPartitioned(graph);
  return RecognizeOperators(
      graph,
      [&](const OpDef& op) {
        return context.recognizes(op) &&
               (!placed || op.Find<CountMacs>() == nullptr) &&
               (!has_ranges || op.Find<QuantRule>() != nullptr);
      },
      [&](const std::string& near_miss) {
        if (options.Bool("explain")) context.print(near_miss + "\n");
      });
}

}  // namespace

bool IsPartitioned(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node* node) {
    return node->Is(Structure::kRegion);
  });
}

OptionSpec ExplainOption() {
  return {"explain", OptionKind::kBool, "false",
          "Print what is nearly an operator in pieces, and why it is not"};
}

PassDef RecoverPatternsPass() {
  return {"recover-patterns",
          "Finds norms, activations, attention and more in their pieces",
          RecoverPatterns,
          {ExplainOption()}};
}

}  // namespace qmill
