#include "ops/norms/norm_pieces.h"
#include "ops/norms/normalization.h"

namespace qmill {
namespace {

NodeOr FindRmsNorm(const Node& end, Rewriter& rewriter) {
  QMILL_ASSIGN_OR_RETURN(const auto norm, NormPieces::Find(end));
  // A sum without an epsilon is an L2 norm.
  if (!norm || norm->uncentered != nullptr || (norm->sums && !norm->epsilon))
    return nullptr;
  norm->AbsorbInto(rewriter);
  const double count = norm->sums ? CountAlong(end.shape(), norm->axes) : 1;
  return PlainNorm("rms_norm", norm->x, norm->axes,
                   norm->epsilon.value_or(0) / count, 1 / std::sqrt(count),
                   rewriter);
}

}  // namespace

void AddRmsNorm(Registrar& registrar) {
  AddNorm(registrar, "rms_norm", {.centers = false, .has_axes = true})
      .Summary("x / sqrt(mean(x * x) + epsilon) * gain + bias, over any axes")
      .Attach(Recognizer{NormPieces::Ends(), FindRmsNorm});
}

}  // namespace qmill
