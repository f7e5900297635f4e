// Resizing: across each source row once, and then down. Integers are blended in
// float lanes, which hold them exactly.

#include <array>
#include <cstring>
#include <numeric>

#include "kernels/line_kernel.h"
#include "kernels/output_stage.h"

namespace qmill {
namespace {

// What every weight on the axis is a multiple of.
int64_t CommonFactor(const Node& node, int axis) {
  return std::gcd(
      node.IntList("denominators")[axis],
      std::gcd(node.IntList("steps")[axis], node.IntList("offsets")[axis]));
}

// Float weights add up to 1, and integer ones are in lowest terms.
std::vector<Blend> BlendsOf(const Node& node, int axis, int64_t stride) {
  const int64_t size = node.operand(0).shape()[axis + 1];
  const int64_t denominator = node.IntList("denominators")[axis];
  const float unit =
      IsFloat(node.scalar()) ? denominator : CommonFactor(node, axis);
  std::vector<Blend> blends;
  for (int64_t i = 0; i < node.shape()[axis + 1]; ++i) {
    const int64_t position = std::clamp<int64_t>(
        i * node.IntList("steps")[axis] + node.IntList("offsets")[axis], 0,
        (size - 1) * denominator);
    const int64_t below = position / denominator;
    const int64_t remainder = position % denominator;
    blends.push_back(
        {static_cast<int32_t>(below * stride),
         static_cast<int32_t>(std::min(below + 1, size - 1) * stride),
         (denominator - remainder) / unit, remainder / unit});
  }
  return blends;
}

class NearestKernel : public LineKernel {
 public:
  NearestKernel(const Node& node, const Simd& simd)
      : simd_(simd),
        source_rows_(node.operand(0).shape()[1]),
        source_row_bytes_(node.operand(0).shape()[2] * PixelBytes(node)),
        pixel_bytes_(PixelBytes(node)),
        lines_(node.shape()[0] * node.shape()[1]),
        rows_(ResizeSampling::Of(node, 0).Pixels()) {
    for (const int64_t column : ResizeSampling::Of(node, 1).Pixels())
      columns_.push_back(column * pixel_bytes_);
  }

  std::string name() const override { return "copies"; }
  int64_t scratch_bytes() const override { return LineBytes() + kOverrun; }
  int64_t max_parts() const override {
    return std::min(lines_, PartsForElements(lines_ * LineBytes() / 4));
  }
  void Run(const KernelCall& call) const override {
    RunLines(SourcesOf(call), Share::Of(lines_, call),
             call.outputs[0].mutable_data(), call.scratch);
  }

  // A chain needs bands of one size, which these sources are not.
  bool TakesLines(int64_t) const override { return false; }
  void RunLines(const Sources& sources, Share lines, std::byte* out,
                std::byte* scratch) const override {
    constexpr Segment kPixel{};
    const int64_t height = std::ssize(rows_);
    for (int64_t line = lines.begin, held = -1; line < lines.end; ++line) {
      const int64_t row = line / height * source_rows_ + rows_[line % height];
      if (std::exchange(held, row) != row) {
        simd_.gather({columns_.data(), std::ssize(columns_), &kPixel, 1,
                      pixel_bytes_, pixel_bytes_},
                     sources[0] + row * source_row_bytes_, scratch);
      }
      std::memcpy(out + line * LineBytes(), scratch, LineBytes());
    }
  }

 private:
  static int64_t PixelBytes(const Node& node) {
    return node.shape()[3] * SizeOf(node.scalar());
  }
  int64_t LineBytes() const { return std::ssize(columns_) * pixel_bytes_; }

  const Simd& simd_;
  int64_t source_rows_;
  int64_t source_row_bytes_;
  int64_t pixel_bytes_;
  int64_t lines_;
  Ints rows_;
  std::vector<int32_t> columns_;  // In bytes.
};

class LinearKernel : public HostKernel {
 public:
  LinearKernel(const Node& node, int32_t divisor, bool is_wide,
               const Simd& simd)
      : simd_(simd),
        rows_(BlendsOf(node, 0, 1)),
        columns_(BlendsOf(node, 1, node.shape()[3])),
        lines_(node.shape()[0] * node.shape()[1]),
        line_elements_(node.shape()[2] * node.shape()[3]),
        divisor_(divisor),
        is_wide_(is_wide),
        epilogue_{*ElementOf(node.scalar())} {}

  int64_t scratch_bytes() const override { return 3 * 4 * BufferSize(); }
  int64_t max_parts() const override {
    return std::min(lines_, PartsForElements(lines_ * line_elements_));
  }
  void Run(const KernelCall& call) const override {
    const Tensor& x = call.inputs[0];
    const Shape& shape = x.shape();
    const int64_t size = SizeOf(x.scalar());
    auto* buffers = reinterpret_cast<float*>(call.scratch);
    // Adjacent rows differ in parity, so they have a buffer each.
    std::array<int64_t, 2> held = {-1, -1};
    const auto widened = [&](int64_t row) {
      float* buffer = buffers + row % 2 * BufferSize();
      if (std::exchange(held[row % 2], row) != row) {
        simd_.blend_columns(x.data() + row * shape[2] * shape[3] * size,
                            epilogue_.element, columns_.data(),
                            std::ssize(columns_), shape[3], buffer);
      }
      return buffer;
    };
    float* blended = buffers + 2 * BufferSize();
    const Share lines = Share::Of(lines_, call);
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const Blend& blend = rows_[line % std::ssize(rows_)];
      const int64_t top = line / std::ssize(rows_) * shape[1];
      simd_.blend_rows(widened(top + blend.below), widened(top + blend.above),
                       blend, divisor_, is_wide_, line_elements_, blended);
      simd_.store_run(
          epilogue_, blended, line_elements_,
          call.outputs[0].mutable_data() + line * line_elements_ * size);
    }
  }

 private:
  int64_t BufferSize() const { return RoundUp(line_elements_ + kMaxLanes, 16); }

  const Simd& simd_;
  std::vector<Blend> rows_;
  std::vector<Blend> columns_;
  int64_t lines_;
  int64_t line_elements_;
  int32_t divisor_;
  bool is_wide_;
  Epilogue epilogue_;
};

}  // namespace

std::unique_ptr<HostKernel> MakeResize(const Node& node, const Simd& simd) {
  const TensorType& x = node.operand(0).tensor();
  if (node.String("mode") == "nearest") {
    if (x.bytes() > INT32_MAX) return nullptr;
    return std::make_unique<NearestKernel>(node, simd);
  }
  if (!ElementOf(x.scalar) || x.elements() > INT32_MAX) return nullptr;
  if (IsFloat(node.scalar())) {
    return std::make_unique<LinearKernel>(node, 0, /*is_wide=*/false, simd);
  }
  const IntegerRange range = CenteredRange(node.scalar(), 0);
  const int64_t exact = (1 << 24) / (std::max(-range.min, range.max) + 1);
  const int64_t down = node.IntList("denominators")[0] / CommonFactor(node, 0);
  const int64_t across =
      node.IntList("denominators")[1] / CommonFactor(node, 1);
  if (across > exact || down > 1 << 24 || down * across > INT32_MAX)
    return nullptr;
  return std::make_unique<LinearKernel>(node, down * across,
                                        down * across > exact, simd);
}

}  // namespace qmill
