// Rotary position embedding: channel c and the one half a row on turn as a
// pair.

#include "ops/pieces.h"

namespace qmill {
namespace {

absl::StatusOr<Type> InferRotary(const Node& node) {
  const TensorType& x = node.operand(0).tensor();
  const TensorType& cos = node.operand(1).tensor();
  QMILL_REQUIRE(
      IsFloat(x.scalar) && x.rank() > 0 && x.channels() % 2 == 0 &&
          cos.scalar == x.scalar && cos == node.operand(2).tensor() &&
          cos.channels() == x.channels() &&
          BroadcastShapes(x.shape, cos.shape).value_or(Shape{}) == x.shape,
      "expected floats in rows of even length, and as many cosines and sines "
      "for each");
  return x;
}

NodeOr DecomposeRotary(const Node& node, GraphBuilder& builder) {
  const Pieces p(builder);
  const Node* x = &node.operand(0);
  const int64_t axis = x->tensor().rank() - 1;
  const int64_t half = x->tensor().channels() / 2;
  const NodeOr straight = p("mul", {x, &node.operand(1)});
  const NodeOr first = p.Slice(x, axis, 0, half);
  const NodeOr turned =
      p("concat", {p("neg", {p.Slice(x, axis, half, half)}), first},
        {{"axis", axis}});
  return p("add", {straight, p("mul", {turned, &node.operand(2)})});
}

bool IsHalfOf(const Node& part, const Node& x, int64_t which) {
  if (!part.Is("slice") || &part.operand(0) != &x) return false;
  Shape shape = x.shape();
  Ints begin(shape.size());
  begin.back() = which * (shape.back() /= 2);
  return part.shape() == shape && part.IntList("begin") == begin &&
         part.IntList("steps") == Ints(shape.size(), 1);
}

NodeOr FindRotary(const Node& end, Rewriter& rewriter) {
  const auto is_plain = [&](const Node& node, const char* op) {
    return node.Is(op) && IsFloat32(node) && !node.Has("clip") &&
           (&node == &end || rewriter.HasOneUse(node));
  };
  const Node& straight = end.operand(0);
  const Node& crossed = end.operand(1);
  if (!is_plain(end, "add") || !is_plain(straight, "mul") ||
      !is_plain(crossed, "mul"))
    return nullptr;
  const Node& x = straight.operand(0);
  const Node& turned = crossed.operand(0);
  if (!is_plain(turned, "concat") || turned.operands().size() != 2 ||
      turned.shape() != x.shape() ||
      turned.Int("axis") != x.tensor().rank() - 1 ||
      !is_plain(turned.operand(0), "neg") ||
      !IsHalfOf(turned.operand(0).operand(0), x, 1) ||
      !IsHalfOf(turned.operand(1), x, 0))
    return nullptr;
  return rewriter.Op("rotary", {&x, &straight.operand(1), &crossed.operand(1)})
      .value_or(nullptr);
}

}  // namespace

void AddRotary(Registrar& registrar) {
  registrar.AddOp("rotary")
      .Summary(
          "x * cos + concat(-second half, first half) * sin, along the last "
          "axis")
      .Input("x")
      .Input("cos")
      .Input("sin")
      .Traits(kPure)
      .Infer(InferRotary)
      .Attach(Decompose{DecomposeRotary})
      .Attach(Recognizer{{"add"}, FindRotary});
}

}  // namespace qmill
