// Convolution, dense and matmul, in float and integers, without im2col. A band
// of input rows is staged once, padded and with its zero point removed; each
// output pixel is then an offset into it, and its window a list of segments.

#include <array>
#include <cstdlib>
#include <cstring>

#include "kernels/kernels.h"
#include "kernels/output_stage.h"
#include "qmill/ir/operators.h"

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

struct Geometry {
  int64_t images = 1;
  Window window;
  int64_t channels = 0;
  int64_t filters = 0;
  int64_t groups = 1;

  int64_t depth() const { return channels / groups; }
  int64_t filter_size() const { return window.taps() * depth(); }
  int64_t lines() const { return images * window.rows.output(); }
};

Geometry MatrixGeometry(int64_t rows, int64_t depth, int64_t columns) {
  return {.window = {.rows = {.input = rows}},
          .channels = depth,
          .filters = columns};
}

// Filters that are multiplied together.
struct Panel {
  int64_t first_filter;
  int64_t filters;
  int64_t vectors;
  int64_t input_offset;   // In bytes from the start of a pixel.
  int64_t weight_offset;  // In 32-bit words.
};

class Convolver {
 public:
  Convolver(const Node& node, const Geometry& geometry, int64_t zero_point,
            const Simd& simd)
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
        stage_(Requantization::Of(node)) {
    const auto& [rows, columns] = geometry.window;
    pixel_bytes_ = geometry.channels * staged_size_;
    row_bytes_ = (columns.leading_pad + columns.input + columns.trailing_pad) *
                 pixel_bytes_;
    in_place_ = is_float_ && rows.leading_pad + rows.trailing_pad +
                                     columns.leading_pad +
                                     columns.trailing_pad ==
                                 0;
    band_lines_ = std::min(rows.output(),
                           std::max(kBandBytes / (row_bytes_ * rows.stride),
                                    DivideUp(kTileRows, columns.output())));
  }

  // Offsets into a band are 32 bits.
  bool fits() const {
    return static_cast<double>(BandRows(band_lines_)) * row_bytes_ < 0x1p30;
  }
  int64_t scratch_bytes() const {
    return in_place_ ? 0
                     : RoundUp(BandRows(band_lines_) * row_bytes_, 64) + 128;
  }
  int64_t max_parts() const {
    // A depthwise product does little for each byte that it moves.
    return geometry_.lines() * geometry_.window.columns.output() *
           geometry_.filters * geometry_.filter_size() * (depthwise_ ? 4 : 1) /
           kMacsPerThread;
  }
  int64_t packed_words() const {
    const Panel& last = panels_.back();
    return last.weight_offset + steps_ * last.vectors * simd_.lanes;
  }

  // `largest_sum` bounds the size of every integer sum, with its bias.
  void Plan(const Node& node, const Tensor& bias, int64_t largest_sum) {
    CutSegments();
    CutPanels();
    Ints channels;
    const Ints integer_bias = bias.ToInts();
    for (const Panel& panel : panels_) {
      for (int64_t lane = 0; lane < 2 * simd_.lanes; ++lane) {
        const int64_t f =
            panel.first_filter + std::min(lane, panel.filters - 1);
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

  // weight(filter, index) gives a float, or an int16 without its zero point.
  template <typename Weight>
  void Pack(Weight weight, std::byte* packed) const {
    using T = decltype(weight(0, 0));
    std::memset(packed, 0, packed_words() * 4);
    const int64_t per_step = 4 / staged_size_;
    for (const Panel& panel : panels_) {
      std::byte* step = packed + panel.weight_offset * 4;
      for (int64_t first = 0; first < geometry_.filter_size(); first += run_) {
        for (int64_t i = 0; i < run_; ++i) {
          for (int64_t f = 0; f < panel.filters; ++f) {
            const T value = weight(panel.first_filter + f, first + i);
            std::memcpy(step + f * 4 + i % per_step * 2, &value, sizeof value);
          }
          if ((i + 1) % per_step == 0 || i + 1 == run_) {
            step += panel.vectors * simd_.lanes * 4;
          }
        }
      }
    }
  }

  void Run(const std::byte* x, const std::byte* weights, std::byte* out,
           const KernelCall& call) const {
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
      const std::byte* image =
          x + line / rows.output() * rows.input * input_row;
      const std::byte* band = image + row * rows.stride * input_row;
      if (!in_place_) {
        Stage(image, rows.Source(row, 0), BandRows(count), call.scratch);
        band = call.scratch;
      }
      RunBand(band, count, weights, panels, out + line * output_row);
      line += count;
    }
  }

 private:
  int64_t BandRows(int64_t lines) const {
    const WindowAxis& rows = geometry_.window.rows;
    return (lines - 1) * rows.stride + rows.span();
  }

  void CutSegments() {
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

  void CutPanels() {
    const int64_t groups = depthwise_ ? 1 : geometry_.groups;
    const int64_t group_filters = geometry_.filters / groups;
    int64_t weight_offset = 0;
    for (int64_t group = 0; group < groups; ++group) {
      for (int64_t f = 0; f < group_filters; f += 2 * simd_.lanes) {
        const int64_t filters = std::min(2 * simd_.lanes, group_filters - f);
        const int64_t first_channel =
            depthwise_ ? f : group * geometry_.depth();
        panels_.push_back({group * group_filters + f, filters,
                           DivideUp(filters, simd_.lanes),
                           first_channel * staged_size_, weight_offset});
        weight_offset += steps_ * panels_.back().vectors * simd_.lanes;
      }
    }
  }

  void Stage(const std::byte* image, int64_t first_row, int64_t count,
             std::byte* band) const {
    const auto& [rows, columns] = geometry_.window;
    const int64_t elements = columns.input * geometry_.channels;
    const int64_t leading = columns.leading_pad * pixel_bytes_;
    const int64_t trailing = columns.trailing_pad * pixel_bytes_;
    for (int64_t y = first_row; y < first_row + count;
         ++y, band += row_bytes_) {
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

  void RunBand(const std::byte* band, int64_t lines, const std::byte* weights,
               Share panels, std::byte* out) const {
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

  // For sums that lanes cannot hold or requantize: adds up pieces in 64 bits.
  void RunWide(PanelProduct piece, const Panel& panel, std::byte* out) const {
    static constexpr std::array<int32_t, kMaxPanel> kNoBias{};
    const int64_t stride = 2 * simd_.lanes;
    const auto* sums = static_cast<const int32_t*>(piece.sums);
    std::array<int64_t, kTileRows * kMaxPanel> totals{};
    Segment part;
    piece.bias = kNoBias.data();
    piece.segments = &part;
    piece.segment_count = 1;
    for (const Segment& segment : segments_) {
      for (int64_t step = 0; step < segment.steps; step += kSafeSteps) {
        part.offset = segment.offset + 4 * step;
        part.steps = std::min(kSafeSteps, segment.steps - step);
        simd_.multiply[0][depthwise_](piece);
        piece.weights = static_cast<const int32_t*>(piece.weights) +
                        part.steps * panel.vectors * simd_.lanes;
        for (int64_t i = 0; i < piece.rows * stride; i += stride) {
          for (int64_t f = 0; f < panel.filters; ++f)
            totals[i + f] += sums[i + f];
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

  const Simd& simd_;
  Geometry geometry_;
  Element element_;
  bool is_float_;
  bool depthwise_;
  int32_t zero_point_;
  int64_t input_size_;
  int64_t staged_size_;
  int64_t output_size_;
  int sum_bits_;
  std::optional<Requantization> stage_;

  int64_t pixel_bytes_;
  int64_t row_bytes_;
  bool in_place_;
  int64_t band_lines_;

  int64_t run_ = 0;    // Weights in a segment.
  int64_t steps_ = 0;  // In all the segments.
  std::vector<Segment> segments_;
  std::vector<Panel> panels_;
  std::vector<int32_t> bias_;  // By panel; for floats, their bits.
  std::optional<Epilogue> epilogue_;
  Ints wide_bias_;
};

int64_t LargestSize(IntegerRange range) {
  return std::max(-range.min, range.max);
}

class ConvolutionKernel : public HostKernel {
 public:
  ConvolutionKernel(const Node& node, Convolver convolver)
      : convolver_(std::move(convolver)) {
    const Tensor& weights = *node.operand(1).constant();
    const Tensor& bias = *node.operand(2).constant();
    const int64_t size = weights.size() / bias.size();
    const auto pack = [&](const auto* values, int64_t largest_sum) {
      convolver_.Plan(node, bias, largest_sum);
      packed_ = Tensor({ScalarType::kInt32, {convolver_.packed_words()}});
      convolver_.Pack(
          [&](int64_t f, int64_t i) { return values[f * size + i]; },
          packed_.mutable_data());
    };
    if (IsFloat(weights.scalar())) {
      pack(weights.data<float>(), 0);
      return;
    }
    const int64_t largest_input = LargestSize(
        CenteredRange(node.operand(0).scalar(), node.Int("input_zero_point")));
    const int64_t zero_point = node.Int("weight_zero_point");
    const Ints stored = weights.ToInts();
    std::vector<int16_t> centered(stored.size());
    Ints bounds = bias.ToInts();
    for (int64_t f = 0; f < bias.size(); ++f) {
      bounds[f] = std::abs(bounds[f]);
      for (int64_t i = f * size; i < (f + 1) * size; ++i) {
        centered[i] = stored[i] - zero_point;
        bounds[f] += std::abs(centered[i]) * largest_input;
      }
    }
    pack(centered.data(), std::ranges::max(bounds));
  }

  int64_t scratch_bytes() const override { return convolver_.scratch_bytes(); }
  int64_t max_parts() const override { return convolver_.max_parts(); }
  void Run(const KernelCall& call) const override {
    convolver_.Run(call.inputs[0].data(), packed_.data(),
                   call.outputs[0].mutable_data(), call);
  }

 private:
  Convolver convolver_;
  Tensor packed_;
};

// Packs each matrix of b as it comes to it.
class MatmulKernel : public HostKernel {
 public:
  MatmulKernel(const Node& node, const Geometry& geometry, Convolver convolver)
      : geometry_(geometry),
        convolver_(std::move(convolver)),
        b_zero_point_(node.IntList("input_zero_points")[1]),
        matrices_(node.tensor().elements() / geometry.lines() /
                  geometry.filters) {
    const ScalarType type = node.operand(0).scalar();
    convolver_.Plan(node, Tensor({AccumulatorOf(type), {geometry.filters}}),
                    IsFloat(type) ? 0 : geometry.channels * 255 * 255);
  }

  int64_t scratch_bytes() const override {
    return convolver_.scratch_bytes() + convolver_.packed_words() * 4;
  }
  int64_t max_parts() const override {
    return std::max(convolver_.max_parts(),
                    std::min(matrices_, matrices_ * convolver_.max_parts()));
  }
  void Run(const KernelCall& call) const override {
    KernelCall each = call;
    Share matrices{0, matrices_};
    if (matrices_ >= call.parts) {
      matrices = Share::Of(matrices_, call);
      each.part = 0;
      each.parts = 1;
    }
    const Tensor& a = call.inputs[0];
    const Tensor& b = call.inputs[1];
    std::byte* packed = call.scratch + convolver_.scratch_bytes();
    // An operand has one matrix for all, or one for each.
    const auto offset = [&](const Tensor& tensor, int64_t size, int64_t m) {
      return tensor.size() == size ? 0 : m * size * SizeOf(tensor.scalar());
    };
    const int64_t rows = geometry_.lines();
    for (int64_t m = matrices.begin; m < matrices.end; ++m) {
      const int64_t at = offset(b, geometry_.channels * geometry_.filters, m);
      if (m == matrices.begin || at > 0) Pack(b, at, packed);
      convolver_.Run(a.data() + offset(a, rows * geometry_.channels, m), packed,
                     call.outputs[0].mutable_data() +
                         offset(call.outputs[0], rows * geometry_.filters, m),
                     each);
    }
  }

 private:
  void Pack(const Tensor& b, int64_t byte_offset, std::byte* packed) const {
    const auto pack = [&]<typename T, typename Packed>(T, Packed) {
      const T* values = reinterpret_cast<const T*>(b.data() + byte_offset);
      convolver_.Pack(
          [&](int64_t f, int64_t i) -> Packed {
            return values[i * geometry_.filters + f] - b_zero_point_;
          },
          packed);
    };
    if (IsFloat(b.scalar())) return pack(float{}, float{});
    if (b.scalar() == ScalarType::kUint8) return pack(uint8_t{}, int16_t{});
    pack(int8_t{}, int16_t{});
  }

  Geometry geometry_;
  Convolver convolver_;
  int32_t b_zero_point_;
  int64_t matrices_;
};

}  // namespace

std::unique_ptr<HostKernel> MakeConvolution(const Node& node,
                                            const Simd& simd) {
  const TensorType& x = node.operand(0).tensor();
  if (!ElementOf(x.scalar) || IsHalfFloat(node.operand(2).scalar()) ||
      node.operand(1).constant() == nullptr ||
      node.operand(2).constant() == nullptr) {
    return nullptr;
  }
  const int64_t filters = node.tensor().channels();
  const Geometry geometry =
      node.Is("dense")
          ? MatrixGeometry(x.elements() / x.channels(), x.channels(), filters)
          : Geometry{x.shape[0], Window::Of(node), x.channels(), filters,
                     node.Int("groups")};
  Convolver convolver(node, geometry, node.Int("input_zero_point"), simd);
  if (!convolver.fits()) return nullptr;
  return std::make_unique<ConvolutionKernel>(node, std::move(convolver));
}

std::unique_ptr<HostKernel> MakeMatmul(const Node& node, const Simd& simd) {
  const TensorType& a = node.operand(0).tensor();
  const TensorType& b = node.operand(1).tensor();
  const int64_t rows = a.shape[a.rank() - 2];
  const int64_t matrices = node.tensor().elements() / rows / b.channels();
  const auto is_one_or_all = [&](int64_t count) {
    return count == 1 || count == matrices;
  };
  if (!ElementOf(a.scalar) || a.scalar == ScalarType::kInt16 ||
      !is_one_or_all(a.elements() / rows / a.channels()) ||
      !is_one_or_all(b.elements() / a.channels() / b.channels())) {
    return nullptr;
  }
  const Geometry geometry = MatrixGeometry(rows, a.channels(), b.channels());
  Convolver convolver(node, geometry, node.IntList("input_zero_points")[0],
                      simd);
  if (!convolver.fits()) return nullptr;
  return std::make_unique<MatmulKernel>(node, geometry, std::move(convolver));
}

}  // namespace qmill
