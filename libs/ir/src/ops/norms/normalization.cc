#include "ops/norms/normalization.h"

#include <algorithm>
#include <bit>
#include <functional>

#include "absl/strings/str_format.h"
#include "ops/pieces.h"

namespace qmill {
namespace {

// The integer form's sums of squares must fit in 64 bits.
constexpr int64_t kMaxEpsilonSteps = int64_t{1} << 58;

struct Norm {
  Norm(NormKind kind, const Node& node)
      : centers(kind.centers),
        axes(kind.has_axes ? node.IntList("axes")
                           : Ints{node.operand(0).tensor().rank() - 1}),
        lines(node.operand(0).shape()),
        line(lines.size(), 1),
        strides(DenseStrides(lines)),
        gain_strides(BroadcastStrides(node.operand(1).shape(), lines)) {
    for (const int64_t axis : axes) {
      line[axis] = node.operand(0).shape()[axis];
      lines[axis] = 1;
    }
  }

  // Calls visit(for_each) for each line. That calls its own argument with the
  // offset of each element of the line, and of its gain and bias.
  template <typename Visitor>
  void ForEachLine(Visitor visit) const {
    ForEachOffset(lines, strides, gain_strides, [&](int64_t x, int64_t gain) {
      visit([&](auto element) {
        ForEachOffset(line, strides, gain_strides,
                      [&](int64_t i, int64_t g) { element(x + i, gain + g); });
      });
    });
  }

  bool centers;
  Ints axes;
  // The shape of x, with size 1 along `axes`, and along all the others.
  Shape lines;
  Shape line;
  Strides strides;
  Strides gain_strides;
};

absl::Status CheckLength(NormKind kind, const Node& node, ScalarType type) {
  const int64_t count = Product(Norm(kind, node).line);
  QMILL_REQUIRE(kind.has_axes || count <= kMaxLayerNormRow, "a row of ", count,
                " is over the limit of ", kMaxLayerNormRow, " for integers");
  return CheckNormLength(count, type);
}

absl::StatusOr<Type> InferNorm(NormKind kind, const Node& node) {
  const TensorType& x = node.operand(0).tensor();
  const bool is_float = IsFloat(x.scalar);
  const ScalarType result = is_float ? x.scalar : ScalarType::kInt32;
  for (const int64_t axis : node.IntList("axes")) {
    QMILL_RETURN_IF_ERROR(CheckAxis(axis, x));
  }
  const int64_t count =
      kind.has_axes ? CountAlong(x.shape, node.IntList("axes")) : x.channels();
  QMILL_REQUIRE(x.rank() > 0 && count > 0 && (is_float || IsNarrow(x.scalar)),
                "cannot normalize ", ToString(x));
  const Shape shape = kind.has_axes ? node.operand(1).shape() : Shape{count};
  for (const int i : {1, 2}) {
    QMILL_REQUIRE(
        node.operand(i).scalar() == result && node.operand(i).shape() == shape,
        "the gain and the bias must be ", NameOf(result), ToString(shape));
  }
  QMILL_REQUIRE(BroadcastShapes(x.shape, shape).value_or(Shape{}) == x.shape,
                "a gain of ", ToString(shape), " does not broadcast to ",
                ToString(x.shape));
  if (!is_float) {
    QMILL_RETURN_IF_ERROR(CheckLength(kind, node, x.scalar));
    QMILL_RETURN_IF_ERROR(
        CheckZeroPoint(node.Int("input_zero_point"), x.scalar));
  }
  QMILL_REQUIRE(node.Int("epsilon_steps") >= 0 &&
                    node.Int("epsilon_steps") <= kMaxEpsilonSteps,
                "'epsilon_steps' must be from 0 to 2^58");
  return InferOutputStage(node, {result, x.shape});
}

std::vector<float> NormalizeFloats(const Norm& norm, double epsilon,
                                   Inputs in) {
  std::vector<float> x = in[0].ToFloats();
  const auto* gain = in[1].data<float>();
  const auto* bias = in[2].data<float>();
  const auto n = static_cast<double>(Product(norm.line));
  norm.ForEachLine([&](auto for_each) {
    double mean = 0;
    if (norm.centers) for_each([&](int64_t i, int64_t) { mean += x[i]; });
    mean /= n;
    double squares = 0;
    for_each(
        [&](int64_t i, int64_t) { squares += (x[i] - mean) * (x[i] - mean); });
    const double factor = 1 / std::sqrt(squares / n + epsilon);
    for_each([&](int64_t i, int64_t g) {
      x[i] = (x[i] - mean) * factor * gain[g] + bias[g];
    });
  });
  return x;
}

int64_t SquareRootDown(int64_t x) {
  auto root = static_cast<int64_t>(std::sqrt(static_cast<double>(x)));
  while (root * root > x) --root;
  while ((root + 1) * (root + 1) <= x) ++root;
  return root;
}

// Works on n times each deviation, which is whole. The sums are exact, so the
// divisor is never a rounded zero.
Ints NormalizeInts(const Norm& norm, int64_t epsilon, Ints x, Inputs in) {
  const auto* gain = in[1].data<int32_t>();
  const auto* bias = in[2].data<int32_t>();
  const int64_t n = Product(norm.line);
  norm.ForEachLine([&](auto for_each) {
    int64_t sum = 0;
    int64_t squares = 0;
    for_each([&](int64_t i, int64_t) {
      if (norm.centers) sum += x[i];
      squares += x[i] * x[i];
    });
    const auto divisor = NormDivisor::Of(n, sum, squares, epsilon);
    for_each([&](int64_t i, int64_t g) {
      const int64_t normalized = divisor.Divide(n * x[i] - sum);
      x[i] = SingleRound(normalized, gain[g], NormDivisor::kFractionBits) +
             bias[g];
    });
  });
  return x;
}

absl::Status EvaluateNorm(NormKind kind, const Node& node, Inputs in,
                          Outputs out) {
  const Norm norm(kind, node);
  if (IsFloat(in[0].scalar())) {
    StoreClipped(node, NormalizeFloats(norm, node.Float("epsilon"), in),
                 out[0]);
  } else {
    StoreRequantized(
        node, ScalarType::kInt32,
        NormalizeInts(norm, node.Int("epsilon_steps"),
                      Centered(in[0], node.Int("input_zero_point")), in),
        out[0]);
  }
  return absl::OkStatus();
}

bool IsAll(const Node& node, float value) {
  return node.constant() != nullptr &&
         std::ranges::count(node.constant()->ToFloats(), value) ==
             node.tensor().elements();
}

NodeOr DecomposeNorm(NormKind kind, const Node& node, GraphBuilder& builder) {
  if (!IsFloat(node.scalar())) return nullptr;
  const Pieces p(builder);
  const Attributes line = {{"axes", Norm(kind, node).axes}};
  NodeOr x = &node.operand(0);
  if (kind.centers) x = p("sub", {x, p("mean", {x}, line)});
  const NodeOr power = p("mean", {p("mul", {x, x})}, line);
  x = p("div", {x, p("sqrt", {p("add", {power, node.Float("epsilon")})})});
  if (!IsAll(node.operand(1), 1)) x = p("mul", {x, &node.operand(1)});
  if (!IsAll(node.operand(2), 0)) x = p("add", {x, &node.operand(2)});
  return p.Clip(x, ClipOf(node));
}

absl::Status CheckIntegerForm(NormKind kind, const Node& node,
                              ScalarType type) {
  QMILL_REQUIRE(node.operand(1).constant() != nullptr &&
                    node.operand(2).constant() != nullptr,
                "its gain or bias is not constant");
  return CheckLength(kind, node, type);
}

// The gain and the bias become int32 at the scale of the result.
NodeOr LowerNorm(NormKind kind, const Node& node, const Operands& operands,
                 GraphBuilder& builder) {
  const std::vector<float> gain = node.operand(1).constant()->ToFloats();
  const std::vector<float> bias = node.operand(2).constant()->ToFloats();
  const Norm norm(kind, node);
  const auto n = static_cast<double>(Product(norm.line));
  // No value lies more than sqrt(n) deviations from its mean.
  double largest = 0x1p-20;
  for (size_t i = 0; i < gain.size(); ++i) {
    largest = std::max(largest,
                       std::fabs(gain[i]) * std::sqrt(n) + std::fabs(bias[i]));
  }
  const auto scale =
      Quantization::PerTensor(std::ldexp(1.0, std::ilogb(largest) - 27));
  const TensorType type{ScalarType::kInt32, node.operand(1).shape(), scale};
  const Quantization& x = operands[0]->tensor().quantization;
  const double steps_per_unit = n / x.scale();
  const double epsilon = std::clamp<double>(
      node.Float("epsilon") * steps_per_unit * steps_per_unit, 0,
      kMaxEpsilonSteps);
  Attributes attributes = {{"epsilon_steps", std::llround(epsilon)}};
  if (kind.has_axes) attributes["axes"] = norm.axes;
  if (!kind.centers) attributes["input_zero_point"] = x.zero_point();
  return builder.Op(
      node.op().name(),
      {operands[0], builder.Constant(Tensor::FromReal(type, gain)),
       builder.Constant(Tensor::FromReal(type, bias))},
      std::move(attributes), scale);
}

std::optional<NodeSpec> FloatNorm(NormKind kind, const Node& node) {
  const Norm norm(kind, node);
  const double step =
      node.operand(0).tensor().quantization.scale() / Product(norm.line);
  const int64_t steps = std::max<int64_t>(node.Int("epsilon_steps"), 1);
  NodeSpec spec{.op = node.op().name(),
                .attributes = {{"epsilon", steps * step * step}}};
  if (kind.has_axes) spec.attributes["axes"] = norm.axes;
  return spec;
}

// NormalizeInts, in C.
constexpr char kHelpers[] = R"c(typedef struct {
  int64_t sum, factor, deviation;
} qm_norm;

static qm_norm qm_norm_of(int64_t n, int64_t sum, int64_t squares,
                          int64_t epsilon) {
  qm_norm norm = {0, 1 << 16, 0};
  int64_t variance = n * squares - sum * sum + epsilon;
  norm.sum = sum;
  if (variance < 1) variance = 1;
  for (; variance >> 59 == 0; variance *= 4) norm.factor *= 2;
  for (int64_t bit = 1 << 30; bit > 0; bit >>= 1) {
    const int64_t root = norm.deviation + bit;
    if (root * root <= variance) norm.deviation = root;
  }
  return norm;
}

static int32_t qm_normalized(const qm_norm *norm, int64_t n_times_x,
                             int32_t gain, int32_t bias) {
  const int64_t x = (n_times_x - norm->sum) * norm->factor;
  const int64_t half = norm->deviation / 2;
  const int64_t normalized = (x >= 0 ? x + half : x - half) / norm->deviation;
  return (int32_t)(((normalized * gain + (1 << 15)) >> 16) + bias);
}
)c";

absl::StatusOr<CFunction> EmitNorm(NormKind kind, const Node& node) {
  QMILL_REQUIRE(!IsFloat(node.scalar()), "it has no ", node.op().name(), " of ",
                NameOf(node.scalar()));
  const Norm norm(kind, node);
  std::string over_lines;
  std::string over_line;
  std::string at = "0";
  std::string gain_at = "0";
  for (size_t i = 0; i < norm.line.size(); ++i) {
    const int64_t size = norm.line[i] * norm.lines[i];
    if (size == 1) continue;
    absl::StrAppendFormat(norm.line[i] > 1 ? &over_line : &over_lines,
                          "for (int32_t i%d = 0; i%d < %d; ++i%d) ", i, i, size,
                          i);
    absl::StrAppend(&at, " + i", i, " * ", norm.strides[i]);
    absl::StrAppend(&gain_at, " + i", i, " * ", norm.gain_strides[i]);
  }
  constexpr char kBody[] = R"c(%1$s{
  const int64_t n = %5$d, zero = %6$d;
  int64_t sum = 0, squares = 0;
  qm_norm norm;
  %2$s{
    const int64_t x = x0[%3$s] - zero;
    sum += x;
    squares += x * x;
  }
  norm = qm_norm_of(n, sum * %7$d, squares, %8$d);
  %2$s{
    const int32_t i = %3$s, g = %4$s;
    QM_STORE(i, qm_normalized(&norm, n * (x0[i] - zero), x1[g], x2[g]));
  }
})c";
  return CFunction{
      absl::StrFormat(kBody, over_lines, over_line, at, gain_at,
                      Product(norm.line), node.Int("input_zero_point"),
                      kind.centers ? 1 : 0, node.Int("epsilon_steps")),
      kHelpers};
}

}  // namespace

NormDivisor NormDivisor::Of(int64_t n, int64_t sum, int64_t squares,
                            int64_t epsilon) {
  const int64_t variance =
      std::max<int64_t>(n * squares - sum * sum + epsilon, 1);
  // Scaling up first keeps 30 bits in the root, however small the variance.
  const int shift = (61 - std::bit_width(static_cast<uint64_t>(variance))) / 2;
  return {shift + kFractionBits, SquareRootDown(variance << 2 * shift)};
}

int64_t CountAlong(const Shape& x, const Ints& axes) {
  Shape line(x.size(), 1);
  for (const int64_t axis : axes) line[axis] = x[axis];
  return Product(line);
}

absl::Status CheckNormLength(int64_t count, ScalarType type) {
  const int64_t most = type == ScalarType::kInt16 ? 1 << 15 : 1 << 21;
  QMILL_REQUIRE(count <= most, "it normalizes ", count,
                " values together, over the limit of ", most, " for ",
                NameOf(type));
  return absl::OkStatus();
}

NodeOr PlainNorm(const char* op, const Node* x, const Ints& axes,
                 double epsilon, float gain, GraphBuilder& builder) {
  return Pieces(builder)(op, {x, gain, 0.0},
                         {{"axes", axes}, {"epsilon", epsilon}});
}

OpDef& AddNorm(Registrar& registrar, const char* name, NormKind kind) {
  OpDef& op = registrar.AddOp(name).Input("x").Input("gain").Input("bias");
  if (kind.has_axes) {
    op.RequiredAttr("axes", Ints{}, AttributeRole::kAxes).Traits(kPermutable);
  }
  if (!kind.centers) op.Attr("input_zero_point", 0);
  return op.Attr("epsilon", 1e-5)
      .Attr("epsilon_steps", 0)
      .Traits(kPure | kOutputStage)
      .Infer(std::bind_front(InferNorm, kind))
      .Attach(Evaluate{std::bind_front(EvaluateNorm, kind)})
      .Attach(Decompose{std::bind_front(DecomposeNorm, kind)})
      .Attach(QuantRule{.kind = QuantRule::Kind::kCustom,
                        .lower = std::bind_front(LowerNorm, kind),
                        .check = std::bind_front(CheckIntegerForm, kind)})
      .Attach(AbsorbsAffine{.broadcasts = kind.has_axes})
      .Attach(FloatForm{std::bind_front(FloatNorm, kind)})
      .Attach(EmitC{std::bind_front(EmitNorm, kind)});
}

}  // namespace qmill
