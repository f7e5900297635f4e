#include "quantized/quantized.h"

namespace qmill::onnx_import {

void AddQuantizedConverters(Converters&) {}

}  // namespace qmill::onnx_import
