#ifndef QMILL_IR_OPS_NORMS_NORM_PIECES_H_
#define QMILL_IR_OPS_NORMS_NORM_PIECES_H_

#include <optional>
#include <string>
#include <vector>

#include "ops/common.h"

namespace qmill {

// Float nodes that divide a tensor by its own size, in any of the usual
// spellings: x / max(sqrt(mean(x * x) + epsilon), floor).
struct NormPieces {
  // The operators that they may end in.
  static std::vector<std::string> Ends() { return {"div", "mul"}; }
  // Nothing if `end` divides by no root of a mean or a sum. The error is a
  // NearMiss.
  static absl::StatusOr<std::optional<NormPieces>> Find(const Node& end);

  // Whether they are a layer norm as its Decompose spells it.
  bool IsPlainLayerNorm() const;
  void AbsorbInto(Rewriter& rewriter) const;
  // A layer_norm of `uncentered`, with a gain of 1 and no bias.
  NodeOr AsLayerNorm(Rewriter& rewriter) const;

  const Node* x = nullptr;
  // What x is made of, if it is that less its own mean.
  const Node* uncentered = nullptr;
  Ints axes;
  // Whether it takes the sum of the squares, not their mean.
  bool sums = false;
  std::optional<double> epsilon;
  double floor = 0;
  // Whether they end in a division by a square root.
  bool divides_by_root = false;
  Operands pieces;
};

}  // namespace qmill

#endif  // QMILL_IR_OPS_NORMS_NORM_PIECES_H_
