#include "kernels/convolver.h"

#include <array>
#include <numeric>
#include <utility>

#include "kernels/output_stage.h"

namespace qmill {
namespace {

// Output pixels that share a pass over a panel of weights.
constexpr int64_t kTileRows = 96;
constexpr int64_t kMaxPanel = 2 * kMaxLanes;
// A band of this size stays in the first-level cache.
constexpr int64_t kBandBytes = 16 << 10;
// More than this do not stay in the second-level cache from band to band.
constexpr int64_t kCachedWeights = 512 << 10;
// This many steps of int16 times 9 bits cannot overflow int32.
constexpr int64_t kSafeSteps = 128;

// Tiles take a whole band at once. It is as long as its results stay in the
// first-level cache, or if the weights come from afar, its input in the second.
int64_t PixelsForTiles(const ConvGeometry& geometry, const Band& band) {
  const int64_t input = geometry.gathers ? RoundUp(geometry.filter_size(), 64)
                                         : band.pixel_stride();
  if (geometry.filters * geometry.filter_size() > 128 << 10)
    return std::clamp<int64_t>((384 << 10) / input, 128, 1024);
  return std::clamp<int64_t>((32 << 10) / (geometry.filters + input), 384,
                             1024);
}

int64_t BandLines(const ConvGeometry& geometry, Packing packing,
                  const Band& band) {
  const WindowAxis& rows = geometry.window.rows;
  // Neighbouring bands both stage the rows that their windows share.
  const int64_t shared_rows = std::max<int64_t>(
      rows.span() - rows.stride - (packing == Packing::kDepthwiseQuads ? 2 : 0),
      0);
  const int64_t least = RoundUp(4 * shared_rows / rows.stride, 2);
  if (IsTiles(packing)) {
    const int64_t most =
        std::max(geometry.gathers ? 1 : least,
                 DivideUp(PixelsForTiles(geometry, band), geometry.width()));
    const int64_t even =
        DivideUp(rows.output(), std::max<int64_t>(rows.output() / most, 1));
    return std::min(rows.output(), geometry.width() == 1
                                       ? RoundUp(even, 2 * kTileSide)
                                       : even);
  }
  const int64_t tile_lines =
      DivideUp(kTileRows, geometry.width()) * band.interleave();
  const int64_t cached_lines =
      kBandBytes * band.interleave() / band.row_bytes() / rows.stride;
  return std::min(
      rows.output(),
      std::max({tile_lines, cached_lines / tile_lines * tile_lines, least}));
}

// Whether each plane's sums fit 32 bits, and any total past them is clamped.
bool MaySaturate(const std::optional<Requantization>& stage, const Ints& bias,
                 int64_t depth) {
  constexpr int64_t kLeastSaturated = INT32_MAX - 255;
  for (int64_t f = 0; stage && f < std::ssize(bias); ++f) {
    if (std::abs(bias[f]) + depth * 255 * 128 > INT32_MAX ||
        stage->Apply(kLeastSaturated, f) != stage->clamp.max ||
        stage->Apply(-kLeastSaturated, f) != stage->clamp.min)
      return false;
  }
  return stage.has_value();
}

}  // namespace

Convolver::Convolver(const Node& node, const ConvGeometry& geometry,
                     int64_t zero_point, Packing packing, const Simd& simd)
    : simd_(simd),
      geometry_(geometry),
      packing_(packing),
      multiply_(simd.multiply[static_cast<int>(packing)]),
      band_(geometry, node.operand(0).scalar(), zero_point, packing, simd),
      band_lines_(BandLines(geometry, packing, band_)),
      input_is_signed_(node.operand(0).scalar() != ScalarType::kUint8),
      output_size_(SizeOf(node.scalar())),
      sum_bits_(BitsOf(AccumulatorOf(node.operand(0).scalar()))),
      planes_(node.operand(1).scalar() == ScalarType::kInt16 ? 2 : 1),
      stage_(Requantization::Of(node)),
      slots_per_step_(SlotsPerStep(packing)) {}

bool Convolver::fits() const {
  return band_.Bytes(band_lines_) < 0x1p30 && GatheredBytes() < 1 << 30 &&
         geometry_.filter_size() <= (sum_bits_ == 48 ? 1 << 21 : 1 << 29) &&
         band_lines_ * geometry_.width() * geometry_.results() < 1 << 30;
}

int64_t Convolver::max_parts() const {
  // Each result costs about as much as 24 products.
  return PartsForMacs(
      geometry_.pixels() * geometry_.results() *
      (geometry_.filter_size() / (IsTiles(packing_) ? 8 : 1) + 24));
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
                 geometry_.results(),
                 geometry_.groups,
                 geometry_.filter_size(),
                 geometry_.depth(),
                 steps_};
  for (const Phase& phase : phases_)
    layout.push_back(std::ssize(phase.segments));
  if (IsDepthwise(packing_))
    layout.insert(layout.end(), slots_.begin(), slots_.end());
  return layout;
}

void Convolver::Plan(const Node& node, const Tensor& bias,
                     int64_t largest_sum) {
  band_.Reserve(band_lines_);
  CutPhases();
  ListPixels();
  if (geometry_.gathers) GatherWindows();
  CutPanels();
  Ints channels;
  bias_ = Tensor({ScalarType::kInt32, {panels(), 2 * simd_.lanes}});
  auto* next = bias_.mutable_data<int32_t>();
  const Ints integer_bias = bias.ToInts();
  for (const Panel& panel : panels_) {
    for (int64_t lane = 0; lane < 2 * simd_.lanes; ++lane) {
      const int64_t f =
          (panel.first_filter + std::min(lane, panel.filters - 1)) %
          bias.size();
      channels.push_back(f);
      *next++ =
          IsFloat(bias.scalar()) ? bias.data<int32_t>()[f] : integer_bias[f];
    }
  }
  saturates_ = packing_ == Packing::kSplitTiles && largest_sum > INT32_MAX &&
               MaySaturate(stage_, integer_bias, geometry_.filter_size());
  if (sum_bits_ == 32 || saturates_ ||
      (planes_ == 1 && largest_sum <= INT32_MAX)) {
    const int64_t limit = std::min<int64_t>(largest_sum, INT32_MAX);
    epilogue_ = MakeEpilogue(node, channels, {-limit, limit});
  }
  if (epilogue_) return stage_.reset();
  wide_bias_ = integer_bias;
  if (stage_ && sum_bits_ == 48)
    wide_stage_ = WideStage::Of(*stage_, integer_bias, channels, largest_sum);
}

void Convolver::CutSegments(Phase& phase) {
  const auto& [rows, columns] = geometry_.window;
  const int64_t joined = geometry_.joined_taps();
  const int64_t run = joined * geometry_.depth();
  const int64_t steps = RoundUp(DivideUp(run, slots_per_step_),
                                IsTiles(packing_) ? kTileSide : 1);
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

// A step takes one staged row, which holds two or four rows of the image.
void Convolver::CutStagedRows(int64_t first_row, Phase& phase) {
  const auto& [rows, columns] = geometry_.window;
  const int64_t last_staged =
      (first_row + rows.span() + 1 - slots_per_step_) / 2;
  for (int64_t x = 0; x < columns.kernel; ++x) {
    int64_t staged = -slots_per_step_;
    for (int64_t y = 0; y < rows.kernel; ++y) {
      const int64_t row = first_row + y * rows.dilation;
      if (row >= 2 * staged + slots_per_step_) {
        staged = std::min(row / 2, last_staged);
        const int64_t offset = staged * band_.row_bytes() +
                               x * columns.dilation * band_.pixel_bytes();
        phase.segments.push_back({static_cast<int32_t>(offset), 1});
        slots_.insert(slots_.end(), slots_per_step_, -1);
      }
      slots_.end()[row - 2 * staged - slots_per_step_] = y * columns.kernel + x;
    }
  }
}

void Convolver::CutPhases() {
  const int64_t interleave = band_.interleave();
  phases_.resize(geometry_.window.rows.stride % interleave == 0 ? 1 : 2);
  for (int64_t p = 0; p < std::ssize(phases_); ++p) {
    phases_[p].first_step = steps_;
    if (interleave == 1) {
      CutSegments(phases_[p]);
    } else {
      CutStagedRows(p, phases_[p]);
    }
    steps_ = std::ssize(slots_) / slots_per_step_;
  }
}

void Convolver::ListPixels() {
  const int64_t stride = band_.pixel_stride();
  for (int64_t line = 0; line < band_lines_; ++line) {
    Phase& phase = phases_[line % phases_.size()];
    const int64_t start = line * geometry_.window.rows.stride /
                          band_.interleave() * band_.row_bytes();
    const int64_t first = line * geometry_.width() * geometry_.results();
    // A tile runs on between lines. The next pixel overwrites those results.
    while (IsTiles(packing_) && !geometry_.gathers &&
           phase.input_offsets.size() % kTileSide != 0 &&
           phase.input_offsets.back() + stride != start)
      phase.Add(phase.input_offsets.back() + stride, first);
    for (int64_t x = 0; x < geometry_.width(); ++x)
      phase.Add(start + x * stride, first + x * geometry_.results());
    phase.ends.push_back(std::ssize(phase.input_offsets));
  }
}

void Convolver::GatherWindows() {
  Phase& phase = phases_[0];
  windows_ = phase;
  steps_ = RoundUp(DivideUp(geometry_.filter_size(), 4), kTileSide);
  phase.segments = {{0, static_cast<int32_t>(steps_)}};
  slots_.assign(4 * steps_, -1);
  std::iota(slots_.begin(), slots_.begin() + geometry_.filter_size(), 0);
  for (int64_t i = 0; i < std::ssize(phase.input_offsets); ++i)
    phase.input_offsets[i] = i * 4 * steps_;
}

int64_t Convolver::GatheredBytes() const {
  if (!geometry_.gathers) return 0;
  return RoundUp(band_lines_ * geometry_.width(), kTileSide) *
             RoundUp(geometry_.filter_size(), 64) +
         kOverrun;
}

const std::byte* Convolver::Gather(const std::byte* band, int64_t lines,
                                   std::byte* scratch, TileInput& tiles) const {
  std::byte* const rows = scratch + band_.ScratchBytes(band_lines_);
  const Gathering how{windows_.input_offsets.data(),
                      windows_.ends[lines],
                      windows_.segments.data(),
                      std::ssize(windows_.segments),
                      geometry_.joined_taps() * geometry_.depth(),
                      4 * steps_};
  simd_.gather(how, band, rows);
  if (packing_ == Packing::kSplitTiles)
    simd_.gather(how, band + tiles.plane_bytes, rows + GatheredBytes());
  tiles = {how.stride, tiles.is_signed, /*is_regular=*/false, GatheredBytes(),
           saturates_};
  return rows;
}

void Convolver::CutPanels() {
  const bool depthwise = IsDepthwise(packing_);
  const int64_t groups = depthwise ? 1 : geometry_.groups;
  const int64_t group_filters = geometry_.results() / groups;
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

bool Convolver::PackMatrix(const std::byte* values, bool is_transposed,
                           std::byte* packed) const {
  const int64_t size = 4 / slots_per_step_;
  const int64_t depth = geometry_.channels;
  const int64_t row = geometry_.filters * size;
  if (is_transposed && (depth * size % 4 != 0 || steps_ < 4)) return false;
  for (const Panel& panel : panels_) {
    std::byte* const to = packed + panel.weight_offset;
    const int64_t step = StepBytes(panel);
    if (is_transposed) {
      const std::byte* const from = values + panel.first_filter * depth * size;
      if (panel.filters >= 4) {
        simd_.transpose({4 * steps_, panel.filters, 4 * steps_, step}, 4, from,
                        to);
      }
      for (int64_t f = 0; panel.filters < 4 && f < panel.filters; ++f)
        simd_.copy_runs({4, steps_, 4, step}, from + f * 4 * steps_,
                        to + 4 * f);
      continue;
    }
    const std::byte* const from = values + panel.first_filter * size;
    if (size == 4) {
      simd_.copy_runs({4 * panel.filters, steps_, row, step}, from, to);
      continue;
    }
    for (int64_t s = 0; s < depth / 2; ++s)
      simd_.interleave(from + 2 * s * row, row, 2, size, panel.filters,
                       to + s * step);
    if (depth % 2 == 0) continue;
    std::memset(to + depth / 2 * step, 0, step);
    simd_.copy_runs({2, panel.filters, 2, 4}, from + (depth - 1) * row,
                    to + depth / 2 * step);
  }
  return true;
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
  const int64_t line_bytes =
      geometry_.width() * geometry_.results() * output_size_;
  const int64_t phases = std::ssize(phases_);
  for (int64_t line = lines.begin; line < lines.end;) {
    const int64_t row = line % height;
    const int64_t count =
        std::min({band_lines_, height - row, lines.end - line});
    const std::byte* band = band_.Stage(x, line / height, row, count, scratch);
    if (geometry_.pixels() == 1 && geometry_.groups == 1 && epilogue_ &&
        !IsTiles(packing_) && !IsDepthwise(packing_)) {
      return RunPixel(band, weights, panels, out);
    }
    TileInput tiles{band_.pixel_stride(), input_is_signed_,
                    band_.IsInPlace(count), band_.plane_bytes(), saturates_};
    if (geometry_.gathers) band = Gather(band, count, scratch, tiles);
    for (int64_t p = 0; p < phases; ++p) {
      RunPhase({phases_[p], band, weights, out + line * line_bytes, tiles,
                line == lines.begin || packed_bytes() > kCachedWeights},
               phases_[p].ends[DivideUp(count - p, phases)], panels);
    }
    line += count;
  }
}

void Convolver::RunPhase(const Work& work, int64_t pixels, Share panels) const {
  // A short last stretch joins the one before it.
  constexpr int64_t kLongest = kTileRows + kTileRows / 3;
  alignas(64) std::array<int32_t, kLongest * kMaxPanel> sums;
  const auto for_stretches = [&](auto run) {
    for (int64_t first = 0, end = 0; first < pixels; first = end) {
      end = pixels - first <= kLongest ? pixels : first + kTileRows;
      run(Share{first, end});
    }
  };
  if (!IsTiles(packing_)) {
    return for_stretches([&](Share stretch) {
      for (int64_t p = panels.begin; p < panels.end; ++p)
        RunPanel(work, p, stretch, sums.data());
    });
  }
  for (int64_t p = panels.begin; p < panels.end; ++p) {
    if (epilogue_) {
      RunPanel(work, p, {0, pixels}, nullptr);
    } else {
      for_stretches(
          [&](Share stretch) { RunPanel(work, p, stretch, sums.data()); });
    }
  }
}

inline void Convolver::RunPanel(const Work& work, int64_t p, Share pixels,
                                int32_t* sums) const {
  const Phase& phase = work.phase;
  const Panel& panel = panels_[p];
  const int64_t first_lane = p * 2 * simd_.lanes;
  const Tile tile{sums,
                  2 * simd_.lanes,
                  pixels.end - pixels.begin,
                  panel.filters,
                  first_lane,
                  work.out + panel.first_filter * output_size_,
                  &phase.output_offsets[pixels.begin]};
  const PanelProduct product{
      .input = work.band + panel.input_offset,
      .row_offsets = &phase.input_offsets[pixels.begin],
      .rows = tile.rows,
      .segments = phase.segments.data(),
      .segment_count = std::ssize(phase.segments),
      .weights = work.weights + panel.weight_offset +
                 phase.first_step * StepBytes(panel),
      .bias = bias_.data<int32_t>() + first_lane,
      .vectors = panel.vectors,
      .sums = sums,
      .prefetch_distance = work.prefetches ? steps_ * StepBytes(panel) : 0,
      .epilogue = epilogue_ ? &*epilogue_ : nullptr,
      .tile = epilogue_ ? &tile : nullptr,
      .tiles = work.tiles};
  if (epilogue_) return multiply_(product);
  RunWide(product, panel, tile);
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
                 weights + panels_[p].weight_offset,
                 bias_.data<int32_t>() + p * width, panels_[p].vectors,
                 &sums[(p - first) * width], kAhead});
    }
    simd_.store(*epilogue_,
                {sums.data(), 0, 1,
                 std::min(end * width, geometry_.filters) - first * width,
                 first * width, out + first * width * output_size_, &kStart});
  }
}

void Convolver::AddUpPieces(PanelProduct whole, const Panel& panel,
                            double* totals) const {
  alignas(64) static constexpr std::array<int32_t, kMaxPanel> kNoBias{};
  PanelProduct piece = whole;
  piece.bias = kNoBias.data();
  bool starts = true;
  const auto add = [&](auto multiply, int64_t plane) {
    multiply(piece);
    simd_.add_wide(static_cast<int32_t*>(piece.sums),
                   piece.rows * 2 * simd_.lanes, 1 << 8 * plane,
                   std::exchange(starts, false), totals);
  };
  if (IsTiles(packing_)) {
    const bool is_split = packing_ == Packing::kSplitTiles;
    for (int64_t plane = 0; plane <= is_split; ++plane) {
      if (is_split) piece.tiles.is_signed = plane == 1;
      add(simd_.multiply[static_cast<int>(Packing::kTiles)], plane);
      piece.input += piece.tiles.plane_bytes;
    }
    return;
  }
  Segment part;
  piece.segments = &part;
  piece.segment_count = 1;
  for (int64_t plane = 0; plane < planes_; ++plane) {
    piece.weights = whole.weights + plane * packed_bytes();
    for (const Segment& segment :
         absl::MakeSpan(whole.segments, whole.segment_count)) {
      for (int64_t step = 0; step < segment.steps; step += kSafeSteps) {
        part.offset = segment.offset + 4 * step;
        part.steps = std::min(kSafeSteps, segment.steps - step);
        add(multiply_, plane);
        piece.weights += part.steps * StepBytes(panel);
      }
    }
  }
}

void Convolver::RunWide(PanelProduct whole, const Panel& panel,
                        const Tile& tile) const {
  const int64_t stride = tile.sums_stride;
  auto* sums = static_cast<int32_t*>(whole.sums);
  // `fits` keeps these under 2^53, and so exact.
  alignas(64) std::array<double, 2 * kTileRows * kMaxPanel> totals;
  AddUpPieces(whole, panel, totals.data());
  if (wide_stage_) {
    simd_.narrow_wide(
        {totals.data(), tile.rows, &wide_stage_->bias[tile.first_ratio],
         &wide_stage_->ratios[tile.first_ratio]},
        sums);
    return simd_.store(wide_stage_->epilogue, tile);
  }
  for (int64_t row = 0; row < tile.rows; ++row) {
    for (int64_t f = 0; f < panel.filters; ++f) {
      const int64_t filter = (panel.first_filter + f) % std::ssize(wide_bias_);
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
