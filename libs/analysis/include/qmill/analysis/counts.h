#ifndef QMILL_ANALYSIS_COUNTS_H_
#define QMILL_ANALYSIS_COUNTS_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "qmill/ir/graph.h"

namespace qmill {

// Calls of each operator, through nested graphs.
QMILL_API std::map<std::string, int64_t> CountOps(const Graph& graph);

struct RegionCounts {
  const Node* region;
  int64_t nodes = 0;
  int64_t macs = 0;
  int64_t input_bytes = 0;
  int64_t output_bytes = 0;
  // How many of its inputs and outputs are int32 or int48 sums.
  int64_t wide_tensors = 0;
};

// What can be counted of a graph. It points into the graph.
struct GraphCounts {
  int64_t macs = 0;
  // Constants and tables at their types' bit widths; shared data counts once.
  int64_t weight_bytes = 0;
  // Nodes that compute. Those outside any region count for "cpu".
  std::map<std::string, int64_t> nodes_by_backend;
  std::vector<RegionCounts> regions;
  // Nodes with the annotations kWhyFloat and kWhyFallback.
  std::vector<const Node*> left_in_float;
  std::vector<const Node*> fallbacks;
};

QMILL_API GraphCounts CountGraph(const Graph& graph);

// Whether any node takes or gives a scaled integer or bfloat16.
QMILL_API bool IsQuantized(const Graph& graph);

}  // namespace qmill

#endif  // QMILL_ANALYSIS_COUNTS_H_
