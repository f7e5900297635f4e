#ifndef QMILL_TRANSFORMS_PASSES_H_
#define QMILL_TRANSFORMS_PASSES_H_

#include <string>
#include <utility>

#include "qmill/ir/pass.h"
#include "qmill/ir/rewriter.h"

namespace qmill {

PassDef AbsorbTransposesPass();
PassDef CalibratePass();
PassDef CancelTransposesPass();
PassDef CanonicalizePass();
PassDef EqualizePass();
PassDef DropFloatIoPass();
PassDef FoldBatchNormPass();
PassDef FuseActivationsPass();
PassDef FuseRequantizePass();
PassDef HoistRequantizePass();
PassDef MixedPrecisionPass();
PassDef QuantizePass();
PassDef RecoverPatternsPass();
PassDef RotatePass();
PassDef PackCachesPass();
PassDef PackWeightsPass();
PassDef ScalesToDepthwisePass();
PassDef SimplifyPass();
PassDef SmoothQuantPass();

// If so, layers in pieces stay so: their backend may lack the whole.
bool IsPartitioned(const Graph& graph);

// Of `recover-patterns`, and of `simplify`, which runs it.
OptionSpec ExplainOption();

// A pass without options that sweeps the graph with each pattern in turn.
PassDef PatternPass(std::string name, std::string summary,
                    std::vector<Rewriter::Pattern> patterns);

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_PASSES_H_
