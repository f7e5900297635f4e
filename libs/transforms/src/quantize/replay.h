#ifndef QMILL_TRANSFORMS_QUANTIZE_REPLAY_H_
#define QMILL_TRANSFORMS_QUANTIZE_REPLAY_H_

#include <map>
#include <memory>
#include <vector>

#include "qmill/ir/pass.h"
#include "quantize/fit.h"

namespace qmill {

// Runs a flat graph a stretch at a time on a set of batches, and holds the
// tensors between stretches. The graph may still be growing.
class Replay {
 public:
  Replay(const Registry& registry, int64_t batches, PassContext& context)
      : registry_(registry), context_(context), batches_(batches) {}

  // Gives an input its tensor for each batch.
  void Feed(const Node& input, std::vector<Tensor> batches);
  // Gives them all theirs, from the context's data.
  absl::Status FeedInputs(const Graph& graph);
  // Computes these nodes from what is held, and then holds only them.
  absl::Status AdvanceTo(absl::Span<const Node* const> wanted);
  const std::vector<Tensor>& Of(const Node& node) const {
    return held_.at(&node);
  }

 private:
  const Registry& registry_;
  PassContext& context_;
  int64_t batches_;
  std::map<const Node*, std::vector<Tensor>> held_;
};

// Runs a float graph beside the quantized one that is being built from it.
class TwinReplay {
 public:
  // Takes as many batches as fit in memory, up to `most_batches`.
  static absl::StatusOr<std::unique_ptr<TwinReplay>> Start(
      const Graph& exact, int64_t most_batches, PassContext& context);

  // Call it for each float node in order, once its quantized form is built.
  void Pair(const Node& exact, const Node& quantized);
  // For the layer that is built next, which gets its first operand as `x`.
  // They are valid until the next call.
  absl::StatusOr<LayerInputs> InputsOf(const Node& layer, const Node& x);

 private:
  TwinReplay(const Graph& exact, int64_t batches, PassContext& context);

  PassContext& context_;
  Replay exact_;
  Replay quantized_;
  // By float node index, the uses that are still to be built.
  std::vector<int> uses_;
  // The float inputs that have no pair yet.
  std::vector<const Node*> inputs_;
  // The pairs with such uses.
  std::vector<std::pair<const Node*, const Node*>> open_;
};

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_QUANTIZE_REPLAY_H_
