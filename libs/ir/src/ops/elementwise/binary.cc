#include <algorithm>
#include <cmath>

#include "ops/common.h"

namespace qmill {
namespace {

int64_t WrappedDifference(int64_t a, int64_t b) {
  return static_cast<uint64_t>(a) - b;
}
int64_t Quotient(int64_t a, int64_t b) {
  if (b == 0) return 0;
  return b == -1 ? WrappedDifference(0, a) : a / b;
}

int64_t Remainder(int64_t a, int64_t b) {
  return b == 0 || b == -1 ? 0 : a % b;
}
float Remainder(float a, float b) { return std::fmod(a, b); }
template <typename T>
T Modulo(T a, T b) {
  const T rest = Remainder(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

float Power(float base, float exponent) {
  // Norms square, and the approximation of Gelu cubes.
  if (exponent == 2) return base * base;
  return exponent == 3 ? base * base * base : std::pow(base, exponent);
}
int64_t Power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  int64_t result = 1;
  for (; exponent != 0; exponent /= 2, base = WrappedProduct(base, base)) {
    if (exponent % 2 != 0) result = WrappedProduct(result, base);
  }
  return result;
}

int64_t ShiftLeft(int64_t a, int64_t b) { return b < 0 || b > 63 ? 0 : a << b; }
int64_t ShiftRight(int64_t a, int64_t b) {
  return a >> (b < 0 || b > 63 ? 63 : b);
}

// A null function refuses operands of that kind.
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

absl::StatusOr<Type> InferBinary(const BinaryOp& op, const Node& node) {
  const TensorType& a = node.operand(0).tensor();
  const TensorType& b = node.operand(1).tensor();
  QMILL_REQUIRE(a.scalar == b.scalar, "the operands are ", NameOf(a.scalar),
                " and ", NameOf(b.scalar));
  QMILL_REQUIRE(
      IsFloat(a.scalar) ? op.on_floats != nullptr : op.on_ints != nullptr,
      "it does not take ", NameOf(a.scalar));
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
    const Range clip = ClipOf(node);
    MapBroadcast(in, shape, in[0].data<float>(), in[1].data<float>(),
                 out[0].mutable_data<float>(), [&](float a, float b) {
                   return std::clamp<float>(op.on_floats(a, b), clip.min,
                                            clip.max);
                 });
    return absl::OkStatus();
  }
  Ints values(out[0].size());
  MapBroadcast(in, shape, Prepared(node, in[0], 0).data(),
               Prepared(node, in[1], 1).data(), values.data(), op.on_ints);
  StoreRequantized(node,
                   IsQuantized(node) ? ScalarType::kInt32 : in[0].scalar(),
                   std::move(values), out[0]);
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

NodeOr DivisionToProduct(const Node& node, Rewriter& rewriter) {
  if (!IsFloat32(node)) return nullptr;
  const Tensor* divisor = node.operand(1).constant();
  if (divisor == nullptr) return nullptr;
  std::vector<float> factors = divisor->ToFloats();
  for (float& factor : factors) {
    factor = 1 / factor;
    if (!std::isnormal(factor)) return nullptr;
  }
  return rewriter.Op(
      "mul", {&node.operand(0),
              rewriter.Constant(Tensor::FromFloats(divisor->type(), factors))});
}

AxisFlow::Gains GainsOfSum(const Node&) { return AxisFlow::Gains::kAll; }

AxisFlow::Gains GainsOfProduct(const Node& node) {
  return &node.operand(0) == &node.operand(1) ? AxisFlow::Gains::kNone
                                              : AxisFlow::Gains::kEitherOfTwo;
}

OpDef& AddBinary(Registrar& registrar, const BinaryOp& op) {
  return registrar.AddOp(op.name)
      .Summary(op.summary)
      .Input("a")
      .Input("b")
      .Traits(kPure | kElementwise | kPermutable)
      .Infer(std::bind_front(InferBinary, op))
      .Attach(Evaluate{std::bind_front(EvaluateBinary, op)});
}

}  // namespace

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
        .Attach(QuantRule::Custom(LowerSum))
        .Attach(AxisFlow{.gains = GainsOfSum});
  }
  AddBinary(registrar, {"mul", "a * b", [](float a, float b) { return a * b; },
                        WrappedProduct})
      .Attr("input_zero_points", Ints{})
      .Traits(kOutputStage)
      .Attach(QuantRule::Custom(LowerProduct))
      .Attach(AxisFlow{.gains = GainsOfProduct});
  AddBinary(registrar, {"div", "a / b; integers round toward zero",
                        [](float a, float b) { return a / b; }, Quotient})
      .Attach(Simplification{DivisionToProduct});
  for (const BinaryOp& op : std::initializer_list<BinaryOp>{
           {"bitwise_and", "The bits that are in both a and b; also for bools",
            nullptr, [](int64_t a, int64_t b) { return a & b; }},
           {"bitwise_or", "The bits that are in a or b; also for bools",
            nullptr, [](int64_t a, int64_t b) { return a | b; }},
           {"bitwise_xor", "The bits in which a and b differ; also for bools",
            nullptr, [](int64_t a, int64_t b) { return a ^ b; }},
           {"mod", "What is left of a / b, with the sign of b", Modulo<float>,
            Modulo<int64_t>},
           {"pow", "a to the power b", Power, Power},
           {"remainder", "What is left of a / b, with the sign of a", Remainder,
            Remainder},
           {"shift_left", "a * 2^b, less the bits that overflow", nullptr,
            ShiftLeft},
           {"shift_right", "a / 2^b, rounded down", nullptr, ShiftRight}}) {
    AddBinary(registrar, op);
  }
}

}  // namespace qmill
