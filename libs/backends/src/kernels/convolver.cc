#include "kernels/convolver.h"

#include <array>
#include <utility>

#include "kernels/output_stage.h"

namespace qmill {
namespace {

// Output pixels that share a pass over a panel of weights.
constexpr int64_t kTileRows = 96;
constexpr int64_t kMaxPanel = 2 * kMaxLanes;
// A band of this size stays in the first-level cache.
constexpr int64_t kBandBytes = 16 << 10;
// This many steps of int16 times 9 bits cannot overflow int32.
constexpr int64_t kSafeSteps = 128;

int64_t SlotsPerStep(Packing packing) {
  if (IsQuads(packing)) return 4;
  return packing == Packing::kFloats || packing == Packing::kDepthwiseFloats
             ? 1
             : 2;
}

int64_t BandLines(const ConvGeometry& geometry, const Band& band) {
  const auto& [rows, columns] = geometry.window;
  const int64_t tile_lines =
      DivideUp(kTileRows, columns.output()) * band.interleave();
  const int64_t cached_lines =
      kBandBytes * band.interleave() / band.row_bytes() / rows.stride;
  // Neighbouring bands both stage the rows that their windows share.
  const int64_t shared_rows = std::max<int64_t>(rows.span() - rows.stride, 0);
  return std::min(rows.output(),
                  std::max({tile_lines, cached_lines / tile_lines * tile_lines,
                            RoundUp(4 * shared_rows / rows.stride, 2)}));
}

}  // namespace

Convolver::Convolver(const Node& node, const ConvGeometry& geometry,
                     int64_t zero_point, Packing packing, const Simd& simd)
    : simd_(simd),
      geometry_(geometry),
      packing_(packing),
      multiply_(simd.multiply[static_cast<int>(packing)]),
      band_(geometry, node.operand(0).scalar(), zero_point, packing, simd),
      band_lines_(BandLines(geometry, band_)),
      output_size_(SizeOf(node.scalar())),
      sum_bits_(BitsOf(AccumulatorOf(node.operand(0).scalar()))),
      planes_(node.operand(1).scalar() == ScalarType::kInt16 ? 2 : 1),
      stage_(Requantization::Of(node)),
      slots_per_step_(SlotsPerStep(packing)) {}

bool Convolver::fits() const {
  return band_.Bytes(band_lines_) < 0x1p30 &&
         geometry_.filter_size() <= (sum_bits_ == 48 ? 1 << 21 : 1 << 29) &&
         band_lines_ * geometry_.window.columns.output() * geometry_.filters <
             1 << 30;
}

int64_t Convolver::max_parts() const {
  // Each result costs about as much as 24 products.
  return PartsForMacs(geometry_.pixels() * geometry_.filters *
                      (geometry_.filter_size() + 24));
}

int64_t Convolver::StepBytes(const Panel& panel) const {
  return panel.vectors * simd_.lanes *
         (packing_ == Packing::kBytePairs ? 2 : 4);
}

int64_t Convolver::packed_bytes() const {
  return panels_.back().weight_offset + steps_ * StepBytes(panels_.back());
}

Ints Convolver::Layout() const {
  Ints layout = {static_cast<int64_t>(packing_),
                 simd_.lanes,
                 geometry_.filters,
                 geometry_.groups,
                 geometry_.filter_size(),
                 geometry_.depth(),
                 steps_};
  for (const Phase& phase : phases_)
    layout.push_back(std::ssize(phase.segments));
  if (geometry_.is_depthwise())
    layout.insert(layout.end(), slots_.begin(), slots_.end());
  return layout;
}

void Convolver::Plan(const Node& node, const Tensor& bias,
                     int64_t largest_sum) {
  CutPhases();
  CutPanels();
  Ints channels;
  const Ints integer_bias = bias.ToInts();
  for (const Panel& panel : panels_) {
    for (int64_t lane = 0; lane < 2 * simd_.lanes; ++lane) {
      const int64_t f = panel.first_filter + std::min(lane, panel.filters - 1);
      channels.push_back(f);
      bias_.push_back(IsFloat(bias.scalar()) ? bias.data<int32_t>()[f]
                                             : integer_bias[f]);
    }
  }
  if (sum_bits_ == 32 || (planes_ == 1 && largest_sum <= INT32_MAX)) {
    const int64_t limit = std::min<int64_t>(largest_sum, INT32_MAX);
    epilogue_ = MakeEpilogue(node, channels, {-limit, limit});
  }
  if (epilogue_) return;
  wide_bias_ = integer_bias;
  if (stage_ && sum_bits_ == 48)
    wide_stage_ = WideStage::Of(*stage_, integer_bias, channels, largest_sum);
}

void Convolver::CutSegments(Phase& phase) {
  const auto& [rows, columns] = geometry_.window;
  // Without groups or dilation, a row of the window is one run of memory.
  const int64_t joined =
      geometry_.groups == 1 && columns.dilation == 1 ? columns.kernel : 1;
  const int64_t run = joined * geometry_.depth();
  const int64_t steps = DivideUp(run, slots_per_step_);
  for (int64_t tap = 0; tap < geometry_.window.taps(); tap += joined) {
    const int64_t offset =
        tap / columns.kernel * rows.dilation * band_.row_bytes() +
        tap % columns.kernel * columns.dilation * band_.pixel_bytes();
    phase.segments.push_back(
        {static_cast<int32_t>(offset), static_cast<int32_t>(steps)});
    for (int64_t i = 0; i < steps * slots_per_step_; ++i) {
      slots_.push_back(i < run ? tap * geometry_.depth() + i : -1);
    }
  }
}

void Convolver::CutRowPairs(int64_t first_row, Phase& phase) {
  const auto& [rows, columns] = geometry_.window;
  for (int64_t x = 0; x < columns.kernel; ++x) {
    int64_t last_pair = -1;
    for (int64_t y = 0; y < rows.kernel; ++y) {
      const int64_t row = first_row + y * rows.dilation;
      if (row / 2 != last_pair) {
        last_pair = row / 2;
        const int64_t offset = last_pair * band_.row_bytes() +
                               x * columns.dilation * band_.pixel_bytes();
        phase.segments.push_back({static_cast<int32_t>(offset), 1});
        slots_.insert(slots_.end(), 2, -1);
      }
      slots_[slots_.size() - 2 + row % 2] = y * columns.kernel + x;
    }
  }
}

void Convolver::CutPhases() {
  const auto& [rows, columns] = geometry_.window;
  const int64_t interleave = band_.interleave();
  phases_.resize(rows.stride % interleave == 0 ? 1 : 2);
  for (int64_t p = 0; p < std::ssize(phases_); ++p) {
    phases_[p].first_step = steps_;
    if (interleave == 1) {
      CutSegments(phases_[p]);
    } else {
      CutRowPairs(p, phases_[p]);
    }
    steps_ = std::ssize(slots_) / slots_per_step_;
  }
  for (int64_t line = 0; line < band_lines_; ++line) {
    Phase& phase = phases_[line % phases_.size()];
    for (int64_t x = 0; x < columns.output(); ++x) {
      phase.input_offsets.push_back(line * rows.stride / interleave *
                                        band_.row_bytes() +
                                    x * columns.stride * band_.pixel_bytes());
      phase.output_offsets.push_back((line * columns.output() + x) *
                                     geometry_.filters);
    }
  }
}

void Convolver::CutPanels() {
  const bool depthwise = geometry_.is_depthwise();
  const int64_t groups = depthwise ? 1 : geometry_.groups;
  const int64_t group_filters = geometry_.filters / groups;
  const int64_t channel_bytes = band_.pixel_bytes() / geometry_.channels;
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t f = 0; f < group_filters; f += 2 * simd_.lanes) {
      const int64_t filters = std::min(2 * simd_.lanes, group_filters - f);
      const int64_t first_channel = depthwise ? f : group * geometry_.depth();
      panels_.push_back({group * group_filters + f, filters,
                         DivideUp(filters, simd_.lanes),
                         first_channel * channel_bytes,
                         panels_.empty() ? 0 : packed_bytes()});
    }
  }
}

void Convolver::Run(const std::byte* x, const std::byte* weights,
                    std::byte* out, const KernelCall& call) const {
  const auto [lines, panels] =
      ShareLinesOrPanels(geometry_.lines(), std::ssize(panels_), call);
  Run(x, weights, out, lines, panels, call.scratch);
}

void Convolver::Run(const std::byte* x, const std::byte* weights,
                    std::byte* out, Share lines, Share panels,
                    std::byte* scratch) const {
  const int64_t height = geometry_.window.rows.output();
  const int64_t width = geometry_.window.columns.output();
  const int64_t phases = std::ssize(phases_);
  for (int64_t line = lines.begin; line < lines.end;) {
    const int64_t row = line % height;
    const int64_t count =
        std::min({band_lines_, height - row, lines.end - line});
    const std::byte* band = band_.Stage(x, line / height, row, count, scratch);
    if (geometry_.pixels() == 1 && geometry_.groups == 1 && epilogue_) {
      return RunPixel(band, weights, panels, out);
    }
    for (int64_t p = 0; p < phases; ++p) {
      RunPhase(phases_[p], DivideUp(count - p, phases) * width, band, weights,
               panels, out + line * width * geometry_.filters * output_size_);
    }
    line += count;
  }
}

void Convolver::RunPhase(const Phase& phase, int64_t pixels,
                         const std::byte* band, const std::byte* weights,
                         Share panels, std::byte* out) const {
  // A short last tile joins the one before it.
  constexpr int64_t kLongestTile = kTileRows + kTileRows / 3;
  alignas(64) std::array<int32_t, kLongestTile * kMaxPanel> sums;
  for (int64_t first = 0, count = 0; first < pixels; first += count) {
    count = pixels - first <= kLongestTile ? pixels - first : kTileRows;
    for (int64_t p = panels.begin; p < panels.end; ++p) {
      const Panel& panel = panels_[p];
      const int64_t first_lane = p * 2 * simd_.lanes;
      const Tile tile{sums.data(),
                      2 * simd_.lanes,
                      count,
                      panel.filters,
                      first_lane,
                      out + panel.first_filter * output_size_,
                      &phase.output_offsets[first]};
      PanelProduct product{.input = band + panel.input_offset,
                           .row_offsets = &phase.input_offsets[first],
                           .rows = count,
                           .segments = phase.segments.data(),
                           .segment_count = std::ssize(phase.segments),
                           .weights = weights + panel.weight_offset +
                                      phase.first_step * StepBytes(panel),
                           .bias = &bias_[first_lane],
                           .vectors = panel.vectors,
                           .sums = sums.data(),
                           .prefetch_distance = steps_ * StepBytes(panel)};
      if (epilogue_) {
        product.epilogue = &*epilogue_;
        product.tile = &tile;
        multiply_(product);
      } else {
        RunWide(product, panel, tile);
      }
    }
  }
}

void Convolver::RunPixel(const std::byte* band, const std::byte* weights,
                         Share panels, std::byte* out) const {
  constexpr int64_t kMostPanels = 64;
  constexpr int64_t kAhead = 1024;
  constexpr int32_t kStart = 0;
  const std::vector<Segment>& segments = phases_[0].segments;
  const int64_t width = 2 * simd_.lanes;
  alignas(64) std::array<int32_t, kMostPanels * kMaxPanel> sums;
  for (int64_t first = panels.begin; first < panels.end; first += kMostPanels) {
    const int64_t end = std::min(first + kMostPanels, panels.end);
    for (int64_t p = first; p < end; ++p) {
      multiply_({band, &kStart, 1, segments.data(), std::ssize(segments),
                 weights + panels_[p].weight_offset, &bias_[p * width],
                 panels_[p].vectors, &sums[(p - first) * width], kAhead});
    }
    simd_.store(*epilogue_,
                {sums.data(), 0, 1,
                 std::min(end * width, geometry_.filters) - first * width,
                 first * width, out + first * width * output_size_, &kStart});
  }
}

void Convolver::RunWide(PanelProduct whole, const Panel& panel,
                        const Tile& tile) const {
  static constexpr std::array<int32_t, kMaxPanel> kNoBias{};
  const int64_t stride = tile.sums_stride;
  auto* sums = static_cast<int32_t*>(whole.sums);
  // `fits` keeps these under 2^53, and so exact.
  alignas(64) std::array<double, 2 * kTileRows * kMaxPanel> totals;
  bool starts = true;
  Segment part;
  PanelProduct piece = whole;
  piece.bias = kNoBias.data();
  piece.segments = &part;
  piece.segment_count = 1;
  for (int64_t plane = 0; plane < planes_; ++plane) {
    piece.weights = whole.weights + plane * packed_bytes();
    for (const Segment& segment :
         absl::MakeSpan(whole.segments, whole.segment_count)) {
      for (int64_t step = 0; step < segment.steps; step += kSafeSteps) {
        part.offset = segment.offset + 4 * step;
        part.steps = std::min(kSafeSteps, segment.steps - step);
        multiply_(piece);
        piece.weights += part.steps * StepBytes(panel);
        simd_.add_wide(sums, piece.rows * stride, 1 << 8 * plane,
                       std::exchange(starts, false), totals.data());
      }
    }
  }
  if (wide_stage_) {
    simd_.narrow_wide(
        {totals.data(), piece.rows, &wide_stage_->bias[tile.first_ratio],
         &wide_stage_->ratios[tile.first_ratio]},
        sums);
    return simd_.store(wide_stage_->epilogue, tile);
  }
  for (int64_t row = 0; row < piece.rows; ++row) {
    for (int64_t f = 0; f < panel.filters; ++f) {
      const int64_t filter = panel.first_filter + f;
      int64_t value =
          static_cast<int64_t>(totals[row * stride + f]) + wide_bias_[filter];
      value = value << (64 - sum_bits_) >> (64 - sum_bits_);
      if (stage_) value = stage_->Apply(value, filter);
      // The low bytes come first on every CPU that has vector loops.
      std::memcpy(tile.out + (tile.row_offsets[row] + f) * output_size_, &value,
                  output_size_);
    }
  }
}

}  // namespace qmill
