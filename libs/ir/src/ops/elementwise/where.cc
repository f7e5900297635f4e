#include <cstring>

#include "ops/common.h"
#include "ops/strided_copy.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferWhere(const Node& node) {
  QMILL_REQUIRE(node.operand(0).scalar() == ScalarType::kBool,
                "the condition must be bool");
  QMILL_ASSIGN_OR_RETURN(TensorType type, JoinAlike(node.operand(1).tensor(),
                                                    node.operand(2).tensor()));
  QMILL_ASSIGN_OR_RETURN(type.shape,
                         BroadcastShapes(type.shape, node.operand(0).shape()));
  return type;
}

template <int Size>
void Overwrite(const Tensor& condition, const Tensor& from, Tensor& out) {
  const Shape& shape = out.shape();
  const auto* holds = condition.data<uint8_t>();
  const std::byte* source = from.data();
  std::byte* target = out.mutable_data();
  ForEachOffset(shape, BroadcastStrides(condition.shape(), shape),
                BroadcastStrides(from.shape(), shape),
                [&](int64_t i, int64_t j) {
                  if (holds[i] != 0)
                    std::memcpy(target, source + j * Size, Size);
                  target += Size;
                });
}

absl::Status EvaluateWhere(const Node&, Inputs in, Outputs out) {
  const Shape& shape = out[0].shape();
  const int size = SizeOf(out[0].scalar());
  StridedCopy(shape, size, in[2].data(),
              {0, BroadcastStrides(in[2].shape(), shape)},
              out[0].mutable_data(), {0, DenseStrides(shape)});
  const auto overwrite = size == 1   ? Overwrite<1>
                         : size == 2 ? Overwrite<2>
                         : size == 4 ? Overwrite<4>
                                     : Overwrite<8>;
  overwrite(in[0], in[1], out[0]);
  return absl::OkStatus();
}

}  // namespace

const Node* WithoutNanGuard(const Node& node) {
  if (!node.Is("where")) return &node;
  const Node* test = &node.operand(0);
  const bool negates =
      test->Is("bitwise_xor") && ScalarValue(test->operand(1)) == 1;
  if (negates) test = &test->operand(0);
  const Node& x = node.operand(negates ? 2 : 1);
  const bool guards = test->Is("equal") &&
                      test->operands() == Operands{&x, &x} &&
                      ScalarValue(node.operand(negates ? 1 : 2)) == 0 &&
                      x.type() == node.type();
  return guards ? &x : &node;
}

void AddWhere(Registrar& registrar) {
  registrar.AddOp("where")
      .Summary("a where the condition holds, else b")
      .Input("condition")
      .Input("a")
      .Input("b")
      .Traits(kPure | kElementwise | kPermutable)
      .Infer(InferWhere)
      .Attach(Evaluate{EvaluateWhere});
}

}  // namespace qmill
