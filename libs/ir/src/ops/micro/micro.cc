// Integer operators of TFLite Micro whose bytes no other operators give. As
// there, their multipliers follow from the scales of operands and result.

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "ops/pieces.h"

namespace qmill {
namespace {

#define QM_KERNEL inline
#include "ops/micro/kernels.inc"
#undef QM_KERNEL

constexpr char kKernelText[] =
#include "micro_text.inc"
    ;

// As the file holds them: of the first and last operand, and of the result.
struct Scales {
  float a;
  float b;
  float y;
};

qm_micro_ratio RatioOf(double real) {
  int exponent = 0;
  const double bounded = std::isnan(real) ? 0 : std::min(real, 0x1p31 - 1);
  const int64_t multiplier =
      std::llround(std::ldexp(std::frexp(bounded, &exponent), 31));
  if (exponent < -31) return {0, 0};
  if (multiplier > INT32_MAX) return {multiplier / 2, exponent + 1};
  return {multiplier, exponent};
}

void SetUpSigmoid(const Scales& scales, bool is_tanh, qm_micro& p) {
  if (p.wide_in == 0) {
    p.a = RatioOf(std::ldexp(double{scales.a}, 27));
    return;
  }
  const double octaves = std::log2(double{scales.a}) + 12;
  const double whole = std::round(octaves);
  if (std::fabs(octaves - whole) < 1e-3 &&
      (whole == 0 || (is_tanh && whole == 1))) {
    p.a = {whole == 0 ? 3 : 6, 0};
    return;
  }
  double multiplier = std::min(scales.a * 4096.0 * 3, 0x1p30);
  for (; multiplier <= 32767 / 2.0 && p.a.exponent <= 30; ++p.a.exponent)
    multiplier *= 2;
  p.a.multiplier = static_cast<int64_t>(multiplier);
}

void SetUpSoftmax(const Scales& scales, qm_micro& p) {
  p.a = RatioOf(std::ldexp(double{scales.a}, 26));
  p.b = RatioOf(std::ldexp(1.0, 31 - p.a.exponent) / p.a.multiplier);
}

void SetUpSquaredDifference(const Scales& scales, qm_micro& p) {
  const double common = 2.0 * std::max(scales.a, scales.b);
  p.a = RatioOf(scales.a / common);
  p.b = RatioOf(scales.b / common);
  p.y = RatioOf(common * common / (p.wide_in != 0 ? 1 : 1 << 14) / scales.y);
}

Attributes LastAxis(const Node& node) {
  return {{"axis", node.tensor().rank() - 1}};
}

struct MicroOp {
  const char* name;
  const char* summary;
  size_t operands;
  // The bits that it takes and gives. 0 is 8 or 16, and the same for both.
  int takes;
  int gives;
  void (*kernel)(const qm_micro*, const void*, const void*, void*);
  void (*set_up)(const Scales&, qm_micro&);
  // The float operator that it stands for.
  NodeSpec (*meaning)(const Node&);
};

NodeSpec OwnFloatForm(const Node& node) { return {.op = node.op().name()}; }

constexpr MicroOp kMicroOps[] = {
    {"abs", "|x|", 1, 0, 0, qm_micro_abs,
     [](const Scales& s, qm_micro& p) { p.y = RatioOf(s.a / s.y); },
     [](const Node&) { return NodeSpec{.op = "abs"}; }},
    {"cumulative_sum", "The running sum along the last axis", 1, 8, 8,
     qm_micro_cumulative_sum,
     [](const Scales& s, qm_micro& p) {
       p.y = RatioOf(2.0 * s.a / std::ldexp(double{s.y}, 20));
     },
     [](const Node& node) {
       NodeSpec spec{"cumulative_sum", {}, node.spec().attributes};
       spec.attributes.merge(LastAxis(node));
       return spec;
     }},
    {"div", "a / b", 2, 0, 0, qm_micro_div,
     [](const Scales& s, qm_micro& p) { p.y = RatioOf(s.a / (s.b * s.y)); },
     [](const Node&) { return NodeSpec{.op = "div"}; }},
    {"l2_norm", "x over its length along the last axis", 1, 8, 8,
     qm_micro_l2_norm, [](const Scales&, qm_micro&) {},
     [](const Node& node) {
       return NodeSpec{
           "l2_norm",
           {},
           {{"axes", Ints{node.tensor().rank() - 1}}, {"floor", 1e-6}}};
     }},
    {"log_softmax", "The log-softmax along the last axis", 1, 8, 8,
     qm_micro_log_softmax, SetUpSoftmax,
     [](const Node& node) {
       return NodeSpec{"log_softmax", {}, LastAxis(node)};
     }},
    {"logistic", "1 / (1 + e^-x)", 1, 0, 0, qm_micro_logistic,
     [](const Scales& s, qm_micro& p) { SetUpSigmoid(s, false, p); },
     [](const Node&) { return NodeSpec{.op = "sigmoid"}; }},
    {"rsqrt", "1 / sqrt(x)", 1, 0, 0, qm_micro_rsqrt,
     [](const Scales& s, qm_micro& p) {
       p.y = RatioOf(1.0 / (std::sqrt(s.a) * s.y));
     },
     OwnFloatForm},
    {"softmax", "The softmax along the last axis, from 8 bits to 16", 1, 8, 16,
     qm_micro_softmax, SetUpSoftmax,
     [](const Node& node) { return NodeSpec{"softmax", {}, LastAxis(node)}; }},
    {"squared_difference", "(a - b)^2", 2, 0, 0, qm_micro_squared_difference,
     SetUpSquaredDifference, OwnFloatForm},
    {"tanh", "The hyperbolic tangent", 1, 0, 0, qm_micro_tanh,
     [](const Scales& s, qm_micro& p) { SetUpSigmoid(s, true, p); },
     [](const Node&) { return NodeSpec{.op = "tanh"}; }},
    {"widen", "x in 32 bits, under another scale", 1, 0, 32, qm_micro_widen,
     [](const Scales& s, qm_micro& p) { p.y = RatioOf(double{s.a} / s.y); },
     [](const Node&) { return NodeSpec{.op = "clip"}; }},
};

absl::StatusOr<Type> InferMicro(const MicroOp& op, const Node& node) {
  TensorType type = node.operand(0).tensor();
  QMILL_REQUIRE(type.rank() > 0 && type.channels() <= INT32_MAX &&
                    node.operands().back()->shape() == type.shape,
                "expected operands of one shape, with a last axis");
  if (IsFloat(type.scalar) && op.meaning == OwnFloatForm &&
      node.operands().back()->scalar() == type.scalar) {
    return type;
  }
  const ScalarType from = op.takes == 0 && type.scalar == ScalarType::kInt16
                              ? type.scalar
                              : ScalarType::kInt8;
  for (const Node* operand : node.operands()) {
    QMILL_REQUIRE(operand->scalar() == from &&
                      operand->tensor().quantization.scales.size() == 1,
                  "it does not take ", ToString(operand->tensor()));
  }
  QMILL_REQUIRE(node.spec().quantization.scales.size() == 1,
                "the result needs one scale");
  type.scalar = op.gives == 32   ? ScalarType::kInt32
                : op.gives == 16 ? ScalarType::kInt16
                                 : from;
  return TensorType{type.scalar, type.shape};
}

qm_micro ParametersOf(const MicroOp& op, const Node& node) {
  const Quantization& a = node.operand(0).tensor().quantization;
  const Quantization& b = node.operands().back()->tensor().quantization;
  const Quantization& y = node.tensor().quantization;
  qm_micro p{};
  p.size = node.tensor().channels();
  p.wide_in = node.operand(0).scalar() == ScalarType::kInt16 ? 1 : 0;
  p.out_bits = BitsOf(node.scalar());
  p.zero_a = a.zero_point();
  p.zero_b = b.zero_point();
  p.zero_y = y.zero_point();
  p.exclusive = node.Int("exclusive") != 0 ? 1 : 0;
  p.reverse = node.Int("reverse") != 0 ? 1 : 0;
  op.set_up({static_cast<float>(a.scale()), static_cast<float>(b.scale()),
             static_cast<float>(y.scale())},
            p);
  return p;
}

float OnFloats(const MicroOp& op, float a, float b) {
  return op.operands == 1 ? 1 / std::sqrt(a) : (a - b) * (a - b);
}

absl::Status EvaluateMicro(const MicroOp& op, const Node& node, Inputs in,
                           Outputs out) {
  if (IsFloat(node.scalar())) {
    const auto* a = in[0].data<float>();
    std::transform(a, a + out[0].size(), in.back().data<float>(),
                   out[0].mutable_data<float>(), std::bind_front(OnFloats, op));
    return absl::OkStatus();
  }
  const qm_micro p = ParametersOf(op, node);
  const int from = SizeOf(in[0].scalar());
  for (int64_t i = 0; i < out[0].size(); i += p.size) {
    op.kernel(&p, in[0].data() + i * from, in.back().data() + i * from,
              out[0].mutable_data() + i * SizeOf(node.scalar()));
  }
  return absl::OkStatus();
}

// The float forms that no other operator has.
NodeOr DecomposeMicro(const MicroOp& op, const Node& node,
                      GraphBuilder& builder) {
  if (!IsFloat(node.scalar())) return nullptr;
  const Pieces p(builder);
  if (op.operands == 1) return p("reciprocal", {p("sqrt", {&node.operand(0)})});
  const NodeOr gap = p("sub", {&node.operand(0), &node.operand(1)});
  return p("mul", {gap, gap});
}

absl::StatusOr<CFunction> EmitMicro(const MicroOp& op, const Node& node) {
  QMILL_REQUIRE(!IsFloat(node.scalar()), "its floats are computed in pieces");
  const qm_micro p = ParametersOf(op, node);
  return CFunction{
      absl::StrFormat("static const qm_micro p = {%d, %d, %d, %d, %d, %d,\n"
                      "    {%d, %d}, {%d, %d}, {%d, %d}, %d, %d};\n"
                      "for (int32_t i = 0; i < %d; i += p.size) {\n"
                      "  qm_micro_%s(&p, x0 + i, x%d + i, y + i);\n"
                      "}",
                      p.size, p.wide_in, p.out_bits, p.zero_a, p.zero_b,
                      p.zero_y, p.a.multiplier, p.a.exponent, p.b.multiplier,
                      p.b.exponent, p.y.multiplier, p.y.exponent, p.exclusive,
                      p.reverse, node.tensor().elements(), op.name,
                      op.operands - 1),
      kKernelText};
}

}  // namespace

void AddMicroOps(Registrar& registrar) {
  for (const MicroOp& row : kMicroOps) {
    OpDef& op =
        registrar.AddOp(absl::StrCat("micro.", row.name))
            .Summary(absl::StrCat(row.summary, ", as TFLite Micro rounds it"))
            .Input(row.operands == 1 ? "x" : "a")
            .Traits(kPure)
            .Infer(std::bind_front(InferMicro, row))
            .Attach(Evaluate{std::bind_front(EvaluateMicro, row)})
            .Attach(EmitC{std::bind_front(EmitMicro, row)})
            .Attach(FloatForm{row.meaning});
    if (row.operands == 2) op.Input("b");
    if (row.meaning == OwnFloatForm)
      op.Attach(Decompose{std::bind_front(DecomposeMicro, row)});
    if (row.kernel == qm_micro_cumulative_sum)
      op.Attr("exclusive", 0).Attr("reverse", 0);
  }
}

}  // namespace qmill
