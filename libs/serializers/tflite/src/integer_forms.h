#ifndef QMILL_SERIALIZERS_TFLITE_INTEGER_FORMS_H_
#define QMILL_SERIALIZERS_TFLITE_INTEGER_FORMS_H_

#include "source_node.h"

// TFLite Micro's integer kernels, from the IR's operators. Those kernels derive
// some of their ratios in float and others in double. The choice shows in the
// last bit of a result, so it is followed here.
namespace qmill::tflite_import {

// Fuses into a wide sum its way to the node's output. For `divisor`, see
// Requantization::Between.
NodeOr Narrowed(SourceNode& node, const NodeOr& sum,
                schema::Activation activation = schema::Activation::NONE,
                int64_t divisor = 1);

// The integer form that an operator's QuantRule gives it on these operands. A
// wide one is Narrowed.
NodeOr Lowered(SourceNode& node, const std::string& op,
               const std::vector<const Node*>& operands, Attributes attributes,
               schema::Activation activation = schema::Activation::NONE);

// A layer with weights, whose bias may be null. With `float_product`, the
// scales of x and the weights are multiplied in float.
NodeOr IntegerLayer(SourceNode& node, NodeSpec layer,
                    schema::Activation activation, bool float_product);

// Looks up input `i`, of 8 bits, in a table of the output's type. `entry` maps
// a stored number to another, which saturates.
NodeOr Tabulated(SourceNode& node, size_t i,
                 const std::function<int64_t(int64_t)>& entry,
                 Attributes notes = {});

// Whether the output and the first `count` inputs are signed, of one type, and
// quantized: what TFLite Micro's kernels take.
bool SuitsMicro(const SourceNode& node, size_t count = 1);
// One of the operators micro.*, on operands that broadcast. It gives the
// output's scale, unless `to` has one.
NodeOr Micro(SourceNode& node, const char* op,
             std::vector<const Node*> operands, Attributes attributes = {},
             const Quantization& to = {});

// The Relu family.
NodeOr IntegerClip(SourceNode& node, Range bounds);
NodeOr IntegerLeakyRelu(SourceNode& node, float alpha);
// The slopes have one scale. Constant ones may have 8 bits beside 16-bit x.
NodeOr IntegerPrelu(SourceNode& node);
// For 8 bits. Null if the output's scale is too fine for that kernel.
NodeOr IntegerHardSwish(SourceNode& node);

}  // namespace qmill::tflite_import

#endif  // QMILL_SERIALIZERS_TFLITE_INTEGER_FORMS_H_
