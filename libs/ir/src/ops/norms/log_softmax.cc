#include <algorithm>
#include <bit>
#include <numbers>

#include "absl/strings/str_format.h"
#include "ops/pieces.h"

namespace qmill {
namespace {

// The integer form counts in octaves, with this many fraction bits.
constexpr int kFractionBits = 16;
constexpr int64_t kOne = 1 << 30;
constexpr int64_t kLn2 = 744261118;  // Times kOne.
constexpr int64_t kLongestLine = 1 << 30;

absl::StatusOr<Type> InferLogSoftmax(const Node& node) {
  const TensorType& x = node.operand(0).tensor();
  QMILL_RETURN_IF_ERROR(CheckAxis(node.Int("axis"), x));
  if (IsFloat(x.scalar)) return InferOutputStage(node, x);
  QMILL_REQUIRE(IsNarrow(x.scalar) && x.shape[node.Int("axis")] <= kLongestLine,
                "cannot take the log-softmax of ", ToString(x));
  const int64_t multiplier = node.Int("input_multiplier");
  const int64_t shift = node.Int("input_shift");
  QMILL_REQUIRE(
      node.Has("input_multiplier") && multiplier >= 0 &&
          multiplier <= INT32_MAX && shift >= 2 && shift <= 62,
      "integers need a Q31 input_multiplier, and an input_shift from 2 to 62");
  return InferOutputStage(node, {ScalarType::kInt32, x.shape});
}

// kOne / 2^octaves, by the series of e^-x for the fraction.
int64_t Decay(int64_t octaves) {
  if (octaves >> kFractionBits > 30) return 0;
  const int64_t x = (octaves & 0xFFFF) * kLn2 >> kFractionBits;
  int64_t sum = kOne;
  for (int k = 7; k > 0; --k) sum = kOne - (sum * x >> 30) / k;
  return sum >> (octaves >> kFractionBits);
}

// The octaves by which `sum` is above kOne. Each squaring gives one more bit.
int64_t Octaves(int64_t sum) {
  int64_t octaves = std::bit_width(static_cast<uint64_t>(sum)) - 31;
  sum >>= octaves;
  for (int bit = 0; bit < kFractionBits; ++bit) {
    sum = sum * sum >> 30;
    octaves = 2 * octaves + (sum >> 31);
    sum >>= sum >> 31;
  }
  return octaves;
}

absl::Status EvaluateLogSoftmax(const Node& node, Inputs in, Outputs out) {
  if (IsFloat(in[0].scalar())) {
    const Range clip = ClipOf(node);
    MapLines<float>(
        node, in[0].ToFloats(), out[0], [&](const auto& line, auto& result) {
          const float max = std::ranges::max(line);
          double sum = 0;
          for (const float value : line) sum += std::exp(value - max);
          const auto log_sum = static_cast<float>(std::log(sum));
          for (size_t i = 0; i < line.size(); ++i) {
            result[i] =
                std::clamp<float>(line[i] - max - log_sum, clip.min, clip.max);
          }
        });
    return absl::OkStatus();
  }
  const FixedPoint ratio{node.Int("input_multiplier"), node.Int("input_shift")};
  Tensor wide({ScalarType::kInt32, out[0].shape()});
  MapLines<int64_t>(
      node, in[0].ToInts(), wide, [&](const Ints& line, Ints& below) {
        const int64_t max = std::ranges::max(line);
        int64_t sum = 0;
        for (size_t i = 0; i < line.size(); ++i) {
          below[i] = std::min(
              SingleRound(max - line[i], ratio.multiplier, ratio.shift), kOne);
          sum += Decay(below[i]);
        }
        const int64_t log_sum = Octaves(sum);
        for (int64_t& value : below) value = -value - log_sum;
      });
  StoreRequantized(node, ScalarType::kInt32, wide.ToInts(), out[0]);
  return absl::OkStatus();
}

// The same, in C.
constexpr char kHelpers[] =
    R"c(static int64_t qm_below(int32_t steps, int64_t multiplier, int shift) {
  const int64_t octaves = (((steps * multiplier) >> (shift - 1)) + 1) >> 1;
  return octaves < 1 << 30 ? octaves : 1 << 30;
}

static int64_t qm_decay(int64_t octaves) {
  const int64_t x = (octaves & 0xFFFF) * 744261118 >> 16;
  int64_t sum = 1 << 30;
  if (octaves >> 16 > 30) return 0;
  for (int k = 7; k > 0; --k) sum = (1 << 30) - (int32_t)(sum * x >> 30) / k;
  return sum >> (octaves >> 16);
}

static int64_t qm_octaves(int64_t sum) {
  int64_t octaves = 0;
  for (; sum >> 31 != 0; sum >>= 1) ++octaves;
  for (int bit = 0; bit < 16; ++bit) {
    sum = sum * sum >> 30;
    octaves = 2 * octaves + (sum >> 31);
    sum >>= sum >> 31;
  }
  return octaves;
}
)c";

absl::StatusOr<CFunction> EmitLogSoftmax(const Node& node) {
  QMILL_REQUIRE(!IsFloat(node.scalar()), "it has no log_softmax of ",
                NameOf(node.scalar()));
  constexpr char kBody[] =
      R"c(for (int32_t line = 0; line < %1$d * %3$d; ++line) {
  const int32_t first = line / %3$d * %2$d * %3$d + line %% %3$d;
  const int32_t end = first + %2$d * %3$d;
  int32_t max = x0[first];
  int64_t sum = 0;
  for (int32_t i = first; i < end; i += %3$d) max = x0[i] > max ? x0[i] : max;
  for (int32_t i = first; i < end; i += %3$d) {
    sum += qm_decay(qm_below(max - x0[i], %4$d, %5$d));
  }
  sum = qm_octaves(sum);
  for (int32_t i = first; i < end; i += %3$d) {
    QM_STORE(i, (int32_t)(-qm_below(max - x0[i], %4$d, %5$d) - sum));
  }
})c";
  const auto [outer, size, inner] = SplitAt(node.shape(), node.Int("axis"));
  return CFunction{
      absl::StrFormat(kBody, outer, size, inner, node.Int("input_multiplier"),
                      node.Int("input_shift")),
      kHelpers};
}

NodeOr LowerLogSoftmax(const Node& node, const Operands& operands,
                       GraphBuilder& builder) {
  const double step = std::ldexp(std::numbers::ln2, -kFractionBits);
  const FixedPoint ratio =
      FixedPoint::FromRatio(operands[0]->tensor().quantization.scale() / step);
  return builder.Op("log_softmax", {operands[0]},
                    {{"axis", node.Int("axis")},
                     {"input_multiplier", ratio.multiplier},
                     {"input_shift", ratio.shift}},
                    Quantization::PerTensor(step));
}

std::optional<NodeSpec> FloatLogSoftmax(const Node& node) {
  return NodeSpec{.op = "log_softmax",
                  .attributes = {{"axis", node.Int("axis")}}};
}

NodeOr DecomposeLogSoftmax(const Node& node, GraphBuilder& builder) {
  if (!IsFloat(node.scalar())) return nullptr;
  const Pieces p(builder);
  const Node* x = &node.operand(0);
  const Attributes line = {{"axes", Ints{node.Int("axis")}}};
  const NodeOr shifted = p("sub", {x, p("reduce_max", {x}, line)});
  const NodeOr sum = p("reduce_sum", {p("exp", {shifted})}, line);
  return p.Clip(p("sub", {shifted, p("log", {sum})}), ClipOf(node));
}

// x, if `node` is x less its own maximum over `axes`; else `node`.
const Node* Unshifted(const Node* node, const Ints& axes, Rewriter& rewriter) {
  if (!node->Is("sub") || node->Has("clip")) return node;
  const Node& max = node->operand(1);
  if (!max.Is("reduce_max") || max.IntList("axes") != axes ||
      &max.operand(0) != &node->operand(0))
    return node;
  rewriter.Absorb(*node);
  rewriter.Absorb(max);
  return &node->operand(0);
}

// log(softmax(x)), or x - log(sum(exp(x))).
NodeOr FindLogSoftmax(const Node& end, Rewriter& rewriter) {
  const Node& log = end.Is("sub") ? end.operand(1) : end;
  if (!IsFloat32(end) || end.Has("clip") || !log.Is("log")) return nullptr;
  const Node& argument = log.operand(0);
  if (&log == &end) {
    if (!argument.Is("softmax")) return nullptr;
    rewriter.Absorb(argument);
    return rewriter.Op("log_softmax", {&argument.operand(0)},
                       {{"axis", argument.Int("axis")}});
  }
  if (!argument.Is("reduce_sum") || !argument.operand(0).Is("exp"))
    return nullptr;
  const Node& powers = argument.operand(0);
  const Ints& axes = argument.IntList("axes");
  if (&powers.operand(0) != &end.operand(0)) {
    return NearMiss("it sums the powers of another tensor, ",
                    powers.operand(0).Describe());
  }
  if (axes.size() != 1) return NearMiss("it sums over ", axes.size(), " axes");
  for (const Node* piece : {&log, &argument, &powers}) rewriter.Absorb(*piece);
  return rewriter.Op("log_softmax",
                     {Unshifted(&end.operand(0), axes, rewriter)},
                     {{"axis", axes[0]}});
}

}  // namespace

void AddLogSoftmax(Registrar& registrar) {
  registrar.AddOp("log_softmax")
      .Summary("The logarithm of softmax")
      .Input("x")
      .RequiredAttr("axis", 0, AttributeRole::kAxes)
      .Attr("input_multiplier", 0)
      .Attr("input_shift", 31)
      .Traits(kPure | kPermutable | kOutputStage)
      .Infer(InferLogSoftmax)
      .Attach(Evaluate{EvaluateLogSoftmax})
      .Attach(Decompose{DecomposeLogSoftmax})
      .Attach(Recognizer{{"log", "sub"}, FindLogSoftmax})
      .Attach(QuantRule{.kind = QuantRule::Kind::kCustom,
                        .lower = LowerLogSoftmax,
                        .float_at_output = true})
      .Attach(FloatForm{FloatLogSoftmax})
      .Attach(EmitC{EmitLogSoftmax});
}

}  // namespace qmill
