#include "qmill/ir/lookup_table.h"

#include "qmill/ir/executor.h"
#include "table_points.h"

namespace qmill {

absl::StatusOr<std::vector<float>> SampleForTable(const Node& unary,
                                                  const TensorType& x,
                                                  int64_t skip) {
  const bool interpolates = x.scalar == ScalarType::kInt16;
  const int64_t spacing = interpolates ? 128 * skip : skip;
  Tensor points({.shape = {(interpolates ? 512 : 255) / skip + 1}});
  for (int64_t i = 0; i < points.size(); ++i) {
    points.mutable_data<float>()[i] =
        DequantizeValue(IntegerRangeOf(x.scalar).min + i * spacing,
                        x.quantization.scale(), x.quantization.zero_point());
  }
  Tensor values(points.type());
  QMILL_RETURN_IF_ERROR(EvaluateNode(unary, {&points, 1}, {&values, 1}));
  return values.ToFloats();
}

NodeOr BuildLookupTable(const Node& unary, const Node* x,
                        const TensorType& result, GraphBuilder& builder) {
  QMILL_REQUIRE(unary.operands().size() == 1,
                "a lookup table needs an operator with one operand");
  QMILL_REQUIRE(x != nullptr && !result.quantization.empty(),
                "a lookup table needs an operand, and a scale for its result");
  QMILL_ASSIGN_OR_RETURN(const std::vector<float> values,
                         SampleForTable(unary, x->tensor()));
  const int64_t entries = std::ssize(values);
  const Tensor table =
      Tensor::FromReal({result.scalar, {entries}, result.quantization}, values);
  Quantization scale = result.quantization;
  if (x->scalar() == ScalarType::kInt16) scale.scales[0] /= 128;
  return builder.Add(
      {.op = "table",
       .operands = {x},
       .attributes = {{"table", table.View({result.scalar, {entries}})}},
       .quantization = scale,
       .annotations = FunctionNotes(unary.spec())});
}

Attributes FunctionNotes(const NodeSpec& function) {
  Attributes notes = {{annotation::kFunction, function.op}};
  for (const auto& [name, value] : function.attributes) {
    notes[absl::StrCat(annotation::kFunction, ".", name)] = value;
  }
  return notes;
}

std::optional<NodeSpec> FunctionOf(const Node& table) {
  const auto* op = table.Annotation<std::string>(annotation::kFunction);
  if (op == nullptr) return std::nullopt;
  NodeSpec function{.op = *op};
  const std::string prefix = absl::StrCat(annotation::kFunction, ".");
  for (const auto& [key, value] : table.spec().annotations) {
    if (!key.starts_with(prefix)) continue;
    function.attributes[key.substr(prefix.size())] = value;
  }
  return function;
}

}  // namespace qmill
