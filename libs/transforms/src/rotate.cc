#include <algorithm>
#include <map>

#include "passes.h"

namespace qmill {
namespace {

constexpr int64_t kLargestBlock = 64;
// Smaller blocks spread too little to be worth a node.
constexpr int64_t kSmallestBlock = 16;

NodeOr RotatedWeights(const Tensor& weights, int64_t block,
                      GraphBuilder& builder) {
  // The step between is freed with this, and not only when the sweep ends.
  GraphBuilder scratch(builder.registry());
  const NodeOr share = scratch.Constant(Tensor::FromFloats({}, {1.0F / block}));
  const NodeOr sums = Folded(
      scratch.Op("rotate", {scratch.Constant(weights)}, {{"block", block}}),
      scratch);
  QMILL_ASSIGN_OR_RETURN(const Node* made,
                         Folded(scratch.Op("mul", {sums, share}), scratch));
  return made->constant() != nullptr ? builder.Constant(*made->constant())
                                     : nullptr;
}

// x W' = (x H) (W H)' / block, for a Hadamard matrix H.
absl::StatusOr<bool> Rotate(Graph& graph, const Options&, PassContext&) {
  // Layers that read one tensor share its rotation. Only the graph's own are
  // rotated: those in loops and branches stay float.
  std::map<const Node*, const Node*> rotations;
  const Rewriter* outermost = nullptr;
  return Rewriter::Apply(
      graph, [&](const Node& node, Rewriter& rewriter) -> NodeOr {
        if (outermost == nullptr) outermost = &rewriter;
        if (&rewriter != outermost || !node.Is("dense") ||
            node.scalar() != ScalarType::kFloat32 ||
            node.operand(1).constant() == nullptr)
          return nullptr;
        const Node* x = &node.operand(0);
        const int64_t channels = x->tensor().channels();
        const int64_t block = std::min(channels & -channels, kLargestBlock);
        if (block < kSmallestBlock || x->Is("rotate")) return nullptr;

        const Node*& rotated = rotations[x];
        if (rotated == nullptr) {
          QMILL_ASSIGN_OR_RETURN(
              rotated, rewriter.Op("rotate", {x}, {{"block", block}}));
        }
        NodeSpec spec = Rewriter::Like(node);
        spec.operands[0] = rotated;
        QMILL_ASSIGN_OR_RETURN(
            spec.operands[1],
            RotatedWeights(*node.operand(1).constant(), block, rewriter));
        if (spec.operands[1] == nullptr) return nullptr;
        return rewriter.Add(std::move(spec));
      });
}

}  // namespace

PassDef RotatePass() {
  return {"rotate",
          "Spreads the huge channels of each dense layer's input and weights "
          "over the others",
          Rotate};
}

}  // namespace qmill
