#ifndef QMILL_SERIALIZERS_TFLITE_KERNEL_RULES_H_
#define QMILL_SERIALIZERS_TFLITE_KERNEL_RULES_H_

#include <optional>

#include "qmill/ir/operators.h"
#include "qmill/ir/registry.h"

// Results of TFLite's kernels that both the importer and the exporter need.
// Tables are for 8 bits, from the least stored number up.
namespace qmill::tflite_rules {

Ints LeakyReluTable(const TensorType& from, const TensorType& to, float alpha);

// Nothing if the output's scale is too fine for that kernel.
std::optional<Ints> HardSwishTable(const TensorType& from,
                                   const TensorType& to);

// That of one of the operators micro.*. Nothing if it does not take the types.
std::optional<Ints> MicroTable(const std::string& op, const TensorType& from,
                               const TensorType& to, const Registry& registry);

// The only result that the kernel for "sigmoid" or "tanh" gives.
TensorType SigmoidResult(const std::string& function, ScalarType type);

// Where the integer bilinear kernel samples. Its steps have 10 fraction bits,
// so it drifts.
ResizeSampling BilinearSampling(int64_t input, int64_t size, bool align_corners,
                                bool half_pixel_centers);

// The pixels that a nearest resize picks. It computes in float, so where the
// exact position is a whole number it may pick the one before.
Ints NearestPixels(int64_t input, int64_t size, bool align_corners,
                   bool half_pixel_centers);

}  // namespace qmill::tflite_rules

#endif  // QMILL_SERIALIZERS_TFLITE_KERNEL_RULES_H_
