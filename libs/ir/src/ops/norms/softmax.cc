#include <algorithm>
#include <cmath>

#include "ops/norms/fixed_point_softmax.h"
#include "ops/pieces.h"
#include "qmill/ir/row_flow.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferSoftmax(const Node& node) {
  TensorType type = node.operand(0).tensor();
  QMILL_RETURN_IF_ERROR(CheckAxis(node.Int("axis"), type));
  if (IsFloat(type.scalar)) return type;
  QMILL_REQUIRE(IsNarrow(type.scalar) && BitsOf(type.scalar) >= 8,
                "cannot take the softmax of ", NameOf(type.scalar));
  const int64_t multiplier = node.Int("input_multiplier");
  const int64_t shift = node.Int("input_shift");
  QMILL_REQUIRE(node.Has("input_multiplier") && multiplier >= 0 &&
                    multiplier <= INT32_MAX && shift >= 0 && shift <= 62,
                "integers need a Q31 input_multiplier, and an input_shift "
                "from 0 to 62");
  type.quantization =
      type.scalar == ScalarType::kInt16
          ? Quantization::PerTensor(0x1p-15)
          : Quantization::PerTensor(0x1p-8, IntegerRangeOf(type.scalar).min);
  return type;
}

void SoftmaxRow(const float* x, int64_t size, int64_t step, FixedPoint,
                float* out) {
  float max = x[0];
  for (int64_t i = 1; i < size; ++i) max = std::max(max, x[i * step]);
  double sum = 0;
  for (int64_t i = 0; i < size; ++i) {
    sum += out[i * step] = std::exp(x[i * step] - max);
  }
  const auto reciprocal = static_cast<float>(1 / sum);
  for (int64_t i = 0; i < size; ++i) out[i * step] *= reciprocal;
}

template <typename T>
absl::Status Softmax(const Node& node, const Tensor& x, Tensor& out) {
  const auto [outer, size, inner] = SplitAt(x.shape(), node.Int("axis"));
  const FixedPoint ratio{node.Int("input_multiplier"), node.Int("input_shift")};
  for (int64_t row = 0; size > 0 && row < outer * inner; ++row) {
    const int64_t first = row / inner * size * inner + row % inner;
    SoftmaxRow(x.data<T>() + first, size, inner, ratio,
               out.mutable_data<T>() + first);
  }
  return absl::OkStatus();
}

absl::Status EvaluateSoftmax(const Node& node, Inputs in, Outputs out) {
  switch (in[0].scalar()) {
    case ScalarType::kInt8:
      return Softmax<int8_t>(node, in[0], out[0]);
    case ScalarType::kUint8:
      return Softmax<uint8_t>(node, in[0], out[0]);
    case ScalarType::kInt16:
      return Softmax<int16_t>(node, in[0], out[0]);
    default:
      return Softmax<float>(node, in[0], out[0]);
  }
}

NodeOr LowerSoftmax(const Node& node, const Operands& operands,
                    GraphBuilder& builder) {
  const TensorType& x = operands[0]->tensor();
  const FixedPoint ratio = SoftmaxInputRatio(x.scalar, x.quantization.scale());
  return builder.Op("softmax", {operands[0]},
                    {{"axis", node.Int("axis")},
                     {"input_multiplier", ratio.multiplier},
                     {"input_shift", ratio.shift}});
}

NodeOr DecomposeSoftmax(const Node& node, GraphBuilder& builder) {
  if (!IsFloat(node.scalar())) return nullptr;
  const Pieces p(builder);
  const Node* x = &node.operand(0);
  const Attributes line = {{"axes", Ints{node.Int("axis")}}};
  const NodeOr powers = p("exp", {p("sub", {x, p("reduce_max", {x}, line)})});
  return p("div", {powers, p("reduce_sum", {powers}, line)});
}

}  // namespace

void AddSoftmax(Registrar& registrar) {
  registrar.AddOp("softmax")
      .Summary("e^x over its sum along an axis")
      .Input("x")
      .RequiredAttr("axis", 0, AttributeRole::kAxes)
      .Attr("input_multiplier", 0)
      .Attr("input_shift", 31)
      .Traits(kPure | kPermutable)
      .Infer(InferSoftmax)
      .Attach(Evaluate{EvaluateSoftmax})
      .Attach(RowFlow{})
      .Attach(Decompose{DecomposeSoftmax})
      .Attach(QuantRule{.kind = QuantRule::Kind::kCustom,
                        .lower = LowerSoftmax,
                        .float_at_output = true});
}

}  // namespace qmill
