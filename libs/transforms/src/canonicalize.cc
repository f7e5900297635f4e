#include <algorithm>
#include <cmath>

#include "passes.h"
#include "qmill/ir/operators.h"

namespace qmill {
namespace {

bool IsFloat32(const Node& node) {
  return node.scalar() == ScalarType::kFloat32;
}

NodeOr DropIdentity(const Node& node, Rewriter&) {
  const bool copies_all =
      node.Is("reshape") || node.Is("broadcast") || node.Is("pad") ||
      node.Is("cast") || (node.Is("concat") && node.operands().size() == 1) ||
      (node.Is("slice") &&
       std::ranges::count(node.IntList("steps"), 1) == node.tensor().rank());
  const bool is_identity = copies_all && node.type() == node.operand(0).type();
  return is_identity ? &node.operand(0) : nullptr;
}

NodeOr MergeReshapes(const Node& node, Rewriter& rewriter) {
  if (!node.Is("reshape") || !node.operand(0).Is("reshape")) return nullptr;
  const Node& source = node.operand(0).operand(0);
  if (source.type() == node.type()) return &source;
  NodeSpec spec = Rewriter::Like(node);
  spec.operands = {&source};
  spec.quantization = node.tensor().quantization;
  return rewriter.Add(std::move(spec));
}

NodeOr MatmulToDense(const Node& node, Rewriter& rewriter) {
  if (!node.Is("matmul") || !IsFloat32(node)) return nullptr;
  const Node& b = node.operand(1);
  if (b.constant() == nullptr || b.tensor().rank() != 2) return nullptr;
  Attributes attributes;
  if (node.Has("clip")) attributes["clip"] = node.FloatList("clip");
  return rewriter.Op(
      "dense",
      {&node.operand(0), Folded(rewriter.Transpose(&b, {1, 0}), rewriter),
       rewriter.Constant(Tensor({.shape = {b.tensor().channels()}}))},
      std::move(attributes));
}

// An integer mean gets a scale of its own, where a pool keeps its input's.
NodeOr GlobalPoolToMean(const Node& node, Rewriter& rewriter) {
  if (!node.Is("avg_pool") || !IsFloat32(node)) return nullptr;
  const Window window = Window::Of(node);
  if (!window.rows.IsGlobal() || !window.columns.IsGlobal()) return nullptr;
  return rewriter.Op("mean", {&node.operand(0)}, {{"axes", Ints{1, 2}}});
}

NodeOr DivisionToProduct(const Node& node, Rewriter& rewriter) {
  if (!node.Is("div") || !IsFloat32(node)) return nullptr;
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

NodeOr PadIntoConv(const Node& node, Rewriter& rewriter) {
  if (!node.Is("conv2d") || !IsFloat32(node) || !node.operand(0).Is("pad")) {
    return nullptr;
  }
  const Node& pad = node.operand(0);
  const Ints& before = pad.IntList("before");
  const Ints& after = pad.IntList("after");
  if (pad.TensorAttr("fill").ToFloats()[0] != 0 ||
      before[0] + after[0] + before[3] + after[3] != 0) {
    return nullptr;
  }
  const Ints& pads = node.IntList("pads");
  NodeSpec spec = Rewriter::Like(node);
  spec.operands[0] = &pad.operand(0);
  spec.attributes["pads"] = Ints{pads[0] + before[1], pads[1] + after[1],
                                 pads[2] + before[2], pads[3] + after[2]};
  rewriter.Absorb(pad);
  return rewriter.Add(std::move(spec));
}

NodeOr Canonicalize(const Node& node, Rewriter& rewriter) {
  for (const auto pattern :
       {DropIdentity, MergeReshapes, MatmulToDense, GlobalPoolToMean,
        DivisionToProduct, PadIntoConv}) {
    NodeOr replacement = pattern(node, rewriter);
    if (!replacement.ok() || *replacement != nullptr) return replacement;
  }
  return nullptr;
}

}  // namespace

PassDef CanonicalizePass() {
  return PatternPass(
      "canonicalize",
      "Drops identities, and picks the operators that quantize best",
      {Canonicalize});
}

}  // namespace qmill
