// Removes the transposes that cannot cancel, because a reshape lies between
// them. A chain of moves is run on the positions of its source's elements,
// which shows what it does as a whole, however it is spelled.

#include <algorithm>

#include "channel_selection.h"
#include "passes.h"
#include "qmill/ir/operators.h"

namespace qmill {
namespace {

constexpr int64_t kMaxElements = 1 << 24;
constexpr size_t kMaxChain = 16;
constexpr int64_t kPixelShuffle[] = {0, 1, 3, 2, 4, 5};

bool IsMove(const Node& node) {
  return OnlyMoves(node) && node.tensor().elements() > 0 &&
         node.operand(0).tensor().elements() <= kMaxElements &&
         node.tensor().elements() <= kMaxElements;
}

// Every format has a depth-to-space operator for the other kind.
bool IsPlainTranspose(const Node* node) {
  return node->Is("transpose") &&
         !std::ranges::equal(node->IntList("permutation"), kPixelShuffle);
}

// The moves that end in a node, from the last to the first.
struct Chain {
  const Node* source;
  std::vector<const Node*> moves;

  explicit Chain(const Node& last) : source(&last) {
    while (IsMove(*source) && moves.size() < kMaxChain) {
      moves.push_back(source);
      source = &source->operand(0);
    }
  }

  // A constant: for each element of the result, its position in the source.
  NodeOr Positions(Rewriter& rewriter) const {
    const std::optional<Tensor> traced = TraceMoves(moves);
    QMILL_REQUIRE(traced.has_value(), "an index is out of range");
    return rewriter.Constant(*traced);
  }
};

// If the positions pick alike from each row of the source: what they pick.
std::optional<Ints> PicksOfRows(const Node& positions, int64_t rows,
                                int64_t width) {
  const Ints all = positions.constant()->ToInts();
  const int64_t count = std::ssize(all) / rows;
  if (count * rows != std::ssize(all)) return std::nullopt;
  for (int64_t i = 0; i < std::ssize(all); ++i) {
    const int64_t pick = all[i % count];
    if (pick >= width || all[i] != i / count * width + pick) {
      return std::nullopt;
    }
  }
  return Ints(all.begin(), all.begin() + count);
}

bool PicksEachOnce(Ints picks, int64_t width) {
  std::ranges::sort(picks);
  return std::ssize(picks) == width &&
         std::ranges::adjacent_find(picks) == picks.end();
}

NodeOr Gather(const Node& x, const Ints& picks, Rewriter& rewriter) {
  const Tensor indices =
      Tensor::FromInts({ScalarType::kInt32, {std::ssize(picks)}}, picks);
  return rewriter.Op("gather", {&x, rewriter.Constant(indices)},
                     {{"axis", x.tensor().rank() - 1}});
}

// A slice where one will do, as more targets have that.
NodeOr PickChannels(const Node& x, const Ints& picks, Rewriter& rewriter) {
  const int64_t step = picks.size() > 1 ? picks[1] - picks[0] : 1;
  for (int64_t i = 0; i < std::ssize(picks); ++i) {
    if (step <= 0 || picks[i] != picks[0] + i * step) {
      return Gather(x, picks, rewriter);
    }
  }
  if (std::ssize(picks) == x.tensor().channels()) return &x;
  Shape shape = x.shape();
  Ints begin(shape.size());
  Ints steps(shape.size(), 1);
  shape.back() = std::ssize(picks);
  begin.back() = picks[0];
  steps.back() = step;
  return rewriter.Op("slice", {&x},
                     {{"begin", begin}, {"steps", steps}, {"shape", shape}});
}

// `positions` as a pick of the source's channels, which a depth-to-space may
// follow. Null if it is neither.
NodeOr AsChannelPick(const Node& source, const Node* positions,
                     Rewriter& rewriter) {
  const Shape& from = source.shape();
  const Shape& to = positions->shape();
  const int64_t block =
      from.size() == 4 && to.size() == 4 ? to[1] / from[1] : 1;
  const bool spreads = block > 1 && to[0] == from[0] &&
                       to[1] == from[1] * block && to[2] == from[2] * block;
  const Ints shuffle(std::begin(kPixelShuffle), std::end(kPixelShuffle));
  if (spreads) {
    const NodeOr blocks =
        Folded(rewriter.Reshape(positions,
                                {to[0], from[1], block, from[2], block, to[3]}),
               rewriter);
    QMILL_ASSIGN_OR_RETURN(
        positions, Folded(rewriter.Transpose(blocks, shuffle), rewriter));
  }
  const int64_t channels = source.tensor().channels();
  const std::optional<Ints> picks =
      PicksOfRows(*positions, source.tensor().elements() / channels, channels);
  if (!picks) return nullptr;
  QMILL_ASSIGN_OR_RETURN(const Node* result,
                         PickChannels(source, *picks, rewriter));
  if (spreads) {
    QMILL_ASSIGN_OR_RETURN(
        result, rewriter.Transpose(rewriter.Reshape(result, positions->shape()),
                                   shuffle));
  }
  return result->shape() == to ? result : rewriter.Reshape(result, to);
}

// Channel shuffles, splits and pixel shuffles that were written for NCHW.
NodeOr MoveChannels(const Node& node, Rewriter& rewriter) {
  const Chain chain(node);
  if (chain.moves.empty() || chain.source->shape().empty() ||
      std::none_of(chain.moves.begin() + 1, chain.moves.end(),
                   IsPlainTranspose)) {
    return nullptr;
  }
  QMILL_ASSIGN_OR_RETURN(const Node* positions, chain.Positions(rewriter));
  QMILL_ASSIGN_OR_RETURN(const Node* picked,
                         AsChannelPick(*chain.source, positions, rewriter));
  if (picked != nullptr || node.tensor().rank() != 4) return picked;
  QMILL_ASSIGN_OR_RETURN(
      positions, Folded(rewriter.Transpose(positions, {0, 2, 3, 1}), rewriter));
  QMILL_ASSIGN_OR_RETURN(picked,
                         AsChannelPick(*chain.source, positions, rewriter));
  return picked == nullptr ? picked : rewriter.Transpose(picked, {0, 3, 1, 2});
}

// A dense layer on a flattened NCHW tensor: its weights are reordered instead.
NodeOr IntoDense(const Node& node, Rewriter& rewriter) {
  const TensorType& x = node.operand(0).tensor();
  const Node& weights = node.operand(1);
  const Chain chain(node.operand(0));
  if (!IsFloat(x.scalar) || weights.constant() == nullptr ||
      chain.source->tensor().elements() != x.elements() ||
      std::ranges::none_of(chain.moves, IsPlainTranspose)) {
    return nullptr;
  }
  QMILL_ASSIGN_OR_RETURN(const Node* positions, chain.Positions(rewriter));
  const std::optional<Ints> picks =
      PicksOfRows(*positions, x.elements() / x.channels(), x.channels());
  if (!picks || !PicksEachOnce(*picks, x.channels())) return nullptr;
  Ints inverse(picks->size());
  for (size_t i = 0; i < inverse.size(); ++i) inverse[(*picks)[i]] = i;
  NodeSpec spec = Rewriter::Like(node);
  QMILL_ASSIGN_OR_RETURN(spec.operands[0],
                         rewriter.Reshape(chain.source, x.shape));
  QMILL_ASSIGN_OR_RETURN(spec.operands[1],
                         Folded(Gather(weights, inverse, rewriter), rewriter));
  return rewriter.Add(std::move(spec));
}

// The maximum over channels, written as a pool over a transposed tensor.
NodeOr PoolToReduction(const Node& node, Rewriter& rewriter) {
  const Window window = Window::Of(node);
  const Chain chain(node.operand(0));
  const TensorType& source = chain.source->tensor();
  if (!window.rows.IsGlobal() || !window.columns.IsGlobal() ||
      !node.spec().quantization.empty() ||
      source.elements() != node.operand(0).tensor().elements() ||
      std::ranges::none_of(chain.moves, IsPlainTranspose)) {
    return nullptr;
  }
  QMILL_ASSIGN_OR_RETURN(
      const Node* windows,
      Folded(rewriter.Transpose(chain.Positions(rewriter), {0, 3, 1, 2}),
             rewriter));
  const std::optional<Ints> picks =
      PicksOfRows(*windows, node.tensor().elements(), source.channels());
  if (!picks || !PicksEachOnce(*picks, source.channels())) return nullptr;
  return rewriter.Reshape(rewriter.Op("reduce_max", {chain.source},
                                      {{"axes", Ints{source.rank() - 1}}}),
                          node.shape());
}

// A transpose can pass an operator whose other operand is not spread out yet.
NodeOr DropBroadcast(const Node& node, Rewriter& rewriter) {
  for (size_t i = 0; i < 2; ++i) {
    const Node& spread = node.operand(i);
    const Node& other = node.operand(1 - i);
    if (spread.Is("broadcast") && spread.spec().quantization.empty() &&
        other.Is("transpose") && other.shape() == node.shape()) {
      NodeSpec spec = Rewriter::Like(node);
      spec.operands[i] = &spread.operand(0);
      return rewriter.Add(std::move(spec));
    }
  }
  return nullptr;
}

NodeOr Absorb(const Node& node, Rewriter& rewriter) {
  if (node.Is("dense")) return IntoDense(node, rewriter);
  if (node.Is("max_pool")) return PoolToReduction(node, rewriter);
  if (node.op().Has(kElementwise) && node.operands().size() == 2) {
    return DropBroadcast(node, rewriter);
  }
  return MoveChannels(node, rewriter);
}

absl::StatusOr<bool> AbsorbTransposes(Graph& graph, const Options&,
                                      PassContext& context) {
  // A round frees one block of a network whose every block shuffles.
  constexpr int kMaxRounds = 256;
  int round = 0;
  for (; round < kMaxRounds; ++round) {
    QMILL_ASSIGN_OR_RETURN(const bool changed, Rewriter::Apply(graph, Absorb));
    if (!changed) break;
    QMILL_RETURN_IF_ERROR(
        RunPass("cancel-transposes", graph, context).status());
  }
  return round > 0;
}

}  // namespace

PassDef AbsorbTransposesPass() {
  return {
      "absorb-transposes",
      "Rewrites NCHW flattens, channel shuffles and pixel shuffles for NHWC",
      AbsorbTransposes};
}

}  // namespace qmill
