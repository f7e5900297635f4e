#include "ops/common.h"
#include "ops/movement/movement.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferReshape(const Node& node) {
  QMILL_ASSIGN_OR_RETURN(Type type, Reshaped(node, node.IntList("shape")));
  QMILL_REQUIRE(
      type.elements()[0].elements() == node.operand(0).tensor().elements(),
      "cannot reshape ", ToString(node.operand(0).shape()), " to ",
      ToString(node.IntList("shape")));
  return type;
}

absl::Status EvaluateReshape(const Node&, Inputs in, Outputs out) {
  out[0].Assign(in[0]);
  return absl::OkStatus();
}

NodeOr MergeReshapes(const Node& node, Rewriter& rewriter) {
  if (!node.operand(0).Is("reshape")) return nullptr;
  const Node& source = node.operand(0).operand(0);
  if (source.type() == node.type()) return &source;
  NodeSpec spec = Rewriter::Like(node);
  spec.operands = {&source};
  spec.quantization = node.tensor().quantization;
  return rewriter.Add(std::move(spec));
}

}  // namespace

void AddReshape(Registrar& registrar) {
  AddMove(registrar, "reshape")
      .Summary("The same elements in another shape")
      .RequiredAttr("shape", Ints{})
      .Traits(kView)
      .Infer(InferReshape)
      .Attach(Evaluate{EvaluateReshape})
      .Attach(Simplification{DropIfSameType})
      .Attach(Simplification{MergeReshapes});
}

}  // namespace qmill
