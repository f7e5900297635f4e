#include "passes.h"
#include "qmill/ir/facets.h"
#include "qmill/ir/requantization.h"

namespace qmill {
namespace {

bool IsIdentity(const Node& rescale) {
  const Requantization stage = *Requantization::Of(rescale);
  return rescale.type() == rescale.operand(0).type() && stage.HasUnitRatio() &&
         stage.source_zero_point == stage.output_zero_point &&
         stage.clamp == IntegerRangeOf(stage.to);
}

NodeOr Fuse(const Node& node, Rewriter& rewriter) {
  if (node.Is("rescale") && IsIdentity(node)) return &node.operand(0);
  if (!node.Is("requantize")) return nullptr;
  const Node& producer = node.operand(0);
  if (!rewriter.HasOneUse(producer)) return nullptr;

  const Requantization stage = *Requantization::Of(node);
  rewriter.Absorb(producer);
  if (const auto* facet = producer.op().Find<FoldRequantization>()) {
    NodeOr folded = facet->fold(producer, stage, rewriter);
    if (!folded.ok() || *folded != nullptr) return folded;
  }
  // Sums of plain integers have no output stage to take it.
  const bool has_stage =
      producer.op().Has(kOutputStage) && IsNarrow(producer.operand(0).scalar());
  if (!has_stage) return nullptr;
  NodeSpec spec = Rewriter::Like(producer);
  spec.annotations = producer.spec().annotations;
  stage.AttachTo(spec);
  return rewriter.Add(std::move(spec));
}

}  // namespace

PassDef FuseRequantizePass() {
  // The first sweep also drops dead users, which can leave more to fuse.
  return PatternPass("fuse-requantize",
                     "Folds a producer's only requantization into it",
                     {Fuse, Fuse});
}

}  // namespace qmill
