// Elementwise operators that compare values, or choose among them.

#include <cstring>
#include <functional>

#include "ops/common.h"
#include "ops/strided_copy.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferExtreme(const Node& node) {
  return JoinAlike(node.operand(0).tensor(), node.operand(1).tensor());
}

template <typename Pick>
absl::Status EvaluateExtreme(const Node&, Inputs in, Outputs out) {
  VisitNumbers(in[0], [&]<typename T>(const std::vector<T>& a) {
    std::vector<T> values(out[0].size());
    MapBroadcast(in, out[0].shape(), a.data(), Load<T>(in[1]).data(),
                 values.data(), Pick());
    Store(values, out[0]);
  });
  return absl::OkStatus();
}

absl::StatusOr<Type> InferComparison(const Node& node) {
  QMILL_ASSIGN_OR_RETURN(const Type joint, InferExtreme(node));
  return TensorType{ScalarType::kBool, joint.elements()[0].shape};
}

template <typename Compare>
absl::Status EvaluateComparison(const Node&, Inputs in, Outputs out) {
  VisitNumbers(in[0], [&]<typename T>(const std::vector<T>& a) {
    MapBroadcast(in, out[0].shape(), a.data(), Load<T>(in[1]).data(),
                 out[0].mutable_data<uint8_t>(), Compare());
  });
  return absl::OkStatus();
}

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

void AddComparisonOps(Registrar& registrar) {
  constexpr uint32_t kTraits = kPure | kElementwise | kPermutable;
  const auto add = [&](const char* name, const char* summary,
                       InferFunction infer, Evaluate evaluate) -> OpDef& {
    return registrar.AddOp(name)
        .Summary(summary)
        .Input("a")
        .Input("b")
        .Traits(kTraits)
        .Infer(std::move(infer))
        .Attach(std::move(evaluate));
  };
  add("equal", "Whether a = b", InferComparison,
      {EvaluateComparison<std::equal_to<>>});
  add("less", "Whether a is below b", InferComparison,
      {EvaluateComparison<std::less<>>});
  add("less_equal", "Whether a is at most b", InferComparison,
      {EvaluateComparison<std::less_equal<>>});
  add("maximum", "The larger of a and b", InferExtreme,
      {EvaluateExtreme<Larger>})
      .Attach(QuantRule::UnifyInputs());
  add("minimum", "The smaller of a and b", InferExtreme,
      {EvaluateExtreme<Smaller>})
      .Attach(QuantRule::UnifyInputs());
  registrar.AddOp("where")
      .Summary("a where the condition holds, else b")
      .Input("condition")
      .Input("a")
      .Input("b")
      .Traits(kTraits)
      .Infer(InferWhere)
      .Attach(Evaluate{EvaluateWhere});
}

}  // namespace qmill
