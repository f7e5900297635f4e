#ifndef QMILL_KERNELS_KERNELS_H_
#define QMILL_KERNELS_KERNELS_H_

#include <algorithm>
#include <cstring>
#include <functional>
#include <memory>
#include <utility>

#include "kernels/simd.h"
#include "qmill/backends/line_kernel.h"

namespace qmill {

struct ConvGeometry;
struct Filters;
class PackedWeights;

// Each returns null for a node that it does not cover.
using MakeKernel =
    std::function<std::unique_ptr<HostKernel>(const Node&, const Simd&)>;

std::unique_ptr<HostKernel> MakeAttention(const Node& node, const Simd& simd);
std::unique_ptr<HostKernel> MakeBinary(Arithmetic arithmetic, const Node& node,
                                       const Simd& simd);

std::unique_ptr<HostKernel> MakeCacheAppend(const Node& node, const Simd& simd);
std::unique_ptr<HostKernel> MakeCacheAttention(const Node& node,
                                               const Simd& simd);
std::unique_ptr<HostKernel> MakeClip(const Node& node, const Simd& simd);
std::unique_ptr<HostKernel> MakeCast(const Node& node, const Simd& simd);
std::unique_ptr<HostKernel> MakeConcat(const Node& node, const Simd& simd);
std::unique_ptr<HostKernel> MakeConvolution(PackedWeights& shared,
                                            const Node& node, const Simd& simd);
std::unique_ptr<HostKernel> MakeCurve(Curve curve, const Node& node,
                                      const Simd& simd);
std::unique_ptr<HostKernel> MakeDequantize(const Node& node, const Simd& simd);
std::unique_ptr<HostKernel> MakeFloatDepthwise(const Node& node,
                                               const ConvGeometry& geometry,
                                               const Filters& filters,
                                               const Simd& simd);
std::unique_ptr<HostKernel> MakeMatmul(const Node& node, const Simd& simd);
std::unique_ptr<HostKernel> MakeMean(const Node& node, const Simd& simd);
std::unique_ptr<HostKernel> MakeNorm(bool centers, const Node& node,
                                     const Simd& simd);
std::unique_ptr<HostKernel> MakePad(const Node& node, const Simd& simd);
std::unique_ptr<HostKernel> MakePanelDense(const Node& node, const Simd& simd);
std::unique_ptr<HostKernel> MakePool(Reduction reduction, const Node& node,
                                     const Simd& simd);
std::unique_ptr<HostKernel> MakeQuantize(const Node& node, const Simd& simd);
std::unique_ptr<HostKernel> MakeRequantize(const Node& node, const Simd& simd);
std::unique_ptr<HostKernel> MakeResize(const Node& node, const Simd& simd);
std::unique_ptr<HostKernel> MakeRotary(const Node& node, const Simd& simd);
std::unique_ptr<HostKernel> MakeRotate(const Node& node, const Simd& simd);
std::unique_ptr<HostKernel> MakeRowDense(PackedWeights& shared,
                                         const Node& node, const Simd& simd);
std::unique_ptr<HostKernel> MakeShuffle(const Node& node, const Simd& simd);
std::unique_ptr<HostKernel> MakeSoftmax(const Node& node, const Simd& simd);
std::unique_ptr<HostKernel> MakeTable(const Node& node, const Simd& simd);
// Also null where the plain method, in the packing `rival`, is faster.
std::unique_ptr<HostKernel> MakeWinograd(const Node& node,
                                         const ConvGeometry& geometry,
                                         const Filters& filters, Packing rival,
                                         const Simd& simd);

constexpr int64_t DivideUp(int64_t n, int64_t d) { return (n + d - 1) / d; }
constexpr int64_t RoundUp(int64_t n, int64_t d) { return DivideUp(n, d) * d; }

// Less work than a few microseconds' is not worth handing to a thread.
constexpr int64_t PartsForMacs(int64_t macs) { return macs / 100'000; }
constexpr int64_t PartsForElements(int64_t count) { return count / 6000; }

// The row of a tensor for a row of the shape that it broadcasts to.
inline int64_t BroadcastRow(const Shape& own, const Shape& whole, int64_t row) {
  int64_t found = 0;
  for (int64_t back = 2, stride = 1; back <= std::ssize(own); ++back) {
    found += row % whole.end()[-back] % own.end()[-back] * stride;
    row /= whole.end()[-back];
    stride *= own.end()[-back];
  }
  return found;
}

// Repeats the first `filled` bytes up to `total`.
inline void Repeat(std::byte* bytes, int64_t filled, int64_t total) {
  for (; filled < total; filled *= 2) {
    std::memcpy(bytes + filled, bytes, std::min(filled, total - filled));
  }
}

// Threads share out lines if there are enough, and else filters.
inline std::pair<Share, Share> ShareLinesOrPanels(int64_t lines, int64_t panels,
                                                  const KernelCall& call) {
  if (lines >= 8 * call.parts || panels < call.parts) {
    return {Share::Of(lines, call), {0, panels}};
  }
  return {{0, lines}, Share::Of(panels, call)};
}

}  // namespace qmill

#endif  // QMILL_KERNELS_KERNELS_H_
