#include "quantize/masks.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "qmill/ir/facets.h"
#include "qmill/ir/operators.h"
#include "qmill/ir/rewriter.h"

namespace qmill {
namespace {

// A mask reaches this far below 0. So may scores, but never the second depth.
constexpr double kMaskDepth = -1000;
constexpr double kLeastScore = -1e6;

constexpr char kComputesMask[] = "it computes an attention mask";

// An infinity counts as the least value; only a mask gives one.
std::optional<Range> Observed(const Node& node) {
  if (node.scalar() != ScalarType::kFloat32) return std::nullopt;
  if (node.constant() != nullptr && node.constant()->size() > 0) {
    const auto [min, max] = std::ranges::minmax(node.constant()->ToFloats());
    return Range{min, max};
  }
  const auto* range = node.Annotation<Floats>(annotation::kObserved);
  if (range == nullptr || range->size() != 2) return std::nullopt;
  const bool is_finite =
      node.Annotation<int64_t>(annotation::kNotFinite) == nullptr;
  return Range{is_finite ? (*range)[0] : -HUGE_VAL, (*range)[1]};
}

NodeOr AddWithRange(NodeSpec spec, Range range, Rewriter& rewriter) {
  for (const char* key : {annotation::kObserved, annotation::kRange}) {
    spec.annotations[key] = Floats{range.min, range.max};
  }
  return rewriter.Add(std::move(spec));
}

// Whether it has a product of queries and keys in it, however deep that goes.
bool HoldsScores(const Node& node, int steps = 4) {
  if (node.Is("matmul")) return true;
  return steps > 0 &&
         (node.op().Has(kElementwise) || node.op().Has(kMovesData)) &&
         std::ranges::any_of(node.operands(), [&](const Node* operand) {
           return HoldsScores(*operand, steps - 1);
         });
}

struct Scores {
  const Node* node = nullptr;
  Range range;
};

// `logits` with up to `most` masks in it made no deeper than they need be, for
// rows of that length. No node if it is not scores under masks.
absl::StatusOr<Scores> BoundMasks(const Node& logits, int most, double row,
                                  Rewriter& rewriter) {
  const bool adds = logits.Is("add") && !logits.Has("clip");
  if (most == 0 || (!adds && !logits.Is("where"))) return Scores{};
  // The scores and the mask are the last two operands, in either order.
  const size_t last = logits.operands().size() - 1;
  for (const auto& [scores_at, mask_at] :
       {std::pair(last - 1, last), std::pair(last, last - 1)}) {
    const std::optional<Range> mask = Observed(logits.operand(mask_at));
    const std::optional<Range> seen = Observed(logits.operand(scores_at));
    if (!mask || !seen ||
        !(mask->min <= kMaskDepth && mask->max < -kMaskDepth) ||
        HoldsScores(logits.operand(mask_at)))
      continue;
    Scores scores{&logits.operand(scores_at), *seen};
    if (!(seen->min > kMaskDepth)) {
      QMILL_ASSIGN_OR_RETURN(const Scores inner,
                             BoundMasks(*scores.node, most - 1, row, rewriter));
      if (inner.node != nullptr) scores = inner;
      if (!(scores.range.min > kLeastScore)) continue;
    }
    // Together, all masked positions then weigh under 1/1000 of the least
    // score.
    const double floor = scores.range.min - std::log(1000 * row);
    const double highest = std::max(mask->max, 0.0);
    const double depth = adds ? floor - scores.range.max : floor;

    NodeSpec masked = Rewriter::Like(logits);
    masked.sources = logits.sources();
    masked.operands[scores_at] = scores.node;
    QMILL_ASSIGN_OR_RETURN(
        masked.operands[mask_at],
        Folded(AddWithRange(
                   {.op = "clip",
                    .operands = {&logits.operand(mask_at)},
                    .attributes = {{"min", depth}},
                    .sources = logits.sources(),
                    .annotations = {{annotation::kWhyFloat, kComputesMask}}},
                   {depth, highest}, rewriter),
               rewriter));
    scores.range = {floor, scores.range.max + highest};
    QMILL_ASSIGN_OR_RETURN(
        scores.node, AddWithRange(std::move(masked), scores.range, rewriter));
    return scores;
  }
  return Scores{};
}

NodeOr BoundMask(const Node& softmax, Rewriter& rewriter) {
  constexpr int kMostMasks = 4;
  // A row that is masked entirely must stay so, for a guard to see it.
  if (!softmax.Is("softmax") ||
      softmax.Annotation<int64_t>(annotation::kNotFinite) != nullptr)
    return nullptr;
  const double row = std::max<int64_t>(softmax.shape()[softmax.Int("axis")], 1);
  QMILL_ASSIGN_OR_RETURN(
      const Scores scores,
      BoundMasks(softmax.operand(0), kMostMasks, row, rewriter));
  if (scores.node == nullptr) return nullptr;
  NodeSpec spec = Rewriter::Like(softmax);
  spec.operands = {scores.node};
  return rewriter.Add(std::move(spec));
}

// Integers have no NaN to guard against, if calibration saw none.
NodeOr DropNanGuard(const Node& node, Rewriter&) {
  const Node& x = *WithoutNanGuard(node);
  const std::optional<Range> seen = &x != &node ? Observed(x) : std::nullopt;
  return seen && std::isfinite(seen->min) && x.op().Find<QuantRule>() != nullptr
             ? &x
             : nullptr;
}

// A mask is often (1 - keep) * -3e38, in which the least rounding error would
// mask everything.
void KeepMaskArithmeticInFloat(Graph& graph) {
  std::vector<int> other_uses = CountUses(graph);
  for (const Node* node : std::views::reverse(graph.nodes())) {
    if (other_uses[node->index()] == 0 &&
        node->scalar() == ScalarType::kFloat32 &&
        (node->op().Has(kElementwise) || node->op().Has(kMovesData))) {
      graph.Annotate(*node, annotation::kWhyFloat, kComputesMask);
    }
    const auto* why = node->Annotation<std::string>(annotation::kWhyFloat);
    if (why == nullptr || *why != kComputesMask) continue;
    for (const Node* operand : node->operands()) --other_uses[operand->index()];
  }
}

}  // namespace

absl::Status BoundAttentionMasks(Graph& graph) {
  QMILL_RETURN_IF_ERROR(Rewriter::Apply(graph, DropNanGuard).status());
  QMILL_ASSIGN_OR_RETURN(const bool found, Rewriter::Apply(graph, BoundMask));
  if (found) KeepMaskArithmeticInFloat(graph);
  return absl::OkStatus();
}

}  // namespace qmill
