#ifndef QMILL_TRANSFORMS_QUANTIZE_ENTRY_POINTS_H_
#define QMILL_TRANSFORMS_QUANTIZE_ENTRY_POINTS_H_

#include "qmill/ir/pass.h"

// A model's first entry point is quantized as any model is, and the others
// alike.
namespace qmill {

// A pass that runs `quantize` on the first, and follows that for the others.
decltype(PassDef::run) ForEntryPoints(decltype(PassDef::run) quantize);

// For `quantize` to say what it chose, if not the graph as given and no
// overrides.
absl::Status SetPrecedent(const Graph& prepared, const Options& options,
                          absl::Span<const Options> overrides,
                          const PassContext& context);

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_QUANTIZE_ENTRY_POINTS_H_
