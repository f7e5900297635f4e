#ifndef QMILL_BACKENDS_KERNELS_CONVOLUTION_H_
#define QMILL_BACKENDS_KERNELS_CONVOLUTION_H_

#include <memory>

#include "kernels/convolver.h"
#include "kernels/line_kernel.h"
#include "kernels/packed_weights.h"
#include "kernels/recast.h"

namespace qmill {

// Of a conv2d or dense node. One that is pointwise is a product of matrices.
ConvGeometry GeometryOf(const Node& node);

class ConvolutionKernel : public LineKernel {
 public:
  // Null if the layer is too large. It keeps nothing of the node.
  static std::unique_ptr<ConvolutionKernel> Make(const Node& node,
                                                 const Filters& filters,
                                                 const Recast& recast,
                                                 const Simd& simd,
                                                 PackedWeights& shared);

  ConvolutionKernel(const Node& node, const Filters& filters,
                    const Recast& recast, Convolver convolver, const Simd& simd,
                    PackedWeights& shared);

  int64_t scratch_bytes() const override { return convolver_.scratch_bytes(); }
  int64_t max_parts() const override { return convolver_.max_parts(); }
  void Run(const KernelCall& call) const override {
    convolver_.Run(call.inputs[0].data(), packed_->data(),
                   call.outputs[0].mutable_data(), call);
  }

  std::string name() const override;

  // Each band would fetch large weights anew.
  bool runs_lines() const override { return packed_->size() <= 64 << 10; }
  Share SourceLines(Share lines) const override {
    return rows_in_line_ > 0
               ? lines
               : LinesUnder(convolver_.geometry().window.rows, lines);
  }
  void RunLines(const Sources& sources, Share lines, std::byte* out,
                std::byte* scratch) const override {
    const int64_t each = std::max<int64_t>(rows_in_line_, 1);
    RunPart(sources[0], out, {lines.begin * each, lines.end * each},
            {0, panels()}, scratch);
  }

  // For a kernel that has this one inside it.
  int64_t panels() const { return convolver_.panels(); }
  void RunPart(const std::byte* x, std::byte* out, Share lines, Share panels,
               std::byte* scratch) const {
    convolver_.Run(x, packed_->data(), out, lines, panels, scratch);
  }

 private:
  Convolver convolver_;
  int64_t fold_;
  // For a product of matrices; else 0.
  int64_t rows_in_line_ = 0;
  std::shared_ptr<const Tensor> packed_;
};

}  // namespace qmill

#endif  // QMILL_BACKENDS_KERNELS_CONVOLUTION_H_
