#include "ops/norms/norm_pieces.h"
#include "ops/norms/normalization.h"
#include "ops/pieces.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferL2Norm(const Node& node) {
  const TensorType& x = node.operand(0).tensor();
  QMILL_REQUIRE(IsFloat(x.scalar), "expected a float, not ", NameOf(x.scalar));
  for (const int64_t axis : node.IntList("axes")) {
    QMILL_RETURN_IF_ERROR(CheckAxis(axis, x));
  }
  QMILL_REQUIRE(node.Float("floor") >= 0, "the floor is negative");
  return x;
}

NodeOr DecomposeL2Norm(const Node& node, GraphBuilder& builder) {
  const Pieces p(builder);
  const Node* x = &node.operand(0);
  NodeOr length = p("sqrt", {p("reduce_sum", {p("mul", {x, x})},
                               {{"axes", node.IntList("axes")}})});
  if (node.Float("floor") > 0)
    length = p("clip", {length}, {{"min", node.Float("floor")}});
  return p("div", {x, length});
}

NodeOr FindL2Norm(const Node& end, Rewriter& rewriter) {
  const auto norm = NormPieces::Find(end).value_or(std::nullopt);
  if (!norm || !norm->sums || norm->epsilon) return nullptr;
  norm->AbsorbInto(rewriter);
  return rewriter.Op("l2_norm", {norm->x},
                     {{"axes", norm->axes}, {"floor", norm->floor}});
}

// Integers are 0 or at least a step long, so a usual floor never counts.
absl::Status CheckIntegerForm(const Node& node, ScalarType type) {
  constexpr double kLargestFloor = 1e-4;
  QMILL_REQUIRE(node.Float("floor") <= kLargestFloor, "its floor is over ",
                kLargestFloor);
  QMILL_REQUIRE(node.tensor().elements() > 0, "it is empty");
  return CheckNormLength(CountAlong(node.shape(), node.IntList("axes")), type);
}

// An RMS norm with a gain of 1 / sqrt(n).
NodeOr LowerL2Norm(const Node& node, const Operands& operands,
                   GraphBuilder& builder) {
  const Ints& axes = node.IntList("axes");
  const double count = CountAlong(node.shape(), axes);
  GraphBuilder scratch(builder.registry());
  QMILL_ASSIGN_OR_RETURN(const Node* x, scratch.Placeholder("x", node.type()));
  QMILL_ASSIGN_OR_RETURN(
      const Node* rms,
      PlainNorm("rms_norm", x, axes, 0, 1 / std::sqrt(count), scratch));
  return rms->op().Find<QuantRule>()->lower(*rms, operands, builder);
}

}  // namespace

void AddL2Norm(Registrar& registrar) {
  registrar.AddOp("l2_norm")
      .Summary("x / max(sqrt(sum(x * x)), floor), over any axes")
      .Input("x")
      .RequiredAttr("axes", Ints{}, AttributeRole::kAxes)
      .Attr("floor", 0.0)
      .Traits(kPure | kPermutable)
      .Infer(InferL2Norm)
      .Attach(Decompose{DecomposeL2Norm})
      .Attach(Recognizer{NormPieces::Ends(), FindL2Norm})
      .Attach(QuantRule{.kind = QuantRule::Kind::kCustom,
                        .lower = LowerL2Norm,
                        .check = CheckIntegerForm});
}

}  // namespace qmill
