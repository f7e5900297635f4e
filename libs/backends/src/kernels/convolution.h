#ifndef QMILL_BACKENDS_KERNELS_CONVOLUTION_H_
#define QMILL_BACKENDS_KERNELS_CONVOLUTION_H_

#include <memory>

#include "kernels/convolver.h"
#include "kernels/packed_weights.h"
#include "kernels/recast.h"

namespace qmill {

// Of a conv2d or dense node. One that is pointwise is a product of matrices.
ConvGeometry GeometryOf(const Node& node);

class ConvolutionKernel : public HostKernel {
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

  // For a kernel that has this one inside it.
  int64_t panels() const { return convolver_.panels(); }
  void RunPart(const std::byte* x, std::byte* out, Share lines, Share panels,
               std::byte* scratch) const {
    convolver_.Run(x, packed_->data(), out, lines, panels, scratch);
  }

 private:
  Convolver convolver_;
  int64_t fold_;
  std::shared_ptr<const Tensor> packed_;
};

}  // namespace qmill

#endif  // QMILL_BACKENDS_KERNELS_CONVOLUTION_H_
