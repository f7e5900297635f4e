#include "qmill/transforms/register.h"

#include "calibrate/gather.h"
#include "passes.h"
#include "qmill/analysis/needs.h"
#include "qmill/transforms/version.h"

namespace qmill {

PassDef PatternPass(std::string name, std::string summary,
                    std::vector<Rewriter::Pattern> patterns) {
  return {
      std::move(name), std::move(summary),
      [patterns = std::move(patterns)](Graph& graph, const Options&,
                                       PassContext&) -> absl::StatusOr<bool> {
        bool any = false;
        for (const Rewriter::Pattern& pattern : patterns) {
          QMILL_ASSIGN_OR_RETURN(const bool changed,
                                 Rewriter::Apply(graph, pattern));
          any |= changed;
        }
        return any;
      }};
}

namespace {

absl::StatusOr<bool> RemoveDeadNodes(Graph& graph) {
  // Rebuilding a node is the way to change its nested graphs.
  const auto clean_nested = [](const Node& node, Rewriter& rewriter) -> NodeOr {
    if (node.spec().graphs.empty()) return nullptr;
    NodeSpec spec = Rewriter::Like(node);
    QMILL_ASSIGN_OR_RETURN(const bool changed,
                           TransformNestedGraphs(spec, [](Graph& nested) {
                             return nested.RemoveDeadNodes();
                           }));
    return changed ? rewriter.Add(std::move(spec)) : nullptr;
  };
  QMILL_ASSIGN_OR_RETURN(const bool nested_changed,
                         Rewriter::Apply(graph, clean_nested));
  return graph.RemoveDeadNodes() || nested_changed;
}

}  // namespace

absl::Status RegisterTransforms(Registry& registry) {
  return registry.Register(kTransformsLibrary, [](Registrar& registrar) {
    registrar.Add(PatternPass("fold-constants",
                              "Computes pure nodes whose operands are constant",
                              {FoldConstant}));
    registrar.Add(PassDef{"remove-dead-nodes",
                          "Removes nodes that no output depends on",
                          [](Graph& graph, const Options&, PassContext&) {
                            return RemoveDeadNodes(graph);
                          }});
    for (const auto make :
         {RecoverPatternsPass, CanonicalizePass, CancelTransposesPass,
          FoldBatchNormPass, FuseActivationsPass, SimplifyPass,
          ScalesToDepthwisePass, RotatePass, CalibratePass, EqualizePass,
          SmoothQuantPass, QuantizePass, MixedPrecisionPass, PackCachesPass,
          PackWeightsPass, DropFloatIoPass, HoistRequantizePass,
          FuseRequantizePass}) {
      registrar.Add(make());
    }
    registrar.Add(AbsorbTransposesPass());
    registrar.Add(GatheringTask());
    registrar.Add(PassDef{
        "print-needs", "Prints the requantizations wanted of each tensor",
        [](Graph& graph, const Options&, PassContext& context) {
          context.print(Needs::Analyze(graph).ToString(graph));
          return false;
        }});
    return absl::OkStatus();
  });
}

}  // namespace qmill
