// The size of a complex number, as in a spectrum. Its squares would need twice
// the bits of its operands, so in integers it is one step.

#include "absl/strings/str_format.h"
#include "ops/pieces.h"
#include "qmill/ir/requantization.h"

namespace qmill {
namespace {

// Of the integer result, before its output stage.
constexpr int kFractionBits = 7;

absl::StatusOr<Type> InferHypot(const Node& node) {
  const TensorType& a = node.operand(0).tensor();
  const TensorType& b = node.operand(1).tensor();
  QMILL_REQUIRE(a.scalar == b.scalar && a.shape == b.shape &&
                    (IsFloat(a.scalar) || IsNarrow(a.scalar)),
                "expected floats or narrow integers of one type and shape");
  if (IsFloat(a.scalar)) return InferOutputStage(node, a);
  const Ints& zero_points = node.IntList("input_zero_points");
  QMILL_REQUIRE(zero_points.size() == 2, "expected two zero points");
  for (const int64_t zero_point : zero_points)
    QMILL_RETURN_IF_ERROR(CheckZeroPoint(zero_point, a.scalar));
  return InferOutputStage(node, {ScalarType::kInt32, a.shape});
}

absl::Status EvaluateHypot(const Node& node, Inputs in, Outputs out) {
  if (IsFloat(in[0].scalar())) {
    std::vector<float> sizes = in[0].ToFloats();
    for (const auto* b = in[1].data<float>(); float& a : sizes) {
      a = std::sqrt(a * a + *b * *b);
      ++b;
    }
    StoreClipped(node, std::move(sizes), out[0]);
    return absl::OkStatus();
  }
  Ints sizes = Centered(in[0], node.IntList("input_zero_points")[0]);
  const Ints b = Centered(in[1], node.IntList("input_zero_points")[1]);
  for (size_t i = 0; i < sizes.size(); ++i) {
    // Under 2^48, so that the root of a double cuts to the right whole number.
    const int64_t squares = (sizes[i] * sizes[i] + b[i] * b[i])
                            << 2 * kFractionBits;
    sizes[i] = static_cast<int64_t>(std::sqrt(static_cast<double>(squares)));
  }
  StoreRequantized(node, ScalarType::kInt32, std::move(sizes), out[0]);
  return absl::OkStatus();
}

absl::StatusOr<CFunction> EmitHypot(const Node& node) {
  QMILL_REQUIRE(!IsFloat(node.scalar()), "its floats are computed in pieces");
  const Ints& zero_points = node.IntList("input_zero_points");
  return CFunction{absl::StrFormat(
      "for (int32_t i = 0; i < %d; ++i) {\n"
      "  const int64_t a = x0[i] - (%d), b = x1[i] - (%d);\n"
      "  const int64_t squares = (a * a + b * b) << %d;\n"
      "  int32_t root = 0;\n"
      "  for (int32_t bit = 1 << 23; bit > 0; bit >>= 1) {\n"
      "    if ((int64_t)(root + bit) * (root + bit) <= squares) root += bit;\n"
      "  }\n"
      "  QM_STORE(i, root);\n"
      "}",
      node.tensor().elements(), zero_points[0], zero_points[1],
      2 * kFractionBits)};
}

NodeOr DecomposeHypot(const Node& node, GraphBuilder& builder) {
  if (!IsFloat(node.scalar())) return nullptr;
  const Pieces p(builder);
  const auto square = [&](int64_t i) {
    return p("mul", {&node.operand(i), &node.operand(i)});
  };
  return p.Clip(p("sqrt", {p("add", {square(0), square(1)})}), ClipOf(node));
}

// Both operands take the coarser of their scales.
NodeOr LowerHypot(const Node&, const Operands& given, GraphBuilder& builder) {
  Operands operands = given;
  const auto scale_of = [](const Node* x) {
    return x->tensor().quantization.scale();
  };
  const double scale = std::max(scale_of(given[0]), scale_of(given[1]));
  Ints zero_points;
  for (const Node*& x : operands) {
    TensorType type = x->tensor();
    zero_points.push_back(type.quantization.zero_point());
    if (scale_of(x) == scale) continue;
    type.quantization.scales = {scale};
    QMILL_ASSIGN_OR_RETURN(const Requantization stage,
                           Requantization::Between(x->tensor(), type));
    QMILL_ASSIGN_OR_RETURN(x, builder.Requantize(x, stage));
  }
  return builder.Add(
      {"hypot",
       operands,
       {{"input_zero_points", zero_points}},
       Quantization::PerTensor(std::ldexp(scale, -kFractionBits))});
}

// Null unless the node is a square that nothing else reads.
const Node* RootOfSquare(const Node& square, const Rewriter& rewriter) {
  if (square.Has("clip") || !rewriter.HasOneUse(square)) return nullptr;
  const bool is_square =
      (square.Is("mul") && &square.operand(0) == &square.operand(1)) ||
      (square.Is("pow") && ScalarValue(square.operand(1)) == 2);
  return is_square && square.operand(0).shape() == square.shape()
             ? &square.operand(0)
             : nullptr;
}

NodeOr FindHypot(const Node& root, Rewriter& rewriter) {
  const Node& sum = root.operand(0);
  if (!IsFloat32(root) || !sum.Is("add") || sum.Has("clip") ||
      !rewriter.HasOneUse(sum))
    return nullptr;
  const Node* a = RootOfSquare(sum.operand(0), rewriter);
  const Node* b = RootOfSquare(sum.operand(1), rewriter);
  if (a == nullptr || b == nullptr || a->shape() != b->shape()) return nullptr;
  for (const Node* piece : {&sum, &sum.operand(1), &sum.operand(0)})
    rewriter.Absorb(*piece);
  return rewriter.Op("hypot", {a, b});
}

}  // namespace

void AddHypot(Registrar& registrar) {
  registrar.AddOp("hypot")
      .Summary("sqrt(a^2 + b^2)")
      .Input("a")
      .Input("b")
      .Attr("input_zero_points", Ints{})
      .Traits(kPure | kElementwise | kPermutable | kOutputStage)
      .Infer(InferHypot)
      .Attach(Evaluate{EvaluateHypot})
      .Attach(EmitC{EmitHypot})
      .Attach(Decompose{DecomposeHypot})
      .Attach(Recognizer{{"sqrt"}, FindHypot})
      .Attach(FloatForm{[](const Node&) { return NodeSpec{.op = "hypot"}; }})
      .Attach(QuantRule::Custom(LowerHypot));
}

}  // namespace qmill
