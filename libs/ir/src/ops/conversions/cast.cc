#include "ops/common.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferCast(const Node& node) {
  TensorType type = node.operand(0).tensor();
  QMILL_ASSIGN_OR_RETURN(type.scalar, ParseScalarType(node.String("to")));
  if (IsFloat(type.scalar)) type.quantization = {};
  return type;
}

absl::Status EvaluateCast(const Node&, Inputs in, Outputs out) {
  out[0].Assign(in[0]);
  return absl::OkStatus();
}

}  // namespace

void AddCast(Registrar& registrar) {
  registrar.AddOp("cast")
      .Summary("Changes the scalar type only")
      .Input("x")
      .RequiredAttr("to", "")
      .Traits(kPure | kElementwise | kConverts | kPermutable)
      .Infer(InferCast)
      .Attach(Evaluate{EvaluateCast})
      .Attach(Simplification{DropIfSameType});
}

}  // namespace qmill
