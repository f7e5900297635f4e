#include <algorithm>

#include "channel_selection.h"
#include "passes.h"
#include "qmill/ir/operators.h"

namespace qmill {
namespace {

Ints Inverse(const Ints& permutation) {
  Ints inverse(permutation.size());
  for (size_t i = 0; i < inverse.size(); ++i) inverse[permutation[i]] = i;
  return inverse;
}

Ints Picked(const Ints& from, const Ints& indices) {
  Ints picked;
  for (const int64_t index : indices) picked.push_back(from[index]);
  return picked;
}

Shape WithRank(Shape shape, size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

// One that gives its numbers no other scale.
bool IsPlainTranspose(const Node& node) {
  return node.Is("transpose") && node.spec().quantization.empty();
}

// Transposes `x`, merging with a transpose that made it.
NodeOr Transposed(const Node* x, Ints permutation, Rewriter& rewriter) {
  if (IsPlainTranspose(*x)) {
    permutation = Picked(x->IntList("permutation"), permutation);
    x = &x->operand(0);
  }
  if (std::ranges::is_sorted(permutation)) return x;
  return Folded(rewriter.Transpose(x, std::move(permutation)), rewriter);
}

// Whether fewer transposes move data if the node runs before `permutation`.
bool SinkingPays(const Node& node, const Ints& permutation) {
  int gain = 0;
  for (const Node* operand : node.operands()) {
    if (operand->tensor().quantization.per_channel()) return false;
    if (operand->Is("transpose") &&
        operand->IntList("permutation") == permutation) {
      ++gain;
    } else if (operand->constant() == nullptr &&
               !TransposeKeepsOrder(
                   WithRank(operand->shape(), permutation.size()),
                   Inverse(permutation))) {
      --gain;
    }
  }
  return gain > 0;
}

// op(transpose(x)) becomes transpose(op(x)).
NodeOr Sink(const Node& node, const Ints& permutation, Rewriter& rewriter) {
  const Ints inverse = Inverse(permutation);
  NodeSpec spec = Rewriter::Like(node);
  for (const Node*& operand : spec.operands) {
    if (operand->shape().size() != inverse.size()) {
      QMILL_ASSIGN_OR_RETURN(
          operand, Folded(rewriter.Reshape(operand, WithRank(operand->shape(),
                                                             inverse.size())),
                          rewriter));
    }
    QMILL_ASSIGN_OR_RETURN(operand, Transposed(operand, inverse, rewriter));
  }
  for (auto& [name, value] : spec.attributes) {
    const AttributeRole role = node.op().FindAttribute(name)->role;
    if (role == AttributeRole::kPlain) continue;
    if (const auto* axis = std::get_if<int64_t>(&value)) {
      value = permutation[*axis];
    } else if (const auto* list = std::get_if<Ints>(&value)) {
      value = role == AttributeRole::kAxes ? Picked(permutation, *list)
                                           : Picked(*list, inverse);
    }
  }
  return rewriter.Transpose(rewriter.Add(std::move(spec)), permutation);
}

NodeOr SinkOrMerge(const Node& node, Rewriter& rewriter) {
  QMILL_ASSIGN_OR_RETURN(const Node* selected,
                         SelectChannelsLast(node, rewriter));
  if (selected != nullptr) return selected;
  if (IsPlainTranspose(node)) {
    const Ints& permutation = node.IntList("permutation");
    const Node& x = node.operand(0);
    if (!IsPlainTranspose(x) && !std::ranges::is_sorted(permutation)) {
      return nullptr;
    }
    return Transposed(&x, permutation, rewriter);
  }
  if (!node.op().Has(kPermutable) || node.type().is_tuple() ||
      node.tensor().quantization.per_channel() ||
      node.IntList("multiplier").size() > 1) {
    return nullptr;
  }
  for (const Node* operand : node.operands()) {
    if (operand->Is("transpose") &&
        operand->tensor().rank() == node.tensor().rank() &&
        SinkingPays(node, operand->IntList("permutation"))) {
      return Sink(node, operand->IntList("permutation"), rewriter);
    }
  }
  return nullptr;
}

// This comes last, as a reshape can no longer cancel a transpose.
NodeOr TransposeToReshape(const Node& node, Rewriter& rewriter) {
  if (!IsPlainTranspose(node) || node.tensor().quantization.per_channel() ||
      !TransposeKeepsOrder(node.operand(0).shape(),
                           node.IntList("permutation"))) {
    return nullptr;
  }
  return rewriter.Reshape(&node.operand(0), node.shape());
}

}  // namespace

PassDef CancelTransposesPass() {
  return PatternPass("cancel-transposes",
                     "Moves transposes toward the outputs until they cancel",
                     {SinkOrMerge, TransposeToReshape});
}

}  // namespace qmill
