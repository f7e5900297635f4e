#ifndef QMILL_BACKENDS_KERNELS_COPIES_H_
#define QMILL_BACKENDS_KERNELS_COPIES_H_

#include <memory>
#include <vector>

#include "kernels/kernels.h"

namespace qmill {

// Shorter runs of bytes are better shuffled than copied.
inline constexpr int64_t kLeastCopied = 32;

// Runs of one operand, and where they go. Offsets are in bytes.
struct CopiedBlock {
  int64_t input;
  int64_t from;
  int64_t to;
  RunCopy runs;
};

// The blocks all have as many rows.
std::unique_ptr<HostKernel> MakeCopies(std::vector<CopiedBlock> blocks,
                                       const Simd& simd);
// Each block is a matrix for Simd::transpose.
std::unique_ptr<HostKernel> MakeTransposes(std::vector<CopiedBlock> blocks,
                                           int64_t size, const Simd& simd);
// For a transpose that makes pixels of two to four planes; else null.
std::unique_ptr<HostKernel> MakeInterleave(const Node& node, const Simd& simd);

}  // namespace qmill

#endif  // QMILL_BACKENDS_KERNELS_COPIES_H_
