#include "passes.h"
#include "qmill/analysis/counts.h"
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
  // They would stay until the sweep ends, at the peak of a compile's memory.
  rewriter.Discard(producer);
  rewriter.Discard(node);
  return rewriter.Add(std::move(spec));
}

absl::StatusOr<bool> FuseRequantize(Graph& graph, const Options&,
                                    PassContext& context) {
  // The first sweep also drops dead users, which can leave more to fuse.
  QMILL_ASSIGN_OR_RETURN(const bool first, Rewriter::Apply(graph, Fuse));
  QMILL_ASSIGN_OR_RETURN(const bool second, Rewriter::Apply(graph, Fuse));
  if (!IsQuantized(graph) || IsPartitioned(graph)) return first || second;
  // Layers that were quantized as their pieces can now be whole again.
  QMILL_ASSIGN_OR_RETURN(
      const bool closed, RecognizeOperators(graph, [&](const OpDef& op) {
        return context.recognizes(op) && op.Has(kOutputStage) &&
               op.Find<QuantRule>() == nullptr;
      }));
  return first || second || closed;
}

}  // namespace

PassDef FuseRequantizePass() {
  return {"fuse-requantize", "Folds a producer's only requantization into it",
          FuseRequantize};
}

}  // namespace qmill
