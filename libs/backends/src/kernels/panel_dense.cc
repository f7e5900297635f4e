// panel_dense. One row meets the weights as they are stored. For more, each
// panel is unpacked into scratch, where it stays in cache.

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "kernels/kernels.h"
#include "qmill/ir/operators.h"
#include "qmill/ir/panels.h"

namespace qmill {
namespace {

static_assert(StoredPanel::kWidth == Panels::kWidth &&
              StoredPanel::kBlock == Panels::kBlock);

constexpr int64_t kWidth = Panels::kWidth;
constexpr int64_t kMostRows = 128;

bool StepsAreSmall(const Tensor& steps) {
  return std::all_of(
      steps.data<int8_t>(), steps.data<int8_t>() + steps.size(),
      [](int8_t step) { return std::abs(step) <= Panels::kLargestStep; });
}

bool PairsFitWords(const Tensor& weights) {
  const auto* w = weights.data<int8_t>();
  int largest = 0;
  for (int64_t i = 0; i < weights.size(); i += 2)
    largest = std::max(largest, std::abs(w[i] + w[i + 1]));
  return largest <= 128;
}

class PanelDenseKernel : public HostKernel {
 public:
  PanelDenseKernel(const Node& node, Packing packing, const Simd& simd)
      : simd_(simd),
        multiply_(simd.multiply[static_cast<int>(packing)]),
        panels_(Panels::Of(node)),
        bias_(*node.operand(3).constant()),
        clip_(ClipOf(node)),
        depth_(panels_.depth()),
        filters_(panels_.filters()),
        rows_(node.tensor().elements() / filters_),
        band_(DivideUp(rows_, DivideUp(rows_, kMostRows))),
        // Rows that lay a power of two apart would compete for the cache.
        stride_(RoundUp(depth_, 128) + 64) {
    for (int64_t row = 0; row <= band_; ++row)
      row_offsets_.push_back(row * stride_);
  }

  int64_t scratch_bytes() const override {
    return (band_ + 1) * stride_ + kWidth * depth_ + kOverrun;
  }
  int64_t max_parts() const override {
    return std::min(DivideUp(filters_, kWidth),
                    PartsForMacs((rows_ + 4) * depth_ * filters_));
  }

  void Run(const KernelCall& call) const override {
    const Share panels = Share::Of(DivideUp(filters_, kWidth), call);
    std::array<float, kMostRows> steps;
    for (int64_t first = 0; first < rows_; first += band_) {
      const int64_t count = std::min(band_, rows_ - first);
      for (int64_t i = 0; i < count; ++i) {
        const float* x = call.inputs[0].data<float>() + (first + i) * depth_;
        const RowScale scale = RowScale::Of(simd_.largest_size(x, depth_));
        simd_.round_to_bytes(x, depth_, scale.steps_per_unit,
                             call.scratch + i * stride_);
        steps[i] = scale.step;
      }
      float* const out =
          call.outputs[0].mutable_data<float>() + first * filters_;
      if (count == 1) {
        RunRow(panels, steps.data(), call.scratch, out);
      } else {
        RunBand(panels, count, steps.data(), call.scratch, out);
      }
    }
  }

 private:
  StoredPanel PanelAt(int64_t p) const {
    const int64_t count = panels_.weights.shape()[0];
    return {panels_.weights.data() + p * (panels_.weights.size() / count),
            panels_.has_steps() ? panels_.steps.data<int8_t>() +
                                      p * (panels_.steps.size() / count)
                                : nullptr,
            depth_};
  }

  void Store(const int32_t* sums, int64_t rows, const float* steps, int64_t f,
             float* out) const {
    simd_.scale_panel(
        {rows, std::min(2 * simd_.lanes, filters_ - f), filters_, steps,
         panels_.scales.data<float>() + f, bias_.data<float>() + f,
         static_cast<float>(clip_.min), static_cast<float>(clip_.max)},
        sums, out + f);
  }

  int ZeroByte() const {
    return simd_.quad_element == Element::kUint8 ? 0x80 : 0;
  }

  void RunRow(Share panels, const float* step, std::byte* row,
              float* out) const {
    auto* const offsets = reinterpret_cast<int32_t*>(row + stride_);
    auto* const bytes = reinterpret_cast<int8_t*>(row);
    const auto zero = static_cast<int8_t>(ZeroByte());
    for (int64_t b = 0; panels_.has_steps() && b < depth_ / Panels::kBlock;
         ++b) {
      int32_t sum = 0;
      for (int8_t& x :
           absl::MakeSpan(bytes + b * Panels::kBlock, Panels::kBlock))
        sum += x ^= zero;
      offsets[b] = -8 * sum;
    }
    alignas(64) std::array<int32_t, kWidth> sums;
    alignas(64) std::array<int32_t, 2 * kWidth> over_zeros{};
    const int64_t width = 2 * simd_.lanes;
    for (int64_t p = panels.begin; p < panels.end; ++p) {
      simd_.multiply_row(PanelAt(p), row, offsets, sums.data());
      for (int64_t f = 0; f < std::min(kWidth, filters_ - p * kWidth);
           f += width) {
        std::copy_n(&sums[f], width, over_zeros.data());
        Store(over_zeros.data(), 1, step, p * kWidth + f, out);
      }
    }
  }

  void RunBand(Share panels, int64_t rows, const float* steps, std::byte* band,
               float* out) const {
    alignas(64) static constexpr std::array<int32_t, kWidth> kNoBias{};
    // Its sums are what the zero point adds to those of the others.
    std::memset(band + rows * stride_, ZeroByte(), depth_);
    std::byte* const unpacked = band + (band_ + 1) * stride_;
    const int64_t width = 2 * simd_.lanes;
    const bool is_ready = !panels_.has_steps() && width == kWidth;
    const bool takes_tiles = simd_.Has(Packing::kTiles) && rows >= kTileSide &&
                             depth_ % (4 * kTileSide) == 0;
    const auto multiply =
        takes_tiles ? simd_.multiply[static_cast<int>(Packing::kTiles)]
                    : multiply_;
    const Segment all{0, static_cast<int32_t>(depth_ / 4)};
    alignas(64) std::array<int32_t, (kMostRows + 1) * kWidth> sums;
    for (int64_t f = panels.begin * kWidth;
         f < std::min(panels.end * kWidth, filters_); f += width) {
      const StoredPanel panel = PanelAt(f / kWidth);
      if (!is_ready) simd_.unpack_panel(panel, f % kWidth, unpacked);
      multiply({band,
                row_offsets_.data(),
                rows + 1,
                &all,
                1,
                is_ready ? panel.weights : unpacked,
                kNoBias.data(),
                2,
                sums.data(),
                is_ready ? kWidth * depth_ : 0,
                nullptr,
                nullptr,
                {.stride = stride_, .is_signed = false, .is_regular = true}});
      Store(sums.data(), rows, steps, f, out);
    }
  }

  const Simd& simd_;
  void (*multiply_)(const PanelProduct&);
  Panels panels_;
  Tensor bias_;
  Range clip_;
  int64_t depth_;
  int64_t filters_;
  int64_t rows_;
  int64_t band_;
  int64_t stride_;
  std::vector<int32_t> row_offsets_;
};

}  // namespace

std::unique_ptr<HostKernel> MakePanelDense(const Node& node, const Simd& simd) {
  const Panels panels = Panels::Of(node);
  const bool has_dot = simd.Has(Packing::kQuads);
  if (simd.multiply_row == nullptr ||
      !(panels.has_steps() ? StepsAreSmall(panels.steps)
                           : has_dot || PairsFitWords(panels.weights)))
    return nullptr;
  return std::make_unique<PanelDenseKernel>(
      node, has_dot ? Packing::kQuads : Packing::kSmallQuads, simd);
}

}  // namespace qmill
