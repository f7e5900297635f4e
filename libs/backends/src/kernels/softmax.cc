// Softmax along the last axis.

#include "kernels/softmax.h"

#include <array>
#include <cstring>
#include <numeric>
#include <vector>

#include "kernels/chunked.h"
#include "kernels/output_stage.h"
#include "qmill/ir/lookup_table.h"

namespace qmill {
namespace {

// The exponentials of many short rows are taken in one run. `Size` is that of a
// row, so that the compiler can take several at once, or else 0.
template <int64_t Size>
class SoftmaxKernel : public HostKernel {
 public:
  SoftmaxKernel(const Node& node, const Simd& simd)
      : simd_(simd),
        size_(node.shape().back()),
        rows_(node.tensor().elements() / size_),
        chunk_rows_(DivideUp(2 * kChunk, size_)) {}

  int64_t scratch_bytes() const override { return 4 * chunk_rows_ * size_; }
  int64_t max_parts() const override {
    return std::min(rows_, PartsForElements(4 * rows_ * size_));
  }
  void Run(const KernelCall& call) const override {
    auto* powers = reinterpret_cast<float*>(call.scratch);
    const int64_t size = Size > 0 ? Size : size_;
    const Share rows = Share::Of(rows_, call);
    for (int64_t row = rows.begin; row < rows.end; row += chunk_rows_) {
      const int64_t count = std::min(chunk_rows_, rows.end - row) * size;
      const float* x = call.inputs[0].data<float>() + row * size;
      float* out = call.outputs[0].mutable_data<float>() + row * size;
      for (int64_t first = 0; first < count; first += size) {
        const float max = Size == 2 ? std::max(x[first], x[first + 1])
                                    : simd_.largest(x + first, size);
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

class IntegerSoftmaxKernel : public HostKernel {
 public:
  IntegerSoftmaxKernel(const Node& node, const Simd& simd)
      : softmax_(node, simd),
        size_(node.shape().back()),
        rows_(node.tensor().elements() / size_) {}

  int64_t scratch_bytes() const override { return softmax_.scratch_bytes(); }
  int64_t max_parts() const override {
    return std::min(rows_, PartsForElements(4 * rows_ * size_));
  }

  void Run(const KernelCall& call) const override {
    const Share rows = Share::Of(rows_, call);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int64_t at = row * size_ * SizeOf(call.inputs[0].scalar());
      softmax_.RunRow(call.inputs[0].data() + at,
                      call.outputs[0].mutable_data() + at, call.scratch);
    }
  }

 private:
  IntegerSoftmax softmax_;
  int64_t size_;
  int64_t rows_;
};

// The two results depend only on how far apart the two values are.
std::unique_ptr<HostKernel> MakeSoftmaxOfPairs(const Node& node,
                                               const Simd& simd) {
  using Pair = std::array<int8_t, 2>;
  const IntegerSoftmax softmax(node, simd);
  Tensor row({ScalarType::kInt8, {2}});
  Tensor scratch({ScalarType::kUint8, {softmax.scratch_bytes()}});
  std::array<Pair, 511> table;
  for (int lead = -255; lead <= 255; ++lead) {
    row.AssignInts({std::max(lead, 0) - 128, std::max(-lead, 0) - 128});
    softmax.RunRow(row.data(), reinterpret_cast<std::byte*>(&table[lead + 255]),
                   scratch.mutable_data());
  }
  return Chunked(
      node,
      [table](const Chunk& chunk) {
        const auto* x = reinterpret_cast<const int8_t*>(chunk.in);
        for (int64_t i = 0; i < chunk.count; i += 2)
          std::memcpy(chunk.out + i, &table[x[i] - x[i + 1] + 255],
                      sizeof(Pair));
      },
      /*row=*/2);
}

}  // namespace

IntegerSoftmax::IntegerSoftmax(const Node& node, const Simd& simd)
    : simd_(simd),
      type_(node.scalar()),
      size_(node.shape().back()),
      epilogue_{.element = *ElementOf(type_),
                .zero_point = type_ == ScalarType::kInt8 ? -128 : 0} {
  const Ints all = SoftmaxExponentials(node);
  table_.assign(all.begin(), all.end());
  while (table_.size() > 1 && table_.end()[-2] == table_.back())
    table_.pop_back();
  table_.shrink_to_fit();
}

void IntegerSoftmax::RunRow(const std::byte* in, std::byte* out,
                            std::byte* scratch) const {
  auto* const powers = reinterpret_cast<int32_t*>(scratch);
  const bool is_int16 = type_ == ScalarType::kInt16;
  const int64_t sum = simd_.look_up_below_max(
      in, epilogue_.element, size_, table_.data(), std::ssize(table_) - 1,
      is_int16 ? 0 : kSoftmaxSumBits, powers);
  const auto [reciprocal, shift] = SoftmaxReciprocal(type_, sum);
  if (is_int16) simd_.scale_lanes(reciprocal, shift, size_, powers);
  const int64_t half = int64_t{1} << (shift - 1);
  for (int64_t i = 0; !is_int16 && i < size_; ++i) {
    powers[i] = (((powers[i] * reciprocal + (1 << 30)) >> 31) + half) >> shift;
  }
  simd_.store_run(epilogue_, powers, size_, out);
}

std::unique_ptr<HostKernel> MakeSoftmax(const Node& node, const Simd& simd) {
  if (node.Int("axis") != node.tensor().rank() - 1) return nullptr;
  const bool has_pairs = node.shape().back() == 2;
  if (node.scalar() == ScalarType::kFloat32) {
    if (has_pairs) return std::make_unique<SoftmaxKernel<2>>(node, simd);
    return std::make_unique<SoftmaxKernel<0>>(node, simd);
  }
  if (has_pairs && node.scalar() == ScalarType::kInt8)
    return MakeSoftmaxOfPairs(node, simd);
  if (!IsNarrow(node.scalar()) ||
      node.tensor().channels() > IntegerSoftmax::kLongestRow)
    return nullptr;
  return std::make_unique<IntegerSoftmaxKernel>(node, simd);
}

}  // namespace qmill
