// Float softmax along the last axis. The exponentials of many short rows are
// taken in one run.

#include <numeric>

#include "kernels/kernels.h"

namespace qmill {
namespace {

constexpr int64_t kChunk = 2048;

class SoftmaxKernel : public HostKernel {
 public:
  SoftmaxKernel(const Node& node, const Simd& simd)
      : simd_(simd),
        size_(node.shape().back()),
        rows_(node.tensor().elements() / size_),
        chunk_rows_(DivideUp(kChunk, size_)) {}

  int64_t scratch_bytes() const override { return 4 * chunk_rows_ * size_; }
  int64_t max_parts() const override {
    return std::min(rows_, PartsForElements(4 * rows_ * size_));
  }
  void Run(const KernelCall& call) const override {
    auto* powers = reinterpret_cast<float*>(call.scratch);
    const int64_t size = size_;
    const Share rows = Share::Of(rows_, call);
    for (int64_t row = rows.begin; row < rows.end; row += chunk_rows_) {
      const int64_t count = std::min(chunk_rows_, rows.end - row) * size;
      const float* x = call.inputs[0].data<float>() + row * size;
      float* out = call.outputs[0].mutable_data<float>() + row * size;
      for (int64_t first = 0; first < count; first += size) {
        float max = x[first];
        for (int64_t i = 1; i < size; ++i) max = std::max(max, x[first + i]);
        for (int64_t i = first; i < first + size; ++i) powers[i] = x[i] - max;
      }
      simd_.curve(Curve::kExp, 0, 0, powers, count, powers);
      for (int64_t first = 0; first < count; first += size) {
        const float reciprocal =
            1 / std::reduce(powers + first, powers + first + size, 0.0);
        for (int64_t i = first; i < first + size; ++i) {
          out[i] = powers[i] * reciprocal;
        }
      }
    }
  }

 private:
  const Simd& simd_;
  int64_t size_;
  int64_t rows_;
  int64_t chunk_rows_;
};

}  // namespace

std::unique_ptr<HostKernel> MakeSoftmax(const Node& node, const Simd& simd) {
  if (node.scalar() != ScalarType::kFloat32 ||
      node.Int("axis") != node.tensor().rank() - 1) {
    return nullptr;
  }
  return std::make_unique<SoftmaxKernel>(node, simd);
}

}  // namespace qmill
