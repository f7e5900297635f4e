#include <algorithm>
#include <functional>

#include "passes.h"
#include "qmill/ir/facets.h"
#include "qmill/ir/operators.h"

namespace qmill {
namespace {

NodeOr FuseClip(const PassContext& context, const Node& node,
                Rewriter& rewriter) {
  if (!node.Is("clip") || node.scalar() != ScalarType::kFloat32) return nullptr;
  const Node& producer = node.operand(0);
  if (!producer.op().Has(kOutputStage) || !rewriter.HasOneUse(producer)) {
    return nullptr;
  }
  // An operator that is not to be found whole is not to grow either.
  if (producer.op().Find<Recognizer>() != nullptr &&
      !context.recognizes(producer.op())) {
    return nullptr;
  }
  const auto clip = [&](double bound) {
    return std::clamp(bound, node.Float("min"), node.Float("max"));
  };
  const Range earlier = ClipOf(producer);
  NodeSpec spec = Rewriter::Like(producer);
  spec.attributes["clip"] = Floats{clip(earlier.min), clip(earlier.max)};
  rewriter.Absorb(producer);
  return rewriter.Add(std::move(spec));
}

}  // namespace

PassDef FuseActivationsPass() {
  return {"fuse-activations",
          "Moves a Relu or Clip into the operator before it",
          [](Graph& graph, const Options&, PassContext& context) {
            return Rewriter::Apply(
                graph, std::bind_front(FuseClip, std::cref(context)));
          }};
}

}  // namespace qmill
