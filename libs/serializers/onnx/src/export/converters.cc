#include "export/converters.h"

#include <string_view>

namespace qmill::onnx_export {

Operands::Operands(const Node& node, GraphWriter& writer)
    : layout(Plain(node)) {
  bool permutes = true;
  for (auto it = node.operands().rbegin(); it != node.operands().rend(); ++it) {
    const Node& operand = **it;
    if (operand.constant() != nullptr || operand.shape().empty()) continue;
    permutes = permutes && operand.shape().size() == layout.size();
    layout = permutes ? writer.LayoutOf(operand) : Plain(node);
  }
  for (const Node* operand : node.operands()) {
    tensors.push_back(operand->constant() != nullptr
                          ? writer.Broadcastable(*operand, layout)
                      : operand->shape().size() == layout.size()
                          ? writer.Real(*operand, layout)
                          : writer.Real(*operand));
  }
}

TensorId Number(const Node& node, double stored, GraphWriter& writer) {
  const Node& x = node.operand(0);
  if (IsFloat(x.scalar())) return writer.Float(stored);
  const IntegerRange range = IntegerRangeOf(x.scalar());
  const int64_t whole = stored <= static_cast<double>(range.min) ? range.min
                        : stored >= static_cast<double>(range.max)
                            ? range.max
                            : static_cast<int64_t>(stored);
  return x.tensor().quantization.empty()
             ? writer.Constant(Tensor::FromInts({x.scalar()}, {whole}))
             : writer.Float(DequantizeValue(whole, ScaleOf(x), ZeroPointOf(x)));
}

Value InOrder(const char* op, const Node& node, GraphWriter& writer,
              Attributes attributes) {
  std::vector<TensorId> inputs;
  for (const Node* operand : node.operands())
    inputs.push_back(writer.Real(*operand));
  if (std::string_view(op).ends_with("ND") &&
      node.operand(1).scalar() != ScalarType::kInt64) {
    inputs[1] = writer.Cast(inputs[1], ScalarType::kInt64);
  }
  return {writer.Op(op, inputs, std::move(attributes)), Plain(node)};
}

Converter As(Result (*family)(const char*, const Node&, GraphWriter&),
             const char* op) {
  return std::bind_front(family, op);
}

}  // namespace qmill::onnx_export
