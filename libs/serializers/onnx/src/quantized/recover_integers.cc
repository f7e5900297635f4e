#include "quantized/quantized.h"

namespace qmill::onnx_import {

absl::Status RecoverIntegerOperators(Graph&) { return absl::OkStatus(); }

}  // namespace qmill::onnx_import
