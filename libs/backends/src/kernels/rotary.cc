#include "kernels/kernels.h"

namespace qmill {
namespace {

void Turn(const float* __restrict x, const float* __restrict cos,
          const float* __restrict sin, int64_t half, float* __restrict y) {
  for (int64_t c = 0; c < half; ++c)
    y[c] = x[c] * cos[c] - x[c + half] * sin[c];
  for (int64_t c = half; c < 2 * half; ++c)
    y[c] = x[c] * cos[c] + x[c - half] * sin[c];
}

class RotaryKernel : public HostKernel {
 public:
  explicit RotaryKernel(const Node& node)
      : elements_(node.tensor().elements()) {}

  int64_t max_parts() const override { return PartsForElements(elements_); }

  void Run(const KernelCall& call) const override {
    const Inputs in = call.inputs;
    const int64_t size = in[0].type().channels();
    const Share rows = Share::Of(elements_ / size, call);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int64_t angles =
          BroadcastRow(in[1].shape(), in[0].shape(), row) * size;
      Turn(in[0].data<float>() + row * size, in[1].data<float>() + angles,
           in[2].data<float>() + angles, size / 2,
           call.outputs[0].mutable_data<float>() + row * size);
    }
  }

 private:
  int64_t elements_;
};

}  // namespace

std::unique_ptr<HostKernel> MakeRotary(const Node& node, const Simd&) {
  return node.scalar() == ScalarType::kFloat32
             ? std::make_unique<RotaryKernel>(node)
             : nullptr;
}

}  // namespace qmill
