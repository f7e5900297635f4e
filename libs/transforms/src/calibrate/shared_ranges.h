#ifndef QMILL_TRANSFORMS_CALIBRATE_SHARED_RANGES_H_
#define QMILL_TRANSFORMS_CALIBRATE_SHARED_RANGES_H_

#include <map>
#include <string>
#include <utility>

#include "qmill/ir/pass.h"

namespace qmill {

// What calibration noted on one entry point, for the others.
class SharedRanges {
 public:
  SharedRanges() = default;
  explicit SharedRanges(const Graph& first);

  // A node without a counterpart keeps its own.
  void ApplyTo(Graph& graph) const;

 private:
  // By key: the node's channels, and its notes.
  std::map<std::string, std::pair<int64_t, Attributes>> nodes_;
};

// For the first entry point it remembers the ranges, and gives them to the
// others.
void ShareRanges(Graph& graph, const PassContext& context);

// Gives both ends of each state one range, with what only moves data between
// them.
void JoinStateRanges(Graph& flat);

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_CALIBRATE_SHARED_RANGES_H_
