#include <cstring>

#include "kernels/line_kernel.h"
#include "kernels/output_stage.h"
#include "qmill/ir/operators.h"

namespace qmill {
namespace {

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
    count = std::max<int64_t>(end - first, 0);
    first_index = count > 0 ? start + first * axis.dilation : 0;
  }
};

class PoolKernel : public LineKernel {
 public:
  // `pool` gives the reduction, the element, the channels and the initial sum.
  PoolKernel(const Node& node, const Simd& simd, int64_t images,
             const Window& window, const PoolLine& pool, Epilogue epilogue)
      : simd_(simd),
        in_size_(SizeOf(node.operand(0).scalar())),
        out_size_(SizeOf(node.scalar())),
        lines_(images * window.rows.output()),
        rows_(window.rows),
        pool_(pool),
        epilogue_(std::move(epilogue)) {
    for (int64_t x = 0; x < window.columns.output(); ++x) {
      const Taps across(window.columns, x);
      spans_.push_back(
          {static_cast<int32_t>(across.first_index * pool.channels),
           static_cast<int32_t>(across.count)});
    }
    pool_.spans = spans_.data();
    pool_.span_count = std::ssize(spans_);
    pool_.row_elements = window.columns.input * pool.channels;
    pool_.column_stride = window.columns.dilation * pool.channels;
    pool_.row_stride = rows_.dilation * pool_.row_elements;
  }

  int64_t scratch_bytes() const override {
    return RowBytes() + 4 * LineElements() + kOverrun;
  }
  int64_t max_parts() const override {
    return std::min(lines_, PartsForElements(lines_ * rows_.kernel *
                                             pool_.row_elements / 4));
  }
  void Run(const KernelCall& call) const override {
    RunLines(SourcesOf(call), Share::Of(lines_, call),
             call.outputs[0].mutable_data(), call.scratch);
  }

  bool runs_lines() const override { return rows_.output() > 1; }
  Share SourceLines(Share lines) const override {
    return LinesUnder(rows_, lines);
  }
  void RunLines(const Sources& sources, Share lines, std::byte* result,
                std::byte* scratch) const override {
    const int64_t in_row = pool_.row_elements * in_size_;
    const int64_t out_row = LineElements() * out_size_;
    std::byte* reduced = scratch + RowBytes();
    PoolLine pool = pool_;
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const Taps down(rows_, line % rows_.output());
      pool.rows = down.count;
      pool.first_row =
          sources[0] +
          (line / rows_.output() * rows_.input + down.first_index) * in_row;
      simd_.pool(pool, scratch, reduced);
      std::byte* out = result + line * out_row;
      if (pool.reduction == Reduction::kMax) {
        std::memcpy(out, reduced, out_row);
      } else {
        simd_.store_run(epilogue_, reduced, LineElements(), out);
      }
    }
  }

 private:
  int64_t RowBytes() const {
    return RoundUp(4 * pool_.row_elements, 64) + kOverrun;
  }
  int64_t LineElements() const { return pool_.span_count * pool_.channels; }

  const Simd& simd_;
  int64_t in_size_;
  int64_t out_size_;
  int64_t lines_;
  WindowAxis rows_;
  std::vector<PoolSpan> spans_;
  PoolLine pool_;
  Epilogue epilogue_;
};

}  // namespace

std::unique_ptr<HostKernel> MakePool(Reduction reduction, const Node& node,
                                     const Simd& simd) {
  const std::optional<Element> element = ElementOf(node.scalar());
  const Window window = Window::Of(node);
  const int64_t channels = node.tensor().channels();
  if (!element || window.columns.input * channels > INT32_MAX) return nullptr;

  // The vector loop divides in float, which is exact below 2^24.
  if (reduction == Reduction::kAverage && *element != Element::kFloat &&
      window.taps() >= (1 << 24) >> (8 * SizeOf(node.scalar()))) {
    return nullptr;
  }
  return std::make_unique<PoolKernel>(
      node, simd, node.shape()[0], window,
      PoolLine{
          .reduction = reduction, .element = *element, .channels = channels},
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
      node.IntList("shift").size() > 1 || count * inner > INT32_MAX) {
    return nullptr;
  }
  const int64_t zero_point = node.Int("input_zero_point");
  const IntegerRange each =
      is_float ? IntegerRange{} : CenteredRange(x.scalar, zero_point);
  std::optional<Epilogue> epilogue =
      MakeEpilogue(node, OneChannel(), {each.min * count, each.max * count});
  if (!epilogue) return nullptr;
  // Rows of several pixels fill the vectors when there are few channels.
  // This sets the order of a float sum, and so the scales that it calibrates.
  const int64_t lanes = is_float ? 8 : kMaxLanes;
  int64_t columns = 1;
  while (columns * inner % lanes != 0 && count % (2 * columns) == 0) {
    columns *= 2;
  }
  const int64_t rows = count / columns;
  return std::make_unique<PoolKernel>(
      node, simd, images,
      Window{.rows = {.input = rows, .kernel = rows},
             .columns = {.input = columns, .kernel = columns}},
      PoolLine{.reduction = is_float ? Reduction::kAverage : Reduction::kSum,
               .element = *element,
               .channels = inner,
               .initial_sum =
                   static_cast<int32_t>(is_float ? 0 : -zero_point * count)},
      *std::move(epilogue));
}

}  // namespace qmill
