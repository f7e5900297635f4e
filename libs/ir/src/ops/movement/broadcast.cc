#include "ops/common.h"
#include "ops/movement/movement.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferBroadcast(const Node& node) {
  const Shape& shape = node.IntList("shape");
  QMILL_ASSIGN_OR_RETURN(const Shape joint,
                         BroadcastShapes(node.operand(0).shape(), shape));
  QMILL_REQUIRE(joint == shape, "cannot broadcast ",
                ToString(node.operand(0).shape()), " to ", ToString(shape));
  return Reshaped(node, shape);
}

absl::Status EvaluateBroadcast(const Node&, Inputs in, Outputs out) {
  return Collect(in[0], {0, BroadcastStrides(in[0].shape(), out[0].shape())},
                 out[0]);
}

}  // namespace

void AddBroadcast(Registrar& registrar) {
  AddMove(registrar, "broadcast")
      .Summary("Repeats x to fill a shape")
      .RequiredAttr("shape", Ints{}, AttributeRole::kPerAxis)
      .Traits(kPermutable)
      .Infer(InferBroadcast)
      .Attach(Evaluate{EvaluateBroadcast})
      .Attach(Simplification{DropIfSameType});
}

}  // namespace qmill
