#include "qmill/ir/lookup_table.h"

#include "qmill/ir/executor.h"

namespace qmill {

NodeOr BuildLookupTable(const Node& unary, const Node* x,
                        const TensorType& result, GraphBuilder& builder) {
  QMILL_REQUIRE(unary.operands().size() == 1,
                "a lookup table needs an operator with one operand");
  QMILL_REQUIRE(x != nullptr && !result.quantization.empty(),
                "a lookup table needs an operand, and a scale for its result");
  const bool interpolates = x->scalar() == ScalarType::kInt16;
  const int64_t entries = interpolates ? 513 : 256;
  const int64_t spacing = interpolates ? 128 : 1;
  const Quantization& from = x->tensor().quantization;
  Tensor points({.shape = {entries}});
  for (int64_t i = 0; i < entries; ++i) {
    points.mutable_data<float>()[i] =
        DequantizeValue(IntegerRangeOf(x->scalar()).min + i * spacing,
                        from.scale(), from.zero_point());
  }
  Tensor values(points.type());
  QMILL_RETURN_IF_ERROR(EvaluateNode(unary, {&points, 1}, {&values, 1}));

  const Tensor table = Tensor::FromReal(
      {result.scalar, {entries}, result.quantization}, values.ToFloats());
  Quantization scale = result.quantization;
  scale.scales[0] /= spacing;
  return builder.Op("table", {x},
                    {{"table", table.View({result.scalar, {entries}})}}, scale);
}

}  // namespace qmill
