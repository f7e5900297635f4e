#ifndef QMILL_TRANSFORMS_QUANTIZE_PLAN_H_
#define QMILL_TRANSFORMS_QUANTIZE_PLAN_H_

#include <string>
#include <utility>
#include <vector>

#include "qmill/ir/facets.h"
#include "quantize/scheme.h"

namespace qmill {

// That of all in a loop, whose errors add up over its steps.
inline constexpr ScalarType kLoopType = ScalarType::kInt16;

// What the options ask of a node.
struct Request {
  Scheme scheme;
  // Whether an override names its type.
  bool is_overridden = false;
};

struct NodePlan {
  Scheme scheme;
  Request request;
  // Set for every node that is to be an integer operator.
  const QuantRule* rule = nullptr;
  // Set if the node is built in that form instead.
  const RowScaled* row_scaled = nullptr;
  // Whether a float layer reads its weights from integers.
  bool stores_integers = false;
  // Whether it is float, and gives int16 if it must give an integer output.
  bool ends_finely = false;
  // Set for a float operator that stays in float32.
  std::string why_float;
  std::vector<const Node*> users;
};

// Decides the precision of each node of a flat float graph, by node index.
struct Plan {
  std::vector<NodePlan> nodes;
  // The pass's own scheme, which integer inputs and outputs fall back on.
  Scheme base;
  bool integer_io = false;
  // Integer outputs that put values of very unlike ranges under one scale.
  std::vector<const Node*> lossy_joins;

  // The overrides in `options` come after `overrides`, and win.
  static absl::StatusOr<Plan> Make(const Graph& graph, const Options& options,
                                   absl::Span<const Options> overrides = {});
  // With a request for each node, in place of overrides.
  static Plan Make(const Graph& graph, const Scheme& base, bool integer_io,
                   const std::vector<Request>& requests);
  static std::vector<OptionSpec> OverrideSpecs();
  static absl::StatusOr<Options> MakeOverride(
      const std::vector<std::pair<std::string, std::string>>& fields);

  const NodePlan& operator[](const Node& node) const {
    return nodes[node.index()];
  }
};

// Whether the node takes the precision of its neighbours, unless it is matched.
bool FollowsItsOperand(const Node& node);

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_QUANTIZE_PLAN_H_
