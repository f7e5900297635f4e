#ifndef QMILL_TRANSFORMS_EQUALIZE_CHANNEL_CLASSES_H_
#define QMILL_TRANSFORMS_EQUALIZE_CHANNEL_CLASSES_H_

#include <vector>

#include "qmill/ir/graph.h"

namespace qmill {

// Sorts the channels of a flat float graph into classes. If the layers that
// make the channels of a class multiply them by one positive gain, and the
// layers that read them divide by it, the graph computes what it did.
struct ChannelClasses {
  // The class of all that must stay as it is.
  static constexpr int kFixed = 0;

  struct Layout {
    // For each index of the last axis; empty if all are fixed.
    std::vector<int> classes;
    // The channels lie along other axes, so `classes` only lists those present.
    bool scattered = false;
  };

  // By node index.
  std::vector<Layout> layouts;
  // Every class is below this.
  int count = 1;

  static absl::StatusOr<ChannelClasses> Find(const Graph& graph);
};

// A float layer with FilterTaps, and constant weights and bias.
bool HasScalableWeights(const Node& node);

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_EQUALIZE_CHANNEL_CLASSES_H_
