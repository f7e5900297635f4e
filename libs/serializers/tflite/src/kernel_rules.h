#ifndef QMILL_SERIALIZERS_TFLITE_KERNEL_RULES_H_
#define QMILL_SERIALIZERS_TFLITE_KERNEL_RULES_H_

#include <optional>

#include "qmill/ir/type.h"

// Results of TFLite's kernels that both the importer and the exporter need.
// Tables are for 8 bits, from the least stored number up.
namespace qmill::tflite_rules {

Ints LeakyReluTable(const TensorType& from, const TensorType& to, float alpha);

// Nothing if the output's scale is too fine for that kernel.
std::optional<Ints> HardSwishTable(const TensorType& from,
                                   const TensorType& to);

// The pixels that a nearest resize picks. It computes in float, so where the
// exact position is a whole number it may pick the one before.
Ints NearestPixels(int64_t input, int64_t size, bool align_corners,
                   bool half_pixel_centers);

}  // namespace qmill::tflite_rules

#endif  // QMILL_SERIALIZERS_TFLITE_KERNEL_RULES_H_
