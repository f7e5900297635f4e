#include <algorithm>
#include <cmath>

#include "ops/pieces.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferPrelu(const Node& node) {
  const TensorType& x = node.operand(0).tensor();
  const TensorType& slope = node.operand(1).tensor();
  TensorType type{IsFloat(x.scalar) ? x.scalar : ScalarType::kInt32};
  QMILL_ASSIGN_OR_RETURN(type.shape, BroadcastShapes(x.shape, slope.shape));
  const Ints& zero_points = node.IntList("input_zero_points");
  if (IsFloat(x.scalar)) {
    QMILL_REQUIRE(slope.scalar == x.scalar, "the slope must be ",
                  NameOf(x.scalar));
  } else {
    QMILL_REQUIRE(IsNarrow(x.scalar) && slope.scalar == ScalarType::kInt16 &&
                      zero_points.size() == 2 && zero_points[1] == 0,
                  "expected floats, or narrow integers with an int16 slope and "
                  "zero points [z, 0]");
    QMILL_RETURN_IF_ERROR(CheckZeroPoint(zero_points[0], x.scalar));
  }
  return InferOutputStage(node, std::move(type));
}

// `one` is the slope that changes nothing.
template <typename T>
std::vector<T> Prelu(Inputs in, const Shape& shape, const std::vector<T>& x,
                     const std::vector<T>& slope, T one) {
  std::vector<T> result(Product(shape));
  MapBroadcast(
      in, shape, x.data(), slope.data(), result.data(),
      [one](T value, T factor) { return value * (value < 0 ? factor : one); });
  return result;
}

absl::Status EvaluatePrelu(const Node& node, Inputs in, Outputs out) {
  const Shape& shape = out[0].shape();
  if (IsFloat(in[0].scalar())) {
    StoreClipped(node,
                 Prelu(in, shape, in[0].ToFloats(), in[1].ToFloats(), 1.0F),
                 out[0]);
  } else {
    StoreRequantized(
        node, ScalarType::kInt32,
        Prelu(in, shape, Centered(in[0], node.IntList("input_zero_points")[0]),
              in[1].ToInts(), int64_t{1} << kSlopeFractionBits),
        out[0]);
  }
  return absl::OkStatus();
}

absl::Status CheckSlope(const Node& node, ScalarType) {
  constexpr int kLimit = 1 << (15 - kSlopeFractionBits);
  const Tensor* slope = node.operand(1).constant();
  QMILL_REQUIRE(
      slope != nullptr &&
          std::ranges::all_of(slope->ToFloats(),
                              [](float s) { return std::fabs(s) < kLimit; }),
      "its slopes are not constants within +-", kLimit);
  return absl::OkStatus();
}

NodeOr LowerPrelu(const Node& node, const Operands& operands,
                  GraphBuilder& builder) {
  const Tensor& slope = *node.operand(1).constant();
  const TensorType fixed{
      ScalarType::kInt16, slope.shape(),
      Quantization::PerTensor(std::ldexp(1.0, -kSlopeFractionBits))};
  QMILL_ASSIGN_OR_RETURN(const Node* slopes, builder.Constant(Tensor::FromReal(
                                                 fixed, slope.ToFloats())));
  return LowerProduct(node, {operands[0], slopes}, builder);
}

NodeOr DecomposePrelu(const Node& node, GraphBuilder& builder) {
  if (!IsFloat(node.scalar())) return nullptr;
  const Pieces p(builder);
  const Node* x = &node.operand(0);
  return p.Clip(
      p("add", {p.Clip(x, {0, HUGE_VAL}),
                p("mul", {p.Clip(x, {-HUGE_VAL, 0}), &node.operand(1)})}),
      ClipOf(node));
}

std::optional<NodeSpec> FloatPrelu(const Node&) { return NodeSpec{"prelu"}; }

}  // namespace

void AddPrelu(Registrar& registrar) {
  registrar.AddOp("prelu")
      .Summary("x, or x * slope where x is negative")
      .Input("x")
      .Input("slope")
      .Attr("input_zero_points", Ints{})
      .Traits(kPure | kElementwise | kPermutable | kOutputStage)
      .Infer(InferPrelu)
      .Attach(Evaluate{EvaluatePrelu})
      .Attach(Decompose{DecomposePrelu})
      .Attach(FloatForm{FloatPrelu})
      .Attach(ScalesWithInput())
      .Attach(QuantRule{.kind = QuantRule::Kind::kCustom,
                        .lower = LowerPrelu,
                        .check = CheckSlope});
}

}  // namespace qmill
