#include <cstring>

#include "kernels/kernels.h"
#include "kernels/output_stage.h"
#include "qmill/ir/operators.h"

namespace qmill {
namespace {

constexpr int64_t kReadsPerThread = 100'000;

// The taps of one window that lie inside the input.
struct Taps {
  int64_t first_index;
  int64_t count;

  Taps(const WindowAxis& axis, int64_t output) {
    const int64_t start = axis.Source(output, 0);
    int64_t first = 0;
    int64_t end = axis.kernel;
    if (start < 0) first = DivideUp(-start, axis.dilation);
    if (start + axis.span() > axis.input) {
      end = DivideUp(std::max<int64_t>(axis.input - start, 0), axis.dilation);
    }
    first_index = start + first * axis.dilation;
    count = end - first;
  }
};

class PoolKernel : public HostKernel {
 public:
  // `pool` gives the reduction, the element, the channels and the initial sum.
  PoolKernel(const Simd& simd, int64_t images, const Window& window,
             const PoolWindow& pool, Epilogue epilogue)
      : simd_(simd),
        lines_(images * window.rows.output()),
        window_(window),
        pool_(pool),
        stride_(RoundUp(pool.channels, kMaxLanes)),
        epilogue_(std::move(epilogue)) {
    pool_.column_stride = window.columns.dilation * pool.channels;
    pool_.row_stride =
        window.rows.dilation * window.columns.input * pool.channels;
  }

  int64_t scratch_bytes() const override {
    return window_.columns.output() * stride_ * 4;
  }
  int64_t max_parts() const override {
    return std::min(lines_, lines_ * window_.columns.output() * window_.taps() *
                                pool_.channels / kReadsPerThread);
  }
  void Run(const KernelCall& call) const override {
    const auto& [rows, columns] = window_;
    const int64_t width = columns.output();
    const int64_t in_pixel = pool_.channels * SizeOf(call.inputs[0].scalar());
    const int64_t out_pixel = pool_.channels * SizeOf(call.outputs[0].scalar());
    PoolWindow pool = pool_;
    const Share lines = Share::Of(lines_, call);
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const Taps down(rows, line % rows.output());
      const int64_t first_row =
          line / rows.output() * rows.input + down.first_index;
      pool.rows = down.count;
      for (int64_t column = 0; column < width; ++column) {
        const Taps across(columns, column);
        std::byte* sums = call.scratch + column * stride_ * 4;
        if (down.count <= 0 || across.count <= 0) {
          std::memset(sums, 0, stride_ * 4);
          continue;
        }
        pool.columns = across.count;
        pool.first =
            call.inputs[0].data() +
            (first_row * columns.input + across.first_index) * in_pixel;
        simd_.pool(pool, sums);
      }
      simd_.store(epilogue_,
                  {call.scratch, stride_, width, pool_.channels, 0,
                   call.outputs[0].mutable_data() + line * width * out_pixel,
                   pool_.channels});
    }
  }

 private:
  const Simd& simd_;
  int64_t lines_;
  Window window_;
  PoolWindow pool_;
  int64_t stride_;
  Epilogue epilogue_;
};

}  // namespace

std::unique_ptr<HostKernel> MakePool(const Node& node, const Simd& simd) {
  const std::optional<Element> element = ElementOf(node.scalar());
  if (!element) return nullptr;
  const Window window = Window::Of(node);
  const bool averages = node.Is("avg_pool");
  // The vector loop divides in float, which is exact below 2^24.
  if (averages && *element != Element::kFloat &&
      window.taps() >= (1 << 24) >> (8 * SizeOf(node.scalar()))) {
    return nullptr;
  }
  return std::make_unique<PoolKernel>(
      simd, node.shape()[0], window,
      PoolWindow{.reduction = averages ? Reduction::kAverage : Reduction::kMax,
                 .element = *element,
                 .channels = node.tensor().channels()},
      Epilogue{*element});
}

// A mean over adjacent axes is a pool whose channels are the axes after them.
std::unique_ptr<HostKernel> MakeMean(const Node& node, const Simd& simd) {
  const TensorType& x = node.operand(0).tensor();
  const std::optional<Element> element = ElementOf(x.scalar);
  const Ints& axes = node.IntList("axes");
  if (!element || axes.empty()) return nullptr;
  const auto [first, last] = std::ranges::minmax(axes);
  const auto sizes = absl::MakeSpan(x.shape);
  const int64_t images = Product(sizes.first(first));
  const int64_t inner = Product(sizes.subspan(last + 1));
  const int64_t count = x.elements() / images / inner;
  const bool is_float = *element == Element::kFloat;
  if (node.tensor().elements() != images * inner ||
      (node.IntList("shift").size() > 1 && inner != node.tensor().channels())) {
    return nullptr;
  }
  const int64_t zero_point = node.Int("input_zero_point");
  const IntegerRange each =
      is_float ? IntegerRange{} : CenteredRange(x.scalar, zero_point);
  std::optional<Epilogue> epilogue = MakeEpilogue(
      node, AllChannels(inner), {each.min * count, each.max * count});
  if (!epilogue) return nullptr;
  return std::make_unique<PoolKernel>(
      simd, images, Window{.columns = {.input = count, .kernel = count}},
      PoolWindow{.reduction = is_float ? Reduction::kAverage : Reduction::kSum,
                 .element = *element,
                 .channels = inner,
                 .initial_sum =
                     static_cast<int32_t>(is_float ? 0 : -zero_point * count)},
      *std::move(epilogue));
}

}  // namespace qmill
