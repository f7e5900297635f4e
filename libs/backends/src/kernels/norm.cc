// Norms along the last axis. Doubles hold their integer sums exactly.

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/kernels.h"
#include "kernels/output_stage.h"
#include "qmill/ir/operators.h"

namespace qmill {
namespace {

// A gain or a bias for each channel, in whole vectors.
Floats ByChannel(const Node& constant, int64_t size) {
  const Tensor& values = *constant.constant();
  const std::vector<float> floats = values.ToFloats();
  const Ints ints = values.ToInts();
  Floats all(RoundUp(size, kMaxLanes));
  for (int64_t c = 0; c < size; ++c) {
    const int64_t i = c % values.size();
    all[c] = IsFloat(values.scalar()) ? double{floats[i]} : ints[i];
  }
  return all;
}

class NormKernel : public HostKernel {
 public:
  NormKernel(bool centers, const Node& node, const Simd& simd)
      : simd_(simd),
        centers_(centers),
        element_(*ElementOf(node.operand(0).scalar())),
        size_(node.tensor().channels()),
        rows_(node.tensor().elements() / size_),
        zero_point_(element_ == Element::kFloat ? 0
                                                : node.Int("input_zero_point")),
        epsilon_(node.Float("epsilon")),
        epsilon_steps_(node.Int("epsilon_steps")),
        gain_(ByChannel(node.operand(1), size_)),
        bias_(ByChannel(node.operand(2), size_)) {}

  // False if an integer could leave its lane.
  bool Plan(const Node& node) {
    double largest = 0;
    for (int64_t c = 0; element_ != Element::kFloat && c < size_; ++c) {
      largest = std::max(largest, std::fabs(gain_[c]) * (std::sqrt(size_) + 1) +
                                      std::fabs(bias_[c]) + 1);
      gain_[c] = std::ldexp(gain_[c], -NormDivisor::kFractionBits);
      bias_[c] += 0.5;
    }
    if (largest > INT32_MAX) return false;
    const auto limit = static_cast<int64_t>(largest);
    std::optional<Epilogue> epilogue =
        MakeEpilogue(node, OneChannel(), {-limit, limit});
    if (!epilogue) return false;
    epilogue_ = *std::move(epilogue);
    return true;
  }

  int64_t scratch_bytes() const override {
    return 12 * std::ssize(gain_) + kOverrun;
  }
  int64_t max_parts() const override {
    return std::min(rows_, PartsForElements(2 * rows_ * size_));
  }

  void Run(const KernelCall& call) const override {
    auto* const values = reinterpret_cast<double*>(call.scratch);
    void* const lanes = values + gain_.size();
    const int64_t in_bytes = size_ * SizeOf(call.inputs[0].scalar());
    const int64_t out_bytes = size_ * SizeOf(call.outputs[0].scalar());
    const Share rows = Share::Of(rows_, call);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const std::byte* x = call.inputs[0].data() + row * in_bytes;
      if (element_ == Element::kFloat) {
        NormalizeFloats(x, values, static_cast<float*>(lanes));
      } else {
        NormalizeInts(x, values, static_cast<int32_t*>(lanes));
      }
      simd_.store_run(epilogue_, lanes, size_,
                      call.outputs[0].mutable_data() + row * out_bytes);
    }
  }

 private:
  void NormalizeFloats(const std::byte* x, double* values, float* out) const {
    RowSums sums = simd_.load_row(x, element_, size_, 0, values);
    if (centers_)
      sums = simd_.load_row(x, element_, size_, sums.sum / size_, values);
    const double factor = 1 / std::sqrt(sums.squares / size_ + epsilon_);
    simd_.normalize_floats(
        {values, size_, 1, 0, factor, gain_.data(), bias_.data()}, out);
  }

  void NormalizeInts(const std::byte* x, double* values, int32_t* out) const {
    const RowSums sums =
        simd_.load_row(x, element_, size_, zero_point_, values);
    const int64_t sum = centers_ ? static_cast<int64_t>(sums.sum) : 0;
    const auto divisor = NormDivisor::Of(
        size_, sum, static_cast<int64_t>(sums.squares), epsilon_steps_);
    const double factor = std::ldexp(1.0 / divisor.deviation, divisor.shift);
    if (simd_.normalize_ints(
            {values, size_, static_cast<double>(size_),
             static_cast<double>(sum), factor, gain_.data(), bias_.data()},
            out)) {
      return;
    }
    for (int64_t c = 0; c < size_; ++c) {
      const int64_t centered = size_ * static_cast<int64_t>(values[c]) - sum;
      out[c] = std::floor(divisor.Divide(centered) * gain_[c] + bias_[c]);
    }
  }

  const Simd& simd_;
  bool centers_;
  Element element_;
  int64_t size_;
  int64_t rows_;
  int64_t zero_point_;
  double epsilon_;
  int64_t epsilon_steps_;
  // For integers, with the shift and the rounding term of their product.
  Floats gain_;
  Floats bias_;
  Epilogue epilogue_;
};

}  // namespace

std::unique_ptr<HostKernel> MakeNorm(bool centers, const Node& node,
                                     const Simd& simd) {
  const TensorType& gain = node.operand(1).tensor();
  if (!ElementOf(node.operand(0).scalar()) ||
      node.operand(1).constant() == nullptr ||
      node.operand(2).constant() == nullptr ||
      gain.elements() != gain.channels() || node.IntList("shift").size() > 1 ||
      (node.Has("axes") &&
       node.IntList("axes") != Ints{node.tensor().rank() - 1})) {
    return nullptr;
  }
  auto kernel = std::make_unique<NormKernel>(centers, node, simd);
  return kernel->Plan(node) ? std::move(kernel) : nullptr;
}

}  // namespace qmill
