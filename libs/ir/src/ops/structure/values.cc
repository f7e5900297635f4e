// Placeholders, constants, tuples and regions, which compute nothing.

#include "ops/common.h"
#include "ops/structure/calls.h"
#include "qmill/ir/requantization.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferPlaceholder(const Node& node) {
  QMILL_REQUIRE(node.spec().type.has_value(), "a placeholder needs a type");
  return *node.spec().type;
}

absl::StatusOr<Type> InferConstant(const Node& node) {
  const TensorType& type = node.TensorAttr("value").type();
  const Quantization& stated = node.spec().quantization;
  QMILL_REQUIRE(stated.empty() || stated == type.quantization,
                "a constant has the scales of its value");
  return type;
}

NodeOr RequantizeConstant(const Node& node, const Requantization& stage,
                          GraphBuilder& builder) {
  Ints values = node.constant()->ToInts();
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    values[i] = stage.Apply(values[i], i % node.tensor().channels());
  }
  return builder.Constant(
      Tensor::FromInts({stage.to, node.shape(), stage.quantization}, values));
}

// Inlining removes such a node, and would lose them.
absl::Status CheckNoOwnScales(const Node& node) {
  QMILL_REQUIRE(node.spec().quantization.empty(),
                "it cannot change scales; use a reshape or a requantize");
  return absl::OkStatus();
}

absl::StatusOr<Type> InferGetItem(const Node& node) {
  QMILL_RETURN_IF_ERROR(CheckNoOwnScales(node));
  const Type& tuple = node.operand(0).type();
  const int64_t index = node.Int("index");
  QMILL_REQUIRE(
      tuple.is_tuple() && index >= 0 && index < std::ssize(tuple.elements()),
      ToString(tuple), " has no element ", index);
  return tuple.elements()[index];
}

absl::Status EvaluateGetItem(const Node& node, Inputs inputs, Outputs outputs) {
  return CopyAll(node, inputs.subspan(node.Int("index")), outputs);
}

absl::StatusOr<Type> InferRegion(const Node& node) {
  QMILL_RETURN_IF_ERROR(CheckNoOwnScales(node));
  QMILL_RETURN_IF_ERROR(CheckCall(node, node.graph()));
  return node.graph().result().type();
}

}  // namespace

void AddValueOps(Registrar& registrar) {
  AsStructure(Structure::kPlaceholder, registrar.AddOp("placeholder"))
      .Summary("An input of the graph")
      .Traits(kStructural)
      .Infer(InferPlaceholder);
  AsStructure(Structure::kConstant, registrar.AddOp("constant"))
      .Summary("A fixed tensor")
      .RequiredAttr("value", Tensor())
      .Traits(kPure | kStructural)
      .Infer(InferConstant)
      .Attach(FoldRequantization{RequantizeConstant});
  AsStructure(Structure::kTuple, registrar.AddOp("tuple"))
      .Summary("Groups tensors")
      .VariadicInput("elements")
      .Traits(kPure | kStructural)
      .Infer(InferTuple)
      .Attach(Evaluate{CopyAll});
  AsStructure(Structure::kTupleItem, registrar.AddOp("tuple_get_item"))
      .Summary("One element of a tuple")
      .Input("tuple")
      .TakesTuples()
      .RequiredAttr("index", 0)
      .Traits(kPure | kStructural)
      .Infer(InferGetItem)
      .Attach(Evaluate{EvaluateGetItem});
  AsStructure(Structure::kRegion, registrar.AddOp("region"))
      .Summary("A nested graph that belongs to one backend")
      .VariadicInput("operands")
      .TakesTuples()
      .NestedGraphs(1)
      .Attr("target", "")
      .Attr("program", Tensor())
      .Traits(kPure | kStructural)
      .Infer(InferRegion);
}

}  // namespace qmill
