// The usual float depthwise layers.

#include <array>

#include "kernels/band.h"
#include "kernels/filters.h"
#include "kernels/line_kernel.h"

namespace qmill {
namespace {

constexpr int64_t kMostRows = 8;

class DepthwiseKernel : public LineKernel {
 public:
  DepthwiseKernel(const Node& node, const ConvGeometry& geometry,
                  const Filters& filters, DepthwiseLoop loop, int64_t lanes)
      : geometry_(geometry),
        loop_(loop),
        clip_(ClipOf(node)),
        packed_({.shape = {DivideUp(geometry.channels, lanes), 1 + filters.size,
                           lanes}}) {
    for (int64_t c = 0; c < geometry.channels; ++c) {
      float* to = packed_.mutable_data<float>() +
                  c / lanes * (1 + filters.size) * lanes + c % lanes;
      *to = filters.bias.data<float>()[c];
      for (int64_t tap = 0; tap < filters.size; ++tap)
        to[(1 + tap) * lanes] = filters.floats[c * filters.size + tap];
    }
  }

  std::string name() const override { return "depthwise blocks"; }
  int64_t max_parts() const override {
    return std::min(geometry_.lines() / 2,
                    PartsForMacs(geometry_.pixels() * geometry_.channels *
                                 (geometry_.filter_size() + 24)));
  }
  void Run(const KernelCall& call) const override {
    RunLines(SourcesOf(call), Share::Of(geometry_.lines(), call),
             call.outputs[0].mutable_data(), nullptr);
  }

  Share SourceLines(Share lines) const override {
    return LinesUnder(geometry_.window.rows, lines);
  }
  void RunLines(const Sources& sources, Share lines, std::byte* out,
                std::byte*) const override {
    const auto& [rows, columns] = geometry_.window;
    const int64_t height = rows.output();
    const int64_t width = columns.output();
    for (int64_t line = lines.begin, count = 0; line < lines.end;
         line += count) {
      const int64_t y = line % height;
      count = std::min<int64_t>({2, height - y, lines.end - line});
      const Share under = LinesUnder(rows, {y, y + count});
      std::array<const float*, kMostRows> sources_of_rows{};
      for (int64_t row = under.begin; row < under.end; ++row) {
        if (!rows.Inside(row)) continue;
        sources_of_rows[row - under.begin] =
            reinterpret_cast<const float*>(sources[0]) +
            (line / height * rows.input + row) * columns.input *
                geometry_.channels;
      }
      loop_({sources_of_rows.data(), columns.input, columns.leading_pad,
             geometry_.channels, packed_.data<float>(),
             static_cast<float>(clip_.min), static_cast<float>(clip_.max),
             reinterpret_cast<float*>(out) + line * width * geometry_.channels,
             count, width});
    }
  }

 private:
  ConvGeometry geometry_;
  DepthwiseLoop loop_;
  Range clip_;
  Tensor packed_;
};

}  // namespace

std::unique_ptr<HostKernel> MakeFloatDepthwise(const Node& node,
                                               const ConvGeometry& geometry,
                                               const Filters& filters,
                                               const Simd& simd) {
  const auto& [rows, columns] = geometry.window;
  // With few channels, folding pixels fills the vectors better.
  if (!filters.is_float() || !geometry.is_depthwise() ||
      (geometry.channels < simd.lanes && columns.stride == 1) ||
      rows.kernel != columns.kernel || rows.dilation * columns.dilation != 1)
    return nullptr;
  const DepthwiseLoop loop =
      simd.depthwise(rows.kernel, rows.stride, columns.stride);
  if (loop == nullptr) return nullptr;
  return std::make_unique<DepthwiseKernel>(node, geometry, filters, loop,
                                           simd.lanes);
}

}  // namespace qmill
