#ifndef QMILL_SERIALIZERS_ONNX_LINEAR_LAYERS_H_
#define QMILL_SERIALIZERS_ONNX_LINEAR_LAYERS_H_

#include "source_model.h"
#include "source_node.h"

// MatMul has its weights the other way round than `dense` does. Turning them in
// a pass would hold them twice, and a tied embedding three times.
namespace qmill::onnx_import {

// Makes the graph's products with float weights read those in the order of
// `dense`, and turns each as it is read from the file.
void TurnWeightsOnReading(SourceModel& model, const Registry& registry);

// For the operator that it puts in place of MatMul.
void AddLinearConverter(Converters& converters);

}  // namespace qmill::onnx_import

#endif  // QMILL_SERIALIZERS_ONNX_LINEAR_LAYERS_H_
