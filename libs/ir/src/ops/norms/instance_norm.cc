#include "ops/norms/norm_pieces.h"
#include "ops/norms/normalization.h"
#include "ops/pieces.h"

namespace qmill {
namespace {

NodeOr FindInstanceNorm(const Node& end, Rewriter& rewriter) {
  const auto norm = NormPieces::Find(end).value_or(std::nullopt);
  if (!norm || norm->uncentered == nullptr) return nullptr;
  norm->AbsorbInto(rewriter);
  // More targets have that.
  if (norm->axes == Ints{end.tensor().rank() - 1})
    return norm->AsLayerNorm(rewriter);
  return PlainNorm("instance_norm", norm->uncentered, norm->axes,
                   norm->epsilon.value_or(0), 1, rewriter);
}

// Along the last axis it is a layer norm, which more targets have.
NodeOr ToLayerNorm(const Node& node, Rewriter& rewriter) {
  const TensorType& gain = node.operand(1).tensor();
  const int64_t row = node.tensor().channels();
  if (!IsFloat32(node) || row > kMaxLayerNormRow ||
      gain.elements() != gain.channels() ||
      node.IntList("axes") != Ints{node.tensor().rank() - 1}) {
    return nullptr;
  }
  const Pieces p(rewriter);
  const auto as_row = [&](int operand) {
    return p("broadcast",
             {p.Reshape(&node.operand(operand), {gain.elements()})},
             {{"shape", Ints{row}}});
  };
  Attributes attributes = node.spec().attributes;
  attributes.erase("axes");
  return p("layer_norm", {&node.operand(0), as_row(1), as_row(2)},
           std::move(attributes));
}

}  // namespace

void AddInstanceNorm(Registrar& registrar) {
  AddNorm(registrar, "instance_norm", {.centers = true, .has_axes = true})
      .Summary(
          "(x - mean) / sqrt(variance + epsilon) * gain + bias, over any axes")
      .Attach(Simplification{ToLayerNorm})
      .Attach(Recognizer{NormPieces::Ends(), FindInstanceNorm});
}

}  // namespace qmill
