#ifndef QMILL_TRANSFORMS_QUANTIZE_SOUND_H_
#define QMILL_TRANSFORMS_QUANTIZE_SOUND_H_

#include "qmill/ir/pass.h"
#include "quantize/scheme.h"

namespace qmill {

struct Aim {
  double db = 0;
  // Whether the user named it. It is then worth float layers and a long search.
  bool is_demanded = false;
};

// Saved statistics leave nothing to judge by, and other types are a choice.
bool CanChooseFor(const Scheme& base, const PassContext& context);

// Plain int8 if that reaches the aim on samples that set no range, and else
// with layers rotated and raised until it does. `options` are those of
// `quantize`, or for an aim that is demanded those of `mixed-precision`.
absl::StatusOr<Graph> QuantizeSoundly(const Graph& calibrated,
                                      const Options& options, Aim aim,
                                      PassContext& context);

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_QUANTIZE_SOUND_H_
