// A view of instance_norm, with the channels split into groups. It quantizes
// and exports as that. Whole, it lets transposes pass, and takes in a gain by
// channel.

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "ops/pieces.h"

namespace qmill {
namespace {

Shape WithRank(Shape shape, size_t rank) {
  shape.insert(shape.begin(), rank - std::min(rank, shape.size()), 1);
  return shape;
}

// With `axis` as two. A size of 1 broadcasts along both.
Shape Split(Shape shape, int64_t axis, int64_t groups) {
  if (shape[axis] == 1) groups = 1;
  shape[axis] /= groups;
  shape.insert(shape.begin() + axis, groups);
  return shape;
}

NodeOr DecomposeGroupNorm(const Node& node, GraphBuilder& builder) {
  const TensorType& x = node.operand(0).tensor();
  const int64_t axis = node.Int("axis");
  const int64_t groups = node.Int("groups");
  QMILL_REQUIRE(IsFloat(x.scalar), "expected a float, not ", NameOf(x.scalar));
  QMILL_RETURN_IF_ERROR(CheckAxis(axis, x));
  QMILL_REQUIRE(groups > 0 && x.shape[axis] % groups == 0, x.shape[axis],
                " channels do not make ", groups, " groups");
  Ints axes = {axis + 1};
  for (const int64_t other : node.IntList("axes")) {
    QMILL_RETURN_IF_ERROR(CheckAxis(other, x));
    QMILL_REQUIRE(other != axis, "'axes' must leave out the channels");
    axes.push_back(other < axis ? other : other + 1);
  }
  std::ranges::sort(axes);

  const Pieces p(builder);
  NodeSpec norm = Rewriter::Like(node);
  norm.op = "instance_norm";
  norm.attributes.erase("axis");
  norm.attributes.erase("groups");
  norm.attributes["axes"] = std::move(axes);
  for (const Node*& operand : norm.operands) {
    const Shape shape = WithRank(operand->shape(), x.rank());
    QMILL_ASSIGN_OR_RETURN(operand,
                           p.Reshape(operand, Split(shape, axis, groups)));
  }
  return p.Reshape(builder.Add(std::move(norm)), x.shape);
}

// The one value of all elements of a constant.
std::optional<float> UniformValue(const Node& node) {
  if (node.constant() == nullptr || node.constant()->size() == 0) return {};
  const auto [least, most] = std::ranges::minmax(node.constant()->ToFloats());
  return least == most ? std::optional(least) : std::nullopt;
}

// PyTorch writes an instance norm with gains of 1 and biases of 0.
bool ChangesNothing(const Node& node) {
  return (node.Is("mul") || node.Is("add")) && !node.Has("clip") &&
         node.shape() == node.operand(0).shape() &&
         UniformValue(node.operand(1)) == (node.Is("mul") ? 1 : 0);
}

// Operand `i` of the norm, its gain or its bias, for the channels on `axis`
// before they were split. Null if it is not by channel.
NodeOr Joined(const Node& norm, int i, int64_t axis, bool is_split,
              Rewriter& rewriter) {
  if (UniformValue(norm.operand(1)) && UniformValue(norm.operand(2))) {
    return rewriter.Constant(
        Tensor::FromFloats({}, {UniformValue(norm.operand(i)).value_or(0)}));
  }
  Shape shape = WithRank(norm.operand(i).shape(), norm.shape().size());
  const int64_t channels = shape[axis] * shape[axis + 1];
  if (!is_split || (channels > 1 &&
                    channels != norm.shape()[axis] * norm.shape()[axis + 1])) {
    return nullptr;
  }
  shape.erase(shape.begin() + axis);
  shape[axis] = channels;
  return Pieces(rewriter).Reshape(&norm.operand(i), std::move(shape));
}

// A norm between two reshapes. The first splits the channels, and may also
// flatten all that comes after the groups.
NodeOr FindGroupNorm(const Node& end, Rewriter& rewriter) {
  Operands pieces = {&end.operand(0)};
  while (ChangesNothing(*pieces.back()))
    pieces.push_back(&pieces.back()->operand(0));
  const Node& norm = *pieces.back();
  if (!IsFloat32(end) ||
      (!norm.Is("instance_norm") && !norm.Is("layer_norm")) ||
      !norm.operand(0).Is("reshape") ||
      norm.operand(0).operand(0).type() != end.type()) {
    return nullptr;
  }
  const Shape& whole = end.shape();
  const Shape& seen = norm.shape();
  const int64_t axis = std::ranges::mismatch(whole, seen).in1 - whole.begin();
  if (axis == std::ssize(whole) || axis + 1 >= std::ssize(seen) ||
      seen[axis] == 0 || whole[axis] % seen[axis] != 0) {
    return nullptr;
  }
  const Ints over =
      norm.Has("axes") ? norm.IntList("axes") : Ints{std::ssize(seen) - 1};
  const auto spans = [&](int64_t i) { return std::ranges::count(over, i) > 0; };
  const bool is_split = seen == Split(whole, axis, seen[axis]);
  bool fits = !spans(axis) && spans(axis + 1);
  for (int64_t i = axis + 1; !is_split && i < std::ssize(seen); ++i)
    fits = fits && spans(i);
  if (!fits) return NearMiss("it does not normalize each group as a whole");

  NodeSpec spec = Rewriter::Like(norm);
  Ints axes;
  for (int64_t i = 0; i < std::ssize(whole); ++i) {
    if (i < axis ? spans(i) : i > axis && (!is_split || spans(i + 1)))
      axes.push_back(i);
  }
  spec.op = "group_norm";
  spec.attributes["axes"] = std::move(axes);
  spec.attributes.insert({{"axis", axis}, {"groups", seen[axis]}});
  spec.attributes.erase("epsilon_steps");
  spec.operands[0] = &norm.operand(0).operand(0);
  for (const int i : {1, 2}) {
    QMILL_ASSIGN_OR_RETURN(spec.operands[i],
                           Joined(norm, i, axis, is_split, rewriter));
    if (spec.operands[i] == nullptr)
      return NearMiss("its gain is not by channel");
  }
  pieces.push_back(&norm.operand(0));
  for (const Node* piece : pieces) rewriter.Absorb(*piece);
  return rewriter.Add(std::move(spec));
}

}  // namespace

void AddGroupNorm(Registrar& registrar) {
  registrar.AddOp("group_norm")
      .Summary(
          "An instance_norm over `axes` and each group of the channels on "
          "`axis`")
      .Input("x")
      .Input("gain")
      .Input("bias")
      .RequiredAttr("axis", 0, AttributeRole::kAxes)
      .RequiredAttr("axes", Ints{}, AttributeRole::kAxes)
      .RequiredAttr("groups", 1)
      .Attr("epsilon", 1e-5)
      .Traits(kPure | kPermutable | kOutputStage)
      .Attach(Decompose{DecomposeGroupNorm})
      .Attach(Recognizer{{"reshape"}, FindGroupNorm})
      .Attach(AbsorbsAffine{.broadcasts = true});
}

}  // namespace qmill
