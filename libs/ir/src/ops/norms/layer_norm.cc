#include "ops/norms/norm_pieces.h"
#include "ops/norms/normalization.h"
#include "qmill/ir/row_flow.h"

namespace qmill {
namespace {

// Stored statistics are of graphs in which just this spelling was found, so the
// others are left to instance_norm. The gain and the bias are folded in later.
NodeOr FindLayerNorm(const Node& end, Rewriter& rewriter) {
  const auto norm = NormPieces::Find(end).value_or(std::nullopt);
  if (!norm || !norm->IsPlainLayerNorm()) return nullptr;
  norm->AbsorbInto(rewriter);
  return norm->AsLayerNorm(rewriter);
}

}  // namespace

void AddLayerNorm(Registrar& registrar) {
  AddNorm(registrar, "layer_norm", {.centers = true, .has_axes = false})
      .Summary(
          "(x - mean) / sqrt(variance + epsilon) * gain + bias, along the last "
          "axis")
      .Attach(RowFlow{})
      .Attach(Recognizer{{"div"}, FindLayerNorm});
}

}  // namespace qmill
