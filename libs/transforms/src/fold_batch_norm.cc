#include "passes.h"
#include "qmill/ir/facets.h"
#include "qmill/ir/operators.h"

namespace qmill {
namespace {

NodeOr OpenBatchNorm(const Node& node, Rewriter& rewriter) {
  if (!node.Is("batch_norm")) return nullptr;
  // Its first form, for constant parameters, is a mul and an add.
  return node.op().Find<Decompose>()->build(node, rewriter);
}

// A float layer that nothing else reads, with constant weights and bias.
bool CanAbsorb(const Node& node, const Rewriter& rewriter) {
  return node.op().Find<AbsorbsAffine>() != nullptr &&
         node.scalar() == ScalarType::kFloat32 && !node.Has("clip") &&
         rewriter.HasOneUse(node) && node.operand(1).constant() != nullptr &&
         node.operand(2).constant() != nullptr;
}

bool IsPerChannelConstant(const Node& node) {
  return node.constant() != nullptr && node.tensor().elements() > 0 &&
         node.tensor().elements() == node.tensor().channels();
}

// Applies `affine`, of `layer` and `other`, to the layer's weights and bias.
absl::Status FoldIntoFilters(const Node& affine, const Node& other,
                             NodeSpec& layer, Rewriter& rewriter) {
  const bool scales = affine.Is("mul");
  const float sign = affine.Is("sub") ? -1 : 1;
  const std::vector<float> values = other.constant()->ToFloats();
  for (int operand = scales ? 1 : 2; operand <= 2; ++operand) {
    const Node*& parameter = layer.operands[operand];
    std::vector<float> data = parameter->constant()->ToFloats();
    const size_t row =
        data.size() / std::max<int64_t>(parameter->shape()[0], 1);
    for (size_t i = 0; i < data.size(); ++i) {
      const float value = values[i / row % values.size()];
      data[i] = scales ? data[i] * value : data[i] + sign * value;
    }
    // A new constant, as another layer may share the old one.
    QMILL_ASSIGN_OR_RETURN(parameter, rewriter.Constant(Tensor::FromFloats(
                                          parameter->tensor(), data)));
  }
  return absl::OkStatus();
}

// The same, for a gain and a bias that broadcast. They keep one shape.
absl::Status FoldIntoGain(const Node& affine, const Node& other,
                          const Shape& shape, NodeSpec& layer,
                          Rewriter& rewriter) {
  for (const int operand : {1, 2}) {
    NodeOr parameter = Folded(
        rewriter.Op("broadcast", {layer.operands[operand]}, {{"shape", shape}}),
        rewriter);
    if (operand == 2 || affine.Is("mul")) {
      parameter = Folded(rewriter.Op(affine.op().name(), {parameter, &other}),
                         rewriter);
    }
    QMILL_ASSIGN_OR_RETURN(layer.operands[operand], parameter);
  }
  return absl::OkStatus();
}

// Folds a per-channel mul, add or sub into the layer before it.
NodeOr FoldAffine(const Node& node, Rewriter& rewriter) {
  if (!node.Is("mul") && !node.Is("add") && !node.Is("sub")) return nullptr;
  const int side =
      node.Is("sub") || CanAbsorb(node.operand(0), rewriter) ? 0 : 1;
  const Node& layer = node.operand(side);
  const Node& other = node.operand(1 - side);
  if (!CanAbsorb(layer, rewriter) || other.constant() == nullptr ||
      layer.shape() != node.shape()) {
    return nullptr;
  }
  NodeSpec spec = Rewriter::Like(layer);
  rewriter.Absorb(layer);
  if (layer.op().Find<AbsorbsAffine>()->broadcasts) {
    QMILL_ASSIGN_OR_RETURN(
        const Shape shape,
        BroadcastShapes(layer.operand(1).shape(), other.shape()));
    if (std::ranges::count_if(shape, [](int64_t size) { return size != 1; }) >
        1)
      return nullptr;
    QMILL_RETURN_IF_ERROR(FoldIntoGain(node, other, shape, spec, rewriter));
  } else {
    if (!IsPerChannelConstant(other)) return nullptr;
    QMILL_RETURN_IF_ERROR(FoldIntoFilters(node, other, spec, rewriter));
  }
  if (node.Has("clip")) spec.attributes["clip"] = node.FloatList("clip");
  return rewriter.Add(std::move(spec));
}

// A `mul` rounds all its factors in one scale, and its result again before the
// offset. A depthwise layer gives each factor its own, and rounds once.
NodeOr ScaleToDepthwise(const Node& node, Rewriter& rewriter) {
  if (!node.Is("mul") || node.scalar() != ScalarType::kFloat32) return nullptr;
  const int side = node.operand(0).constant() == nullptr ? 0 : 1;
  const Node& x = node.operand(side);
  const Node& factors = node.operand(1 - side);
  const int64_t channels = x.tensor().channels();
  if (x.tensor().rank() != 4 || x.shape() != node.shape() || channels < 2 ||
      !IsPerChannelConstant(factors) ||
      factors.tensor().channels() != channels) {
    return nullptr;
  }
  Attributes attributes = {{"groups", channels}};
  if (node.Has("clip")) attributes["clip"] = node.FloatList("clip");
  return rewriter.Op("conv2d",
                     {&x,
                      rewriter.Constant(factors.constant()->View(
                          {.shape = {channels, 1, 1, 1}})),
                      rewriter.Constant(Tensor({.shape = {channels}}))},
                     std::move(attributes));
}

}  // namespace

PassDef ScalesToDepthwisePass() {
  return PatternPass(
      "scales-to-depthwise",
      "Makes a batch norm that no layer absorbed a 1x1 depthwise convolution",
      {ScaleToDepthwise, FoldAffine});
}

PassDef FoldBatchNormPass() {
  return PatternPass("fold-batch-norm",
                     "Folds batch norms, and other scales and offsets, into "
                     "weights and biases",
                     {OpenBatchNorm, FoldAffine});
}

}  // namespace qmill
