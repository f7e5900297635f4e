#include "ops/norms/norm_pieces.h"

#include <algorithm>

namespace qmill {
namespace {

bool IsPlain(const Node& node, const char* op) {
  return node.Is(op) && !node.Has("clip");
}

bool IsPower(const Node& node, float exponent) {
  return node.Is("pow") && ScalarValue(node.operand(1)) == exponent;
}

// Steps back from the end of a norm, and notes the nodes that it passes.
class Walk {
 public:
  Walk(const Node& start, Operands& passed) : at_(&start), passed_(passed) {}

  const Node& at() const { return *at_; }

  // Each steps to an operand if the node is such a one.
  bool Past(bool is_such, int operand = 0) {
    if (!is_such) return false;
    passed_.push_back(at_);
    at_ = &at_->operand(operand);
    return true;
  }
  bool PastRoot() { return Past(at_->Is("sqrt") || IsPower(*at_, 0.5F)); }
  bool PastReciprocal() {
    return Past(at_->Is("reciprocal") || IsPower(*at_, -1)) ||
           Past(at_->Is("div") && ScalarValue(at_->operand(0)) == 1, 1);
  }
  bool PastSquare() {
    return Past(IsPower(*at_, 2) ||
                (IsPlain(*at_, "mul") && &at_->operand(0) == &at_->operand(1)));
  }
  // Gives the constant that `op` combines the rest with.
  std::optional<double> PastScalar(const char* op) {
    if (!IsPlain(*at_, op)) return std::nullopt;
    const int side = at_->operand(0).constant() != nullptr ? 1 : 0;
    const std::optional<float> value = ScalarValue(at_->operand(1 - side));
    Past(value.has_value(), side);
    return value;
  }
  // Gives the least value that it lets through, or 0.
  double PastFloor() {
    const double least = at_->Float("min");
    if (Past(at_->Is("clip") &&
             at_->Float("max") >= RangeOf(ScalarType::kFloat32).max)) {
      return std::max(least, 0.0);
    }
    return std::max(PastScalar("maximum").value_or(0), 0.0);
  }

 private:
  const Node* at_;
  Operands& passed_;
};

Ints SortedAxes(const Node& reduction) {
  Ints axes = reduction.IntList("axes");
  std::ranges::sort(axes);
  return axes;
}

// The tensor that `node` is, less its own mean over `axes`; or null.
const Node* Uncentered(const Node& node, const Ints& axes) {
  if (!IsPlain(node, "sub")) return nullptr;
  const Node& mean = node.operand(1);
  const bool is_own = IsPlain(mean, "mean") && SortedAxes(mean) == axes &&
                      &mean.operand(0) == &node.operand(0);
  return is_own ? &node.operand(0) : nullptr;
}

// With operand `side` of `end` as x.
absl::StatusOr<std::optional<NormPieces>> FindOn(const Node& end, int side) {
  NormPieces norm{.x = &end.operand(side)};
  Walk walk(end.operand(1 - side), norm.pieces);
  walk.Past(walk.at().Is("broadcast"));
  bool adds_to_root = false;
  norm.divides_by_root = end.Is("div") && end.operand(1).Is("sqrt");
  if (end.Is("div") || !walk.Past(IsPower(walk.at(), -0.5F))) {
    if (end.Is("mul") && !walk.PastReciprocal()) return std::nullopt;
    norm.floor = walk.PastFloor();
    adds_to_root = walk.PastScalar("add").has_value();
    if (!walk.PastRoot()) return std::nullopt;
  }
  norm.floor = std::max(norm.floor, std::sqrt(walk.PastFloor()));
  norm.epsilon = walk.PastScalar("add");
  norm.axes = SortedAxes(walk.at());
  norm.sums = walk.at().Is("reduce_sum");
  if (!walk.Past(norm.sums || IsPlain(walk.at(), "mean")) ||
      !walk.PastSquare()) {
    return std::nullopt;
  }
  // Some exporters take the mean off once for the variance, and once more.
  const Node* source = Uncentered(*norm.x, norm.axes);
  if (&walk.at() != norm.x &&
      (source == nullptr || source != Uncentered(walk.at(), norm.axes))) {
    return NearMiss("it divides by the size of another tensor, ",
                    walk.at().Describe());
  }
  if (adds_to_root)
    return NearMiss("it adds its epsilon after the square root");
  if (norm.floor > 0 && (!norm.sums || norm.epsilon)) {
    return NearMiss("it puts a floor under more than a plain sum of squares");
  }
  if (end.Has("clip") || norm.x->shape() != end.shape() ||
      end.tensor().elements() == 0) {
    return std::nullopt;
  }
  norm.divides_by_root = norm.divides_by_root && &walk.at() == norm.x;
  if (!norm.sums) norm.uncentered = source;
  return norm;
}

}  // namespace

absl::StatusOr<std::optional<NormPieces>> NormPieces::Find(const Node& end) {
  if (!IsFloat32(end)) return std::nullopt;
  absl::StatusOr<std::optional<NormPieces>> norm = FindOn(end, 0);
  return norm.ok() && !*norm && end.Is("mul") ? FindOn(end, 1) : norm;
}

bool NormPieces::IsPlainLayerNorm() const {
  return uncentered != nullptr && divides_by_root && epsilon &&
         axes == Ints{x->tensor().rank() - 1};
}

void NormPieces::AbsorbInto(Rewriter& rewriter) const {
  for (const Node* piece : pieces) rewriter.Absorb(*piece);
  if (uncentered == nullptr) return;
  rewriter.Absorb(*x);
  rewriter.Absorb(x->operand(1));
}

NodeOr NormPieces::AsLayerNorm(Rewriter& rewriter) const {
  const TensorType row{.shape = {x->tensor().channels()}};
  return rewriter.Op("layer_norm",
                     {uncentered,
                      rewriter.Constant(Tensor::FromFloats(
                          row, std::vector<float>(row.elements(), 1))),
                      rewriter.Constant(Tensor(row))},
                     {{"epsilon", epsilon.value_or(0)}});
}

}  // namespace qmill
