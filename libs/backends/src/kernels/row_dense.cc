// Rounds a band of rows to bytes, multiplies it as an integer dense layer, and
// scales the sums while they are still in cache.

#include <array>
#include <utility>
#include <vector>

#include "kernels/convolution.h"
#include "kernels/filters.h"
#include "qmill/ir/builder.h"

namespace qmill {
namespace {

constexpr int64_t kMostRows = 96;
constexpr int64_t kPanelsAtOnce = 4;

class RowDenseKernel : public HostKernel {
 public:
  RowDenseKernel(const Node& node, const Simd& simd)
      : simd_(simd),
        depth_(node.operand(0).tensor().channels()),
        filters_(node.tensor().channels()),
        rows_(node.tensor().elements() / filters_),
        clip_(ClipOf(node)),
        bias_(*node.operand(2).constant()),
        scales_(RoundUp(filters_, kMaxLanes)) {
    for (int64_t f = 0; f < filters_; ++f)
      scales_[f] = node.operand(1).tensor().quantization.scale(f);
  }

  bool Plan(const Node& node, PackedWeights& shared) {
    const bool is_signed = simd_.quad_element == Element::kInt8;
    const TensorType band{is_signed ? ScalarType::kInt8 : ScalarType::kUint8,
                          {std::min(rows_, kMostRows), depth_}};
    GraphBuilder builder(node.op().registry());
    const NodeOr dense =
        builder.Op("dense",
                   {builder.Placeholder("", band),
                    builder.Constant(*node.operand(1).constant()),
                    builder.Constant(Tensor({ScalarType::kInt32, {filters_}}))},
                   {{"input_zero_point", is_signed ? 0 : 128}});
    if (!dense.ok()) return false;
    const Filters filters(**dense);
    dense_ = ConvolutionKernel::Make(**dense, filters,
                                     Recast::Of(GeometryOf(**dense), /*line=*/1,
                                                band.scalar, filters, simd_),
                                     simd_, shared);
    return dense_ != nullptr;
  }

  int64_t scratch_bytes() const override {
    return dense_->scratch_bytes() + kMostRows * depth_ + kOverrun;
  }
  int64_t max_parts() const override {
    return PartsForMacs(rows_ * depth_ * filters_);
  }

  void Run(const KernelCall& call) const override {
    const auto [rows, panels] =
        ShareLinesOrPanels(rows_, dense_->panels(), call);
    std::byte* const bytes = call.scratch + dense_->scratch_bytes();
    std::array<float, kMostRows> steps;
    for (int64_t first = rows.begin, count = 0; first < rows.end;
         first += count) {
      // Each band reads all the weights, so none should be short.
      const int64_t left = rows.end - first;
      count =
          std::min(left, RoundUp(DivideUp(left, DivideUp(left, kMostRows)), 4));
      for (int64_t i = 0; i < count; ++i) {
        const float* x = call.inputs[0].data<float>() + (first + i) * depth_;
        const RowScale scale = RowScale::Of(simd_.largest_size(x, depth_));
        simd_.round_to_bytes(x, depth_, scale.steps_per_unit,
                             bytes + i * depth_);
        steps[i] = scale.step;
      }
      std::byte* const out =
          call.outputs[0].mutable_data() + 4 * first * filters_;
      for (int64_t p = panels.begin; p < panels.end; p += kPanelsAtOnce) {
        const int64_t end = std::min(p + kPanelsAtOnce, panels.end);
        const int64_t f = p * 2 * simd_.lanes;
        dense_->RunPart(bytes, out, {0, count}, {p, end}, call.scratch);
        simd_.scale_sums(
            {count, std::min(end * 2 * simd_.lanes, filters_) - f, filters_,
             steps.data(), &scales_[f], bias_.data<float>() + f,
             static_cast<float>(clip_.min), static_cast<float>(clip_.max)},
            out + 4 * f);
      }
    }
  }

 private:
  const Simd& simd_;
  int64_t depth_;
  int64_t filters_;
  int64_t rows_;
  Range clip_;
  Tensor bias_;
  std::vector<float> scales_;
  std::unique_ptr<ConvolutionKernel> dense_;
};

}  // namespace

std::unique_ptr<HostKernel> MakeRowDense(PackedWeights& shared,
                                         const Node& node, const Simd& simd) {
  if (node.operand(1).constant() == nullptr ||
      node.operand(2).constant() == nullptr)
    return nullptr;
  auto kernel = std::make_unique<RowDenseKernel>(node, simd);
  return kernel->Plan(node, shared) ? std::move(kernel) : nullptr;
}

}  // namespace qmill
