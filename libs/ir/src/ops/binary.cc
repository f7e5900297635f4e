#include <algorithm>
#include <cmath>

#include "ops/common.h"

namespace qmill {
namespace {

// Plain integers wrap around.
int64_t WrappedSum(int64_t a, int64_t b) {
  return static_cast<uint64_t>(a) + b;
}
int64_t WrappedDifference(int64_t a, int64_t b) {
  return static_cast<uint64_t>(a) - b;
}
int64_t WrappedProduct(int64_t a, int64_t b) {
  return static_cast<uint64_t>(a) * b;
}
int64_t Quotient(int64_t a, int64_t b) {
  if (b == 0) return 0;
  return b == -1 ? WrappedDifference(0, a) : a / b;
}

struct BinaryOp {
  const char* name;
  const char* summary;
  float (*on_floats)(float, float);
  int64_t (*on_ints)(int64_t, int64_t);
};

// Zero points mark the quantized form, whose result is wide.
bool IsQuantized(const Node& node) { return node.Has("input_zero_points"); }

absl::Status CheckQuantized(const Node& node, ScalarType type) {
  const Ints& zero_points = node.IntList("input_zero_points");
  QMILL_REQUIRE(IsNarrow(type) && zero_points.size() == 2,
                "expected narrow operands and two zero points");
  const Ints& multipliers = node.IntList("input_multipliers");
  const Ints& shifts = node.IntList("input_shifts");
  const bool rescales = node.op().FindAttribute("input_shifts") != nullptr;
  QMILL_REQUIRE(!rescales || (multipliers.size() == 2 && shifts.size() == 2),
                "expected two input multipliers and shifts");
  for (size_t i = 0; i < 2; ++i) {
    QMILL_RETURN_IF_ERROR(CheckZeroPoint(zero_points[i], type));
    if (!rescales) continue;
    QMILL_REQUIRE(
        shifts[i] >= 31 && shifts[i] <= 62 && multipliers[i] >= 0 &&
            multipliers[i] <=
                std::min<int64_t>(INT32_MAX, int64_t{1} << (shifts[i] - 1)),
        "an input ratio must be a Q31 number of at most 1/2");
  }
  return absl::OkStatus();
}

absl::StatusOr<Type> InferBinary(const Node& node) {
  const TensorType& a = node.operand(0).tensor();
  const TensorType& b = node.operand(1).tensor();
  QMILL_REQUIRE(a.scalar == b.scalar, "the operands are ", NameOf(a.scalar),
                " and ", NameOf(b.scalar));
  TensorType type{a.scalar};
  QMILL_ASSIGN_OR_RETURN(type.shape, BroadcastShapes(a.shape, b.shape));
  if (IsQuantized(node)) {
    QMILL_RETURN_IF_ERROR(CheckQuantized(node, a.scalar));
    type.scalar = ScalarType::kInt32;
  } else {
    QMILL_REQUIRE(
        a.quantization.empty() && b.quantization.empty() && !node.Has("to"),
        "quantized operands need 'input_zero_points'");
  }
  return InferOutputStage(node, std::move(type));
}

template <typename T>
std::vector<T> Combine(Inputs in, const Shape& shape, const std::vector<T>& a,
                       const std::vector<T>& b, T (*function)(T, T)) {
  std::vector<T> result;
  result.reserve(Product(shape));
  ForEachOffset(
      shape, BroadcastStrides(in[0].shape(), shape),
      BroadcastStrides(in[1].shape(), shape),
      [&](int64_t i, int64_t j) { result.push_back(function(a[i], b[j])); });
  return result;
}

// An operand as the integer operator combines it.
Ints Prepared(const Node& node, const Tensor& operand, size_t i) {
  if (!IsQuantized(node)) return operand.ToInts();
  Ints values = Centered(operand, node.IntList("input_zero_points")[i]);
  if (!node.Has("input_shifts")) return values;
  const int64_t multiplier = node.IntList("input_multipliers")[i];
  const int64_t shift = node.IntList("input_shifts")[i];
  for (int64_t& value : values) {
    value =
        DoubleRound(value << AddLeftShift(operand.scalar()), multiplier, shift);
  }
  return values;
}

absl::Status EvaluateBinary(const BinaryOp& op, const Node& node, Inputs in,
                            Outputs out) {
  const Shape& shape = out[0].shape();
  if (IsFloat(in[0].scalar())) {
    StoreClipped(
        node,
        Combine(in, shape, in[0].ToFloats(), in[1].ToFloats(), op.on_floats),
        out[0]);
    return absl::OkStatus();
  }
  QMILL_REQUIRE(op.on_ints != nullptr, "expected float operands");
  StoreRequantized(node,
                   IsQuantized(node) ? ScalarType::kInt32 : in[0].scalar(),
                   Combine(in, shape, Prepared(node, in[0], 0),
                           Prepared(node, in[1], 1), op.on_ints),
                   out[0]);
  return absl::OkStatus();
}

// TFLite's scheme: both operands go to twice the larger scale, shifted left.
NodeOr LowerSum(const Node& node, const Operands& operands,
                GraphBuilder& builder) {
  const Quantization& a = operands[0]->tensor().quantization;
  const Quantization& b = operands[1]->tensor().quantization;
  const double common = 2 * std::max(a.scale(), b.scale());
  const FixedPoint a_ratio = FixedPoint::FromRatio(a.scale() / common);
  const FixedPoint b_ratio = FixedPoint::FromRatio(b.scale() / common);
  return builder.Op(
      node.op().name(), {operands[0], operands[1]},
      {{"input_zero_points", Ints{a.zero_point(), b.zero_point()}},
       {"input_multipliers", Ints{a_ratio.multiplier, b_ratio.multiplier}},
       {"input_shifts", Ints{a_ratio.shift, b_ratio.shift}}},
      Quantization::PerTensor(
          std::ldexp(common, -AddLeftShift(operands[0]->scalar()))));
}

OpDef& AddBinary(Registrar& registrar, const BinaryOp& op) {
  return registrar.AddOp(op.name)
      .Summary(op.summary)
      .Input("a")
      .Input("b")
      .Traits(kPure | kElementwise | kPermutable)
      .Infer(InferBinary)
      .Attach(Evaluate{std::bind_front(EvaluateBinary, op)});
}

}  // namespace

NodeOr LowerProduct(const Node& node, const Operands& operands,
                    GraphBuilder& builder) {
  const Quantization& a = operands[0]->tensor().quantization;
  const Quantization& b = operands[1]->tensor().quantization;
  return builder.Op(
      node.op().name(), {operands[0], operands[1]},
      {{"input_zero_points", Ints{a.zero_point(), b.zero_point()}}},
      Quantization::PerTensor(a.scale() * b.scale()));
}

void AddBinaryOps(Registrar& registrar) {
  for (const BinaryOp& op :
       {BinaryOp{"add", "a + b", [](float a, float b) { return a + b; },
                 WrappedSum},
        BinaryOp{"sub", "a - b", [](float a, float b) { return a - b; },
                 WrappedDifference}}) {
    AddBinary(registrar, op)
        .Attr("input_zero_points", Ints{})
        .Attr("input_multipliers", Ints{})
        .Attr("input_shifts", Ints{})
        .Traits(kOutputStage)
        .Attach(QuantRule::Custom(LowerSum));
  }
  AddBinary(registrar, {"mul", "a * b", [](float a, float b) { return a * b; },
                        WrappedProduct})
      .Attr("input_zero_points", Ints{})
      .Traits(kOutputStage)
      .Attach(QuantRule::Custom(LowerProduct));
  AddBinary(registrar, {"div", "a / b; integers round toward zero",
                        [](float a, float b) { return a / b; }, Quotient});
  AddBinary(registrar,
            {"prelu", "a, or a * b where a is negative",
             [](float a, float b) { return a < 0 ? a * b : a; }, nullptr});
}

}  // namespace qmill
