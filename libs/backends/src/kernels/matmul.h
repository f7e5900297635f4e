#ifndef QMILL_BACKENDS_KERNELS_MATMUL_H_
#define QMILL_BACKENDS_KERNELS_MATMUL_H_

#include <memory>

#include "kernels/convolver.h"

namespace qmill {

// Rows of one matrix times another, which is packed as it comes.
class MatrixProduct {
 public:
  // The second matrix, and what is known of it.
  struct Factor {
    const std::byte* values = nullptr;
    std::byte* packed = nullptr;
    const Convolver* packed_for = nullptr;
    // For int16: bounds on the square of a value, and on their sum in a column.
    float largest_square = 0;
    float column_squares = 0;
  };

  // For one pair of a matmul's matrices. With `is_transposed`, the second comes
  // column by column. Null if they are too large. It keeps nothing of the node.
  static std::unique_ptr<MatrixProduct> Make(const Node& matmul,
                                             bool is_transposed,
                                             const Simd& simd);

  MatrixProduct(const Node& matmul, bool is_transposed, const Simd& simd);

  const ConvGeometry& geometry() const { return geometry_; }
  int64_t panels() const { return convolver_.panels(); }
  int64_t max_parts() const { return convolver_.max_parts(); }
  int64_t scratch_bytes() const { return convolver_.scratch_bytes(); }
  int64_t packed_bytes() const {
    return RoundUp(convolver_.planes() * convolver_.packed_bytes(), 64);
  }

  // Promises that each row of the first matrix is a softmax. It then adds up to
  // under 2^16, and no sum can leave its lane.
  void ExpectWeights() { weighs_ = true; }

  Factor Take(const std::byte* values, std::byte* packed) const;
  void Run(const std::byte* a, Factor& b, std::byte* out, Share rows,
           Share panels, std::byte* scratch) const;

 private:
  bool SumsFitLanes(const std::byte* a, const Factor& b, Share rows) const;
  void Pack(const Convolver& convolver, const Factor& b) const;

  const Simd& simd_;
  ScalarType type_;
  bool is_transposed_;
  bool weighs_ = false;
  int32_t b_zero_point_;
  ConvGeometry geometry_;
  Convolver convolver_;
  // Half the work, for int16 matrices whose sums fit 32 bits. It may be null.
  std::unique_ptr<Convolver> in_lanes_;
};

}  // namespace qmill

#endif  // QMILL_BACKENDS_KERNELS_MATMUL_H_
