#ifndef QMILL_SERIALIZERS_ONNX_QUANTIZED_QUANTIZED_H_
#define QMILL_SERIALIZERS_ONNX_QUANTIZED_QUANTIZED_H_

#include "source_node.h"

namespace qmill::onnx_import {

// It builds on the converters of the float operators, which must be there.
void AddQuantizedConverters(Converters& converters);

// Turns the quantize and dequantize nodes of an imported graph, and the float
// operators between them, into integer operators.
absl::Status RecoverIntegerOperators(Graph& graph);

// `element` is the result's type in the file, if that is not `type` itself.
NodeOr QuantizeByFormula(SourceNode& node, int64_t element, ScalarType type);
NodeOr DequantizeByFormula(SourceNode& node);
NodeOr DynamicQuantizeLinear(SourceNode& node);
NodeOr MatMulNBits(SourceNode& node);

}  // namespace qmill::onnx_import

#endif  // QMILL_SERIALIZERS_ONNX_QUANTIZED_QUANTIZED_H_
