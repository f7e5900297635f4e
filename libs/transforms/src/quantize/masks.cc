#include "quantize/masks.h"

#include <algorithm>
#include <cmath>

#include "qmill/ir/rewriter.h"

namespace qmill {
namespace {

// Anything this far below 0 is a mask, and no score.
constexpr double kMaskDepth = -1000;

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
  spec.annotations = {{annotation::kObserved, Floats{range.min, range.max}},
                      {annotation::kRange, Floats{range.min, range.max}}};
  return rewriter.Add(std::move(spec));
}

NodeOr BoundMask(const Node& softmax, Rewriter& rewriter) {
  if (!softmax.Is("softmax")) return nullptr;
  const Node& logits = softmax.operand(0);
  const bool adds = logits.Is("add") && !logits.Has("clip");
  if (!adds && !logits.Is("where")) return nullptr;
  // The scores and the mask are the last two operands, in either order.
  size_t mask_at = logits.operands().size() - 1;
  std::optional<Range> mask = Observed(logits.operand(mask_at));
  std::optional<Range> scores = Observed(logits.operand(mask_at - 1));
  if (!mask || !scores) return nullptr;
  if (scores->min < mask->min) {
    std::swap(mask, scores);
    --mask_at;
  }
  if (!(mask->min <= kMaskDepth && scores->min > kMaskDepth &&
        mask->max < -kMaskDepth)) {
    return nullptr;
  }

  // Together, all masked positions then weigh under 1/1000 of the least score.
  const double row = std::max<int64_t>(softmax.shape()[softmax.Int("axis")], 1);
  const double floor = scores->min - std::log(1000 * row);
  const double highest = std::max(mask->max, 0.0);
  const double depth = adds ? floor - scores->max : floor;
  NodeSpec masked = Rewriter::Like(logits);
  masked.sources = logits.sources();
  QMILL_ASSIGN_OR_RETURN(
      masked.operands[mask_at],
      Folded(AddWithRange({.op = "clip",
                           .operands = {&logits.operand(mask_at)},
                           .attributes = {{"min", depth}},
                           .sources = logits.sources()},
                          {depth, highest}, rewriter),
             rewriter));
  NodeSpec spec = Rewriter::Like(softmax);
  QMILL_ASSIGN_OR_RETURN(
      spec.operands[0], AddWithRange(std::move(masked),
                                     {floor, scores->max + highest}, rewriter));
  return rewriter.Add(std::move(spec));
}

}  // namespace

absl::Status BoundAttentionMasks(Graph& graph) {
  return Rewriter::Apply(graph, BoundMask).status();
}

}  // namespace qmill
