#ifndef QMILL_BACKENDS_KERNELS_BINARY_H_
#define QMILL_BACKENDS_KERNELS_BINARY_H_

#include <optional>

#include "kernels/kernels.h"

namespace qmill {

// What an add, sub, mul or prelu does to two runs of one length.
class Combiner {
 public:
  // Nothing for a node that the vector loops do not take.
  static std::optional<Combiner> Of(Arithmetic arithmetic, const Node& node);

  // Looks for a FloatPlane that gives the same for every pair of operands.
  void FindPlane(const Node& node, const Simd& simd);

  // `lanes` is scratch for `count`. `out` may be an operand of its own type.
  void Run(const Simd& simd, const std::byte* a, const std::byte* b,
           int64_t count, int32_t* lanes, std::byte* out) const;

 private:
  IntegerArithmetic how_;
  Epilogue epilogue_;
  std::optional<FloatPlane> plane_;
};

}  // namespace qmill

#endif  // QMILL_BACKENDS_KERNELS_BINARY_H_
