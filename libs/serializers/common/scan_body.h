#ifndef QMILL_SERIALIZERS_COMMON_SCAN_BODY_H_
#define QMILL_SERIALIZERS_COMMON_SCAN_BODY_H_

#include <algorithm>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "qmill/ir/builder.h"

namespace qmill {

// Builds one step of a recurrent layer: its next states, from the last ones and
// a row of its sequence.
using RecurrentStep = std::function<absl::StatusOr<std::vector<NodeOr>>(
    GraphBuilder& body, const std::vector<NodeOr>& states, const Node* row)>;

// A `scan` of that step along axis 0. Gives the first state of every step, and
// then the last states.
inline absl::StatusOr<std::vector<const Node*>> BuildRecurrence(
    const NodeOr& sequence, const std::vector<NodeOr>& initial, bool reverse,
    const RecurrentStep& step, GraphBuilder& builder) {
  QMILL_RETURN_IF_ERROR(sequence.status());
  NodeSpec scan{.op = "scan", .attributes = {{"carried", std::ssize(initial)}}};
  if (reverse) scan.attributes["reverse"] = 1;
  GraphBuilder body(builder.registry());
  body.SetSources((*sequence)->sources());
  std::vector<NodeOr> states;
  std::vector<std::string> names;
  for (const NodeOr& state : initial) {
    QMILL_ASSIGN_OR_RETURN(scan.operands.emplace_back(), state);
    const std::string name = absl::StrCat("state", names.size());
    states.push_back(
        body.Add({.op = "placeholder",
                  .type = (*state)->type(),
                  .name = name,
                  .annotations = {{annotation::kState,
                                   names.emplace_back("next_" + name)}}}));
  }
  TensorType row_type = (*sequence)->tensor();
  row_type.shape.erase(row_type.shape.begin());
  QMILL_ASSIGN_OR_RETURN(const Node* row, body.Placeholder("row", row_type));
  QMILL_ASSIGN_OR_RETURN(states, step(body, states, row));
  std::vector<const Node*> results;
  for (const NodeOr& state : states) {
    QMILL_ASSIGN_OR_RETURN(results.emplace_back(), state);
  }
  results.push_back(results[0]);
  names.emplace_back("shown");
  QMILL_ASSIGN_OR_RETURN(Graph graph, body.Finish(body.Tuple(results), names));
  graph.RemoveDeadNodes();
  scan.operands.push_back(*sequence);
  scan.graphs = {std::make_shared<const Graph>(std::move(graph))};
  QMILL_ASSIGN_OR_RETURN(results,
                         builder.TupleItems(builder.Add(std::move(scan))));
  std::ranges::rotate(results, results.end() - 1);
  return results;
}

}  // namespace qmill

#endif  // QMILL_SERIALIZERS_COMMON_SCAN_BODY_H_
