#ifndef QMILL_BACKENDS_KERNELS_KERNELS_H_
#define QMILL_BACKENDS_KERNELS_KERNELS_H_

#include <algorithm>
#include <memory>

#include "kernels/simd.h"
#include "qmill/backends/kernel.h"

namespace qmill {

// Each returns null for a node that it does not cover.
using MakeKernel = std::unique_ptr<HostKernel> (*)(const Node&, const Simd&);

std::unique_ptr<HostKernel> MakeBinary(const Node& node, const Simd& simd);
std::unique_ptr<HostKernel> MakeByteTable(const Node& node, const Simd& simd);
std::unique_ptr<HostKernel> MakeClip(const Node& node, const Simd& simd);
std::unique_ptr<HostKernel> MakeConversion(const Node& node, const Simd& simd);
std::unique_ptr<HostKernel> MakeConvolution(const Node& node, const Simd& simd);
std::unique_ptr<HostKernel> MakeMatmul(const Node& node, const Simd& simd);
std::unique_ptr<HostKernel> MakeMean(const Node& node, const Simd& simd);
std::unique_ptr<HostKernel> MakePool(const Node& node, const Simd& simd);
std::unique_ptr<HostKernel> MakeRequantize(const Node& node, const Simd& simd);

constexpr int64_t DivideUp(int64_t n, int64_t d) { return (n + d - 1) / d; }
constexpr int64_t RoundUp(int64_t n, int64_t d) { return DivideUp(n, d) * d; }

// The part of [0, count) that falls to one call.
struct Share {
  int64_t begin;
  int64_t end;

  static Share Of(int64_t count, const KernelCall& call) {
    return {count * call.part / call.parts,
            count * (call.part + 1) / call.parts};
  }
};

}  // namespace qmill

#endif  // QMILL_BACKENDS_KERNELS_KERNELS_H_
