#include "kernels/convolver.h"

#include <array>

#include "kernels/output_stage.h"

namespace qmill {
namespace {

// Output pixels that share a pass over a panel of weights.
constexpr int64_t kTileRows = 96;
constexpr int64_t kMaxPanel = 2 * kMaxLanes;
// A band of this size stays in the second-level cache.
constexpr int64_t kBandBytes = 96 << 10;
// Less work than this is not worth waking a thread for.
constexpr int64_t kMacsPerThread = 200'000;
// This many steps of int16 times 9 bits cannot overflow int32.
constexpr int64_t kSafeSteps = 128;

}  // namespace

Convolver::Convolver(const Node& node, const ConvGeometry& geometry,
                     int64_t zero_point, const Simd& simd)
    : simd_(simd),
      geometry_(geometry),
      element_(*ElementOf(node.operand(0).scalar())),
      is_float_(element_ == Element::kFloat),
      depthwise_(geometry.groups > 1 && geometry.depth() == 1 &&
                 geometry.filters == geometry.groups),
      zero_point_(zero_point),
      input_size_(SizeOf(node.operand(0).scalar())),
      staged_size_(is_float_ || depthwise_ ? 4 : 2),
      output_size_(SizeOf(node.scalar())),
      sum_bits_(BitsOf(AccumulatorOf(node.operand(0).scalar()))),
      planes_(node.operand(1).scalar() == ScalarType::kInt16 ? 2 : 1),
      stage_(Requantization::Of(node)) {
  const auto& [rows, columns] = geometry.window;
  pixel_bytes_ = geometry.channels * staged_size_;
  row_bytes_ = (columns.leading_pad + columns.input + columns.trailing_pad) *
               pixel_bytes_;
  in_place_ = is_float_ && rows.leading_pad + rows.trailing_pad +
                                   columns.leading_pad + columns.trailing_pad ==
                               0;
  band_lines_ =
      std::min(rows.output(), std::max(kBandBytes / (row_bytes_ * rows.stride),
                                       DivideUp(kTileRows, columns.output())));
}

bool Convolver::fits() const {
  return static_cast<double>(BandRows(band_lines_)) * row_bytes_ < 0x1p30;
}

int64_t Convolver::scratch_bytes() const {
  return in_place_ ? 0 : RoundUp(BandRows(band_lines_) * row_bytes_, 64) + 128;
}

int64_t Convolver::max_parts() const {
  // A depthwise product does little for each byte that it moves.
  return geometry_.lines() * geometry_.window.columns.output() *
         geometry_.filters * geometry_.filter_size() * (depthwise_ ? 4 : 1) /
         kMacsPerThread;
}

int64_t Convolver::packed_words() const {
  const Panel& last = panels_.back();
  return last.weight_offset + steps_ * last.vectors * simd_.lanes;
}

void Convolver::Plan(const Node& node, const Tensor& bias,
                     int64_t largest_sum) {
  CutSegments();
  CutPanels();
  Ints channels;
  const Ints integer_bias = bias.ToInts();
  for (const Panel& panel : panels_) {
    for (int64_t lane = 0; lane < 2 * simd_.lanes; ++lane) {
      const int64_t f = panel.first_filter + std::min(lane, panel.filters - 1);
      channels.push_back(f);
      bias_.push_back(is_float_ ? bias.data<int32_t>()[f] : integer_bias[f]);
    }
  }
  if (sum_bits_ == 32 || largest_sum <= INT32_MAX) {
    const int64_t limit = std::min<int64_t>(largest_sum, INT32_MAX);
    epilogue_ = MakeEpilogue(node, channels, {-limit, limit});
  }
  if (!epilogue_) wide_bias_ = integer_bias;
}

void Convolver::Run(const std::byte* x, const std::byte* weights,
                    std::byte* out, const KernelCall& call) const {
  // Threads share out lines if there are enough, and else filters.
  Share lines{0, geometry_.lines()};
  Share panels{0, std::ssize(panels_)};
  Share& shared =
      lines.end >= 8 * call.parts || panels.end < call.parts ? lines : panels;
  shared = Share::Of(shared.end, call);

  const auto& [rows, columns] = geometry_.window;
  const int64_t input_row = columns.input * geometry_.channels * input_size_;
  const int64_t output_row =
      columns.output() * geometry_.filters * output_size_;
  for (int64_t line = lines.begin; line < lines.end;) {
    const int64_t row = line % rows.output();
    const int64_t count =
        std::min({band_lines_, rows.output() - row, lines.end - line});
    const std::byte* image = x + line / rows.output() * rows.input * input_row;
    const std::byte* band = image + row * rows.stride * input_row;
    if (!in_place_) {
      Stage(image, rows.Source(row, 0), BandRows(count), call.scratch);
      band = call.scratch;
    }
    RunBand(band, count, weights, panels, out + line * output_row);
    line += count;
  }
}

int64_t Convolver::BandRows(int64_t lines) const {
  const WindowAxis& rows = geometry_.window.rows;
  return (lines - 1) * rows.stride + rows.span();
}

void Convolver::CutSegments() {
  const auto& [rows, columns] = geometry_.window;
  // Without groups or dilation, a row of the window is one run of memory.
  const int64_t joined =
      geometry_.groups == 1 && columns.dilation == 1 ? columns.kernel : 1;
  run_ = joined * geometry_.depth();
  const int64_t run_steps = DivideUp(run_ * staged_size_, 4);
  for (int64_t tap = 0; tap < geometry_.window.taps(); tap += joined) {
    const int64_t offset =
        tap / columns.kernel * rows.dilation * row_bytes_ +
        tap % columns.kernel * columns.dilation * pixel_bytes_;
    segments_.push_back(
        {static_cast<int32_t>(offset), static_cast<int32_t>(run_steps)});
    steps_ += run_steps;
  }
}

void Convolver::CutPanels() {
  const int64_t groups = depthwise_ ? 1 : geometry_.groups;
  const int64_t group_filters = geometry_.filters / groups;
  int64_t weight_offset = 0;
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t f = 0; f < group_filters; f += 2 * simd_.lanes) {
      const int64_t filters = std::min(2 * simd_.lanes, group_filters - f);
      const int64_t first_channel = depthwise_ ? f : group * geometry_.depth();
      panels_.push_back({group * group_filters + f, filters,
                         DivideUp(filters, simd_.lanes),
                         first_channel * staged_size_, weight_offset});
      weight_offset += steps_ * panels_.back().vectors * simd_.lanes;
    }
  }
}

void Convolver::Stage(const std::byte* image, int64_t first_row, int64_t count,
                      std::byte* band) const {
  const auto& [rows, columns] = geometry_.window;
  const int64_t elements = columns.input * geometry_.channels;
  const int64_t leading = columns.leading_pad * pixel_bytes_;
  const int64_t trailing = columns.trailing_pad * pixel_bytes_;
  for (int64_t y = first_row; y < first_row + count; ++y, band += row_bytes_) {
    if (!rows.Inside(y)) {
      std::memset(band, 0, row_bytes_);
      continue;
    }
    const std::byte* from = image + y * elements * input_size_;
    std::byte* to = band + leading;
    if (leading > 0) std::memset(band, 0, leading);
    if (is_float_) {
      std::memcpy(to, from, elements * 4);
    } else if (depthwise_) {
      simd_.widen32(from, element_, elements, zero_point_, INT32_MAX,
                    reinterpret_cast<int32_t*>(to));
    } else {
      simd_.widen16(from, element_, elements, zero_point_,
                    reinterpret_cast<int16_t*>(to));
    }
    if (trailing > 0) std::memset(band + row_bytes_ - trailing, 0, trailing);
  }
}

void Convolver::RunBand(const std::byte* band, int64_t lines,
                        const std::byte* weights, Share panels,
                        std::byte* out) const {
  const auto& [rows, columns] = geometry_.window;
  const int64_t width = columns.output();
  std::array<int32_t, kTileRows> offsets;
  alignas(64) std::array<int32_t, kTileRows * kMaxPanel> sums;
  int64_t line = 0;
  int64_t column = 0;
  for (int64_t left = lines * width; left > 0; left -= kTileRows) {
    const int64_t count = std::min(left, kTileRows);
    for (int64_t i = 0; i < count; ++i) {
      offsets[i] = line * rows.stride * row_bytes_ +
                   column * columns.stride * pixel_bytes_;
      if (++column < width) continue;
      column = 0;
      ++line;
    }
    for (int64_t p = panels.begin; p < panels.end; ++p) {
      const Panel& panel = panels_[p];
      const int64_t first_lane = p * 2 * simd_.lanes;
      const PanelProduct product{band + panel.input_offset,
                                 offsets.data(),
                                 count,
                                 segments_.data(),
                                 std::ssize(segments_),
                                 weights + panel.weight_offset * 4,
                                 &bias_[first_lane],
                                 panel.vectors,
                                 sums.data()};
      std::byte* target = out + panel.first_filter * output_size_;
      if (!epilogue_) {
        RunWide(product, panel, target);
        continue;
      }
      simd_.multiply[is_float_][depthwise_](product);
      simd_.store(*epilogue_,
                  {sums.data(), 2 * simd_.lanes, count, panel.filters,
                   first_lane, target, geometry_.filters});
    }
    out += count * geometry_.filters * output_size_;
  }
}

void Convolver::RunWide(PanelProduct piece, const Panel& panel,
                        std::byte* out) const {
  static constexpr std::array<int32_t, kMaxPanel> kNoBias{};
  const int64_t stride = 2 * simd_.lanes;
  const auto* sums = static_cast<const int32_t*>(piece.sums);
  std::array<int64_t, kTileRows * kMaxPanel> totals{};
  const void* second_plane = static_cast<const int32_t*>(piece.weights) +
                             packed_words() * (planes_ - 1);
  Segment part;
  piece.bias = kNoBias.data();
  piece.segments = &part;
  piece.segment_count = 1;
  for (int64_t i = 0; i < planes_ * std::ssize(segments_); ++i) {
    const Segment& segment = segments_[i % segments_.size()];
    const int shift = i < std::ssize(segments_) ? 0 : 8;
    if (i == std::ssize(segments_)) piece.weights = second_plane;
    for (int64_t step = 0; step < segment.steps; step += kSafeSteps) {
      part.offset = segment.offset + 4 * step;
      part.steps = std::min(kSafeSteps, segment.steps - step);
      simd_.multiply[0][depthwise_](piece);
      piece.weights = static_cast<const int32_t*>(piece.weights) +
                      part.steps * panel.vectors * simd_.lanes;
      for (int64_t at = 0; at < piece.rows * stride; at += stride) {
        for (int64_t f = at; f < at + panel.filters; ++f) {
          totals[f] += int64_t{sums[f]} << shift;
        }
      }
    }
  }
  for (int64_t row = 0; row < piece.rows; ++row) {
    for (int64_t f = 0; f < panel.filters; ++f) {
      const int64_t filter = panel.first_filter + f;
      int64_t value = totals[row * stride + f] + wide_bias_[filter];
      value = value << (64 - sum_bits_) >> (64 - sum_bits_);
      if (stage_) value = stage_->Apply(value, filter);
      // The low bytes come first on every CPU that has vector loops.
      std::memcpy(out + (row * geometry_.filters + f) * output_size_, &value,
                  output_size_);
    }
  }
}

}  // namespace qmill
