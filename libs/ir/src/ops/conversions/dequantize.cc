#include "ops/common.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferDequantize(const Node& node) {
  const TensorType& x = node.operand(0).tensor();
  QMILL_ASSIGN_OR_RETURN(const ScalarType to,
                         ParseScalarType(node.String("to")));
  QMILL_REQUIRE(!x.quantization.empty() && IsFloat(to) &&
                    (IsNarrow(x.scalar) || IsWide(x.scalar)),
                "cannot dequantize ", ToString(x), " to ", NameOf(to));
  return TensorType{to, x.shape};
}

absl::Status EvaluateDequantize(const Node& node, Inputs in, Outputs out) {
  out[0].AssignFloats(in[0].View(node.operand(0).tensor()).Real());
  return absl::OkStatus();
}

}  // namespace

void AddDequantize(Registrar& registrar) {
  registrar.AddOp("dequantize")
      .Summary("Integer to float, by the scales of the operand")
      .Input("x")
      .Attr("to", "float32")
      .Traits(kPure | kElementwise | kConverts)
      .Infer(InferDequantize)
      .Attach(Evaluate{EvaluateDequantize});
}

}  // namespace qmill
