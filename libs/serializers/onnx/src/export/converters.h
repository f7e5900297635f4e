#ifndef QMILL_SERIALIZERS_ONNX_EXPORT_CONVERTERS_H_
#define QMILL_SERIALIZERS_ONNX_EXPORT_CONVERTERS_H_

#include <vector>

#include "export/graph_writer.h"

// Each operator of the IR, as ONNX operators on real numbers: the families, and
// what they share.
namespace qmill::onnx_export {

void AddElementwise(Converters& converters, Limits& limits);
void AddLayers(Converters& converters, Limits& limits);
void AddTensorOperators(Converters& converters);

using Result = absl::StatusOr<Value>;

inline Layout ChannelsFirst() { return {0, 3, 1, 2}; }
inline Layout Plain(const Node& node) {
  return PlainLayout(node.tensor().rank());
}

// The operands of an operator whose axes may be permuted, in the layout of the
// first that is computed.
struct Operands {
  Layout layout;
  std::vector<TensorId> tensors;

  Operands(const Node& node, GraphWriter& writer);
};

// A stored number of the operand, as the writer holds it.
TensorId Number(const Node& node, double stored, GraphWriter& writer);

// An operator on operands whose axes are as the IR has them.
Value InOrder(const char* op, const Node& node, GraphWriter& writer,
              Attributes attributes = {});

Converter As(Result (*family)(const char*, const Node&, GraphWriter&),
             const char* op);

}  // namespace qmill::onnx_export

#endif  // QMILL_SERIALIZERS_ONNX_EXPORT_CONVERTERS_H_
