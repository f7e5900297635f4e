#ifndef QMILL_SERIALIZERS_ONNX_ONNX_H_
#define QMILL_SERIALIZERS_ONNX_ONNX_H_

#include "qmill/ir/registry.h"

namespace qmill {

// Registers the format "onnx", which ReadModel then uses for .onnx files.
// WriteModel writes it as QDQ.
QMILL_API absl::Status RegisterOnnx(Registry& registry);

}  // namespace qmill

#endif  // QMILL_SERIALIZERS_ONNX_ONNX_H_
