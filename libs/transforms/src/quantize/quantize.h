#ifndef QMILL_TRANSFORMS_QUANTIZE_QUANTIZE_H_
#define QMILL_TRANSFORMS_QUANTIZE_QUANTIZE_H_

#include "qmill/ir/pass.h"

// The steps of the pass `quantize`, which `mixed-precision` repeats.
namespace qmill {

// Decomposes the nodes that have no QuantRule, and no range yet.
absl::StatusOr<bool> OpenToQuantize(Graph& graph);

// Runs `rotate`, and then finds the ranges anew if the graph had any.
absl::Status RotateCalibrated(Graph& graph, PassContext context);

// The flat float graph that QuantizeGraph takes.
absl::StatusOr<Graph> PrepareToQuantize(const Graph& graph);

// InlineRegions, for a pass that will replace the graph. One that is flat is
// not copied, so it sees the notes that the pass makes.
absl::StatusOr<Graph> FlatToReplace(const Graph& graph);

// `options` are the pass's. Their overrides come after `overrides`, and win.
absl::StatusOr<Graph> QuantizeGraph(const Graph& prepared,
                                    const Options& options,
                                    absl::Span<const Options> overrides,
                                    PassContext& context);

// Whether `quantize` has nothing to do: the graph is quantized, and either no
// float layer is left that its author did not choose, or there is no data.
bool IsWhollyQuantized(const Graph& graph, const PassContext& context);

// This changes no bit, and makes a quantized graph faster to run.
absl::Status FuseRequantizations(Graph& graph, PassContext& context);

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_QUANTIZE_QUANTIZE_H_
