#ifndef QMILL_TRANSFORMS_EQUALIZE_GAINS_H_
#define QMILL_TRANSFORMS_EQUALIZE_GAINS_H_

#include <vector>

#include "qmill/ir/rewriter.h"

// What `equalize` and `smooth-quant` share.
namespace qmill {

// A positive factor for each channel. Empty means that all are 1.
using Gains = std::vector<float>;

// Where the weights of a convolution or dense layer meet its input channels.
struct WeightLayout {
  explicit WeightLayout(const Node& layer);

  int64_t FirstInput(int64_t filter) const {
    return filter / group_filters * depth;
  }
  int64_t Offset(int64_t filter, int64_t tap) const {
    return (filter * taps + tap) * depth;
  }

  int64_t filters;
  int64_t depth;
  int64_t group_filters;
  int64_t taps;
};

// Changes the constants in `spec`, a copy of `layer`, so that it takes inputs
// multiplied by `inputs` and gives outputs multiplied by `outputs`. A layer
// norm is a layer too, without `inputs`.
absl::Status ApplyGains(const Node& layer, const Gains& inputs,
                        const Gains& outputs, GraphBuilder& builder,
                        NodeSpec& spec);

// Brings what calibration noted of `node` up to date with its gains. Its ranges
// come to cover `range` and `observed`, and each channel that has a gain.
void NoteGains(const Node& node, const Gains& gains, Range range,
               Range observed, Attributes& annotations);

// The range in that annotation; [0, 0] if there is none.
Range NotedRange(const Node& node, const char* key);

// Whether `calibrate` has left what these passes need; else an error.
absl::Status RequireCalibration(const Graph& graph);

// A pattern. `equalize` keeps a ReLU6 exact as a `minimum` with a limit for
// each channel. Once ranges are known, the lowest limit does for all.
NodeOr FoldChannelLimits(const Node& node, Rewriter& rewriter);

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_EQUALIZE_GAINS_H_
