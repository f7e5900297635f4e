#ifndef QMILL_SERIALIZERS_TFLITE_EXPORT_LIKENESS_H_
#define QMILL_SERIALIZERS_TFLITE_EXPORT_LIKENESS_H_

#include <optional>

#include "common/real_meaning.h"
#include "qmill/ir/pass.h"
#include "tflite_generated.h"

// Where TFLite's kernels compute what the IR's operators do.
namespace qmill::tflite_export {

// A scale as the file holds it.
double Stored(const Node& node, int64_t channel = 0);

// The ratios, by channel, of a node that multiplies its first two operands.
Floats ProductRatios(const Node& node);

// Whether TFLite, given these real ratios for the channels, rounds every sum as
// the node's output stage does.
bool RoundsAlike(const Node& node, const Floats& ratios);

// One of TFLite's 8-bit activations, beside a `table`.
struct NamedActivation {
  tflite_import::schema::Builtin code{};
  std::optional<float> leak;
  Ints entries;
  int differences = 0;
};
// The one that the table was built from, if it is within a step of it.
std::optional<NamedActivation> NamedActivationOf(const Node& table);

struct ResizeRule {
  bool align_corners;
  bool half_pixel_centers;
};
// Where the integer bilinear kernel samples. Nothing if it drifts past the last
// pixel, where it would read out of bounds.
std::optional<ResizeSampling> InFixedPoint(const ResizeSampling& axis,
                                           ResizeRule rule);
// The options under which TFLite's kernel for that type samples as `resize`
// does.
std::optional<ResizeRule> FindResizeRule(const Node& resize, ScalarType type);

// Changes the nodes that TFLite can only come near into what it does compute.
PassDef MatchTflitePass();

}  // namespace qmill::tflite_export

#endif  // QMILL_SERIALIZERS_TFLITE_EXPORT_LIKENESS_H_
