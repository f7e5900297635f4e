#ifndef QMILL_ANALYSIS_NEEDS_H_
#define QMILL_ANALYSIS_NEEDS_H_

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "qmill/ir/requantization.h"

namespace qmill {

// A form in which a tensor is wanted.
struct Need {
  // None means "as is".
  std::optional<Requantization> requantization;
  // The earliest `requantize` that asks for it. Not part of the comparison.
  const Node* origin = nullptr;

  bool operator==(const Need& other) const {
    return requantization == other.requantization;
  }
};

// Without duplicates, in the order that a backward walk first sees them.
using NeedList = std::vector<Need>;

// Which requantizations of each tensor the rest of the graph wants. Needs pass
// backward through requantize, tuple, tuple_get_item and region; every other
// operator, and the graph's result, needs its operands as they are.
class QMILL_API Needs {
 public:
  // The graph must outlive the result.
  static Needs Analyze(const Graph& graph);

  // A list for each element of the node's result.
  const std::vector<NeedList>& Of(const Node& node) const {
    return by_node_[node.index()];
  }
  // A node that nothing needs has no needs of its operands.
  bool IsNeeded(const Node& node) const;
  // The needs inside a `region` node of the graph.
  const Needs& Inside(const Node& region) const {
    return *by_region_.at(region.index());
  }

  // A line for each tensor, with regions indented.
  std::string ToString(const Graph& graph) const;

 private:
  Needs(const Graph& graph, std::vector<NeedList> result_needs);
  void PassToOperands(const Node& node);
  void Add(const Node& node, size_t element, const NeedList& needs);
  void Print(const Graph& graph, const std::string& indent,
             std::string* out) const;

  std::vector<std::vector<NeedList>> by_node_;
  std::map<int64_t, std::shared_ptr<const Needs>> by_region_;
};

}  // namespace qmill

#endif  // QMILL_ANALYSIS_NEEDS_H_
