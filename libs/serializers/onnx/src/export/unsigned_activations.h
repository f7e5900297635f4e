#ifndef QMILL_SERIALIZERS_ONNX_EXPORT_UNSIGNED_ACTIVATIONS_H_
#define QMILL_SERIALIZERS_ONNX_EXPORT_UNSIGNED_ACTIVATIONS_H_

#include "export/target_model.h"

namespace qmill::onnx_export {

// Stores as uint8 each int8 result of a QuantizeLinear that is only dequantized
// again. The real numbers stay the same, but OpenVINO's optimizer gets them
// wrong after an int8 Concat or Pad.
void MakeActivationsUnsigned(TargetModel& model);

}  // namespace qmill::onnx_export

#endif  // QMILL_SERIALIZERS_ONNX_EXPORT_UNSIGNED_ACTIVATIONS_H_
