// 3x3 convolution by Winograd's F(2x2, 3x3): 16 products for four outputs, not
// 36. For 8-bit integers it is exact: transformed inputs stay within 4 * 255,
// and weights, scaled by 4, within 9 * 255. So is F(4x4, 3x3), with 36 products
// for 16 outputs: there they stay within 100 * 255 and 144 * 128.

#include <array>

#include "kernels/band.h"
#include "kernels/filters.h"
#include "kernels/kernels.h"
#include "kernels/output_stage.h"

namespace qmill {
namespace {

constexpr int64_t kMaxTiles = 54;
constexpr int64_t kMaxPanel = 2 * kMaxLanes;
// With fewer, the transforms cost more than they save.
constexpr int64_t kLeastChannels = 8;

// The geometry whose outputs are whole tiles of that side.
ConvGeometry OfTiles(ConvGeometry geometry, int64_t side) {
  for (WindowAxis* axis : {&geometry.window.rows, &geometry.window.columns}) {
    axis->trailing_pad += RoundUp(axis->output(), side) - axis->output();
    axis->kernel = side + 2;
    axis->stride = side;
  }
  return geometry;
}

// G g, times 2 or 24. The last of six lacks a factor of 4, which the products
// get instead.
template <int Side, typename T>
std::array<T, Side + 2> Spread(T a, T b, T c) {
  const auto list = [](auto... values) {
    return std::array{static_cast<T>(values)...};
  };
  if constexpr (Side == 2) {
    return list(2 * a, a + b + c, a - b + c, 2 * c);
  } else {
    return list(6 * a, -4 * (a + b + c), -4 * (a - b + c), a + 2 * b + 4 * c,
                a - 2 * b + 4 * c, 6 * c);
  }
}

// That along both axes, for the taps g[0], g[stride], ... g[8 * stride].
template <int Side, typename T>
auto TransformTaps(const T* g, int64_t stride) {
  constexpr int kPoints = Side + 2;
  std::array<std::array<T, kPoints>, 3> rows;
  for (int y = 0; y < 3; ++y, g += 3 * stride) {
    rows[y] = Spread<Side>(g[0], g[stride], g[2 * stride]);
  }
  std::array<T, kPoints * kPoints> planes;
  for (int x = 0; x < kPoints; ++x) {
    const auto column = Spread<Side>(rows[0][x], rows[1][x], rows[2][x]);
    for (int y = 0; y < kPoints; ++y) planes[kPoints * y + x] = column[y];
  }
  return planes;
}

// A tile has Side x Side outputs.
template <int Side>
class WinogradKernel : public HostKernel {
 public:
  WinogradKernel(const Node& node, const ConvGeometry& geometry,
                 const Filters& filters, Epilogue epilogue, const Simd& simd)
      : simd_(simd),
        geometry_(geometry),
        tiles_(OfTiles(geometry, Side)),
        is_float_(filters.is_float()),
        form_(static_cast<int>(Side == 4   ? WinogradForm::kLargeInts
                               : is_float_ ? WinogradForm::kFloats
                                           : WinogradForm::kInts)),
        packing_(is_float_ ? Packing::kFloats : Packing::kPairs),
        band_(tiles_, node.operand(0).scalar(), node.Int("input_zero_point"),
              Side == 4 ? Packing::kQuads : packing_, simd),
        zero_point_(ZeroPointOfQuads(node, simd)),
        panel_(2 * simd.lanes),
        segment_{0, static_cast<int32_t>(
                        DivideUp(geometry.channels, SlotsPerStep(packing_)))},
        plane_pixel_bytes_(4 * RoundUp(segment_.steps, simd.lanes)),
        output_size_(SizeOf(node.scalar())),
        bias_(RoundUp(geometry.filters, panel_)),
        epilogue_(std::move(epilogue)) {
    std::memcpy(bias_.data(), filters.bias.data(), 4 * geometry.filters);
    packed_ = Tensor(
        {ScalarType::kInt32, {kPlanes, segment_.steps, std::ssize(bias_)}});
    if (is_float_) {
      Pack(filters.floats, 0.25F);
    } else {
      Pack(filters.centered.data(), int16_t{1});
    }
    // The farther away the weights are, the more tiles share a pass over them.
    const int64_t bytes = packed_.type().bytes();
    block_ = bytes <= 64 << 10                 ? 18
             : bytes <= 256 << 10 || Side == 4 ? 30
                                               : kMaxTiles;
    const int64_t width = tiles_.window.columns.output();
    band_lines_ = std::min(tiles_.window.rows.output(),
                           std::max<int64_t>(DivideUp(2 * block_, width), 2));
    for (int64_t t = 0; t < block_; ++t) {
      plane_offsets_[t] = t * plane_pixel_bytes_;
    }
  }

  bool fits() const {
    return band_.Bytes(band_lines_) < 0x1p30 &&
           Side * band_lines_ * geometry_.window.columns.output() *
                   geometry_.filters <
               1 << 30;
  }
  int64_t scratch_bytes() const override {
    return band_.ScratchBytes(band_lines_) +
           kPlanes * (PlaneBytes() + 4 * ProductStride());
  }
  std::string name() const override {
    return absl::StrCat("Winograd ", Side, "x", Side);
  }
  int64_t max_parts() const override {
    return PartsForMacs(tiles_.pixels() * geometry_.filters *
                        (geometry_.channels + 16) * kPlanes);
  }

  void Run(const KernelCall& call) const override {
    const auto [lines, panels] =
        ShareLinesOrPanels(tiles_.lines(), std::ssize(bias_) / panel_, call);
    const int64_t height = tiles_.window.rows.output();
    const auto& [rows, columns] = geometry_.window;
    for (int64_t line = lines.begin; line < lines.end;) {
      const int64_t image = line / height;
      const int64_t row = line % height;
      const int64_t count =
          std::min({band_lines_, height - row, lines.end - line});
      const int64_t first_pixel =
          (image * rows.output() + Side * row) * columns.output();
      RunBand(
          band_.Stage(call.inputs[0].data(), image, row, count, call.scratch),
          std::min(Side * count, rows.output() - Side * row), panels,
          call.scratch + band_.ScratchBytes(band_lines_),
          call.outputs[0].mutable_data() +
              first_pixel * geometry_.filters * output_size_);
      line += count;
    }
  }

 private:
  static constexpr int64_t kPlanes = (Side + 2) * (Side + 2);
  static constexpr int64_t kPixels = Side * Side;

  // Planes are an odd number of cache lines apart, to spread over its sets.
  int64_t PlaneBytes() const {
    return RoundUp(block_ * plane_pixel_bytes_, 128) + 64;
  }
  int64_t ProductStride() const { return RoundUp(block_ * panel_, 32) + 16; }
  int64_t Vectors(int64_t first_filter) const {
    return geometry_.filters - first_filter > simd_.lanes ? 2 : 1;
  }

  template <typename T>
  void Pack(const T* weights, T scale) {
    constexpr int64_t kPerStep = 4 / sizeof(T);
    const int64_t depth = geometry_.channels;
    for (int64_t first = 0; first < geometry_.filters; first += panel_) {
      const int64_t step = Vectors(first) * simd_.lanes * kPerStep;
      const int64_t plane = segment_.steps * step;
      T* panel = packed_.mutable_data<T>() +
                 first * kPlanes * segment_.steps * kPerStep;
      const int64_t count = std::min(panel_, geometry_.filters - first);
      for (int64_t c = 0; c < depth; ++c) {
        // A whole line of each plane is written at once.
        std::array<std::array<T, kPlanes>, kMaxPanel> transformed;
        for (int64_t f = 0; f < count; ++f) {
          transformed[f] =
              TransformTaps<Side>(weights + (first + f) * 9 * depth + c, depth);
        }
        for (int64_t p = 0; p < kPlanes; ++p) {
          T* to = panel + p * plane + c / kPerStep * step + c % kPerStep;
          for (int64_t f = 0; f < count; ++f) {
            to[f * kPerStep] = transformed[f][p] * scale;
          }
        }
      }
    }
  }

  void RunBand(const std::byte* band, int64_t output_rows, Share panels,
               std::byte* scratch, std::byte* out) const {
    const int64_t width = geometry_.window.columns.output();
    const int64_t pixel = geometry_.filters;
    std::array<int32_t, kMaxTiles> corners;
    std::array<int32_t, kPixels * kMaxTiles> targets;
    int64_t y = 0;
    int64_t x = 0;
    for (int64_t left = DivideUp(output_rows, Side) * DivideUp(width, Side);
         left > 0;) {
      const int64_t count =
          std::min(left, RoundUp(DivideUp(left, DivideUp(left, block_)), 6));
      for (int64_t t = 0; t < count; ++t) {
        corners[t] = y * band_.row_bytes() + x * band_.pixel_bytes();
        // An output past the edge goes where a later one overwrites it.
        std::array<int32_t, Side> across;
        for (int u = 0; u < Side; ++u)
          across[u] = std::min(x + u, width - 1) * pixel;
        int64_t place = kPixels * (t + 1);
        for (int64_t v = y; v < y + Side; ++v) {
          const int32_t line = std::min(v, output_rows - 1) * width * pixel;
          for (int u = 0; u < Side; ++u) targets[--place] = line + across[u];
        }
        x += Side;
        if (x < width) continue;
        x = 0;
        y += Side;
      }
      simd_.to_winograd[form_]({band, corners.data(), count, band_.row_bytes(),
                                band_.pixel_bytes(), scratch, PlaneBytes(),
                                plane_pixel_bytes_, zero_point_});
      for (int64_t p = panels.begin; p < panels.end; ++p) {
        RunPanel(p * panel_, count, targets.data(), scratch, out);
      }
      left -= count;
    }
  }

  void RunPanel(int64_t first, int64_t count, const int32_t* targets,
                std::byte* planes, std::byte* out) const {
    static constexpr std::array<int32_t, kMaxPanel> kNoBias{};
    std::byte* products = planes + kPlanes * PlaneBytes();
    const int64_t vectors = Vectors(first);
    PanelProduct product{planes,
                         plane_offsets_.data(),
                         count,
                         &segment_,
                         1,
                         packed_.data() + first * kPlanes * segment_.steps * 4,
                         kNoBias.data(),
                         vectors,
                         products};
    product.prefetch_distance = segment_.steps * vectors * simd_.lanes * 4;
    for (int64_t p = 0; p < kPlanes; ++p) {
      product.input = planes + p * PlaneBytes();
      product.sums = products + p * 4 * ProductStride();
      simd_.multiply[static_cast<int>(packing_)](product);
      product.weights += product.prefetch_distance;
    }
    // So many sums stay in the first-level cache.
    constexpr int64_t kAtOnce = 96 / kPixels;
    alignas(64) std::array<int32_t, kAtOnce * kPixels * kMaxPanel> sums;
    for (int64_t t = 0; t < count; t += kAtOnce) {
      const int64_t tiles = std::min(kAtOnce, count - t);
      simd_.from_winograd[form_]({products + 4 * t * panel_, ProductStride(),
                                  tiles, vectors, &bias_[first], sums.data()});
      simd_.store(epilogue_,
                  {sums.data(), panel_, kPixels * tiles,
                   std::min(panel_, geometry_.filters - first), first,
                   out + first * output_size_, targets + kPixels * t});
    }
  }

  const Simd& simd_;
  ConvGeometry geometry_;
  ConvGeometry tiles_;
  bool is_float_;
  int form_;
  Packing packing_;
  Band band_;
  int32_t zero_point_;
  int64_t panel_;
  Segment segment_;
  int64_t plane_pixel_bytes_;
  int64_t output_size_;
  std::vector<int32_t> bias_;  // For floats, their bits.
  Epilogue epilogue_;
  Tensor packed_;  // [panel][plane][step][vectors * lanes]
  int64_t block_;  // Tiles that are transformed together: a multiple of 6.
  int64_t band_lines_;
  std::array<int32_t, kMaxTiles> plane_offsets_;
};

// Whether the larger tiles are exact, as 64 times each sum fits a lane, and
// quicker. Their weights are eight times as large, and must stay in cache.
bool SuitsLargeTiles(const ConvGeometry& geometry, const Filters& filters) {
  const int64_t products = geometry.channels * geometry.filters;
  return !filters.is_float() && filters.fit_bytes &&
         filters.largest_product <= INT32_MAX / 64 &&
         std::min(geometry.window.rows.output(),
                  geometry.window.columns.output()) >= 16 &&
         geometry.channels >= 16 && products <= 128 * 128;
}

bool Beats(Packing rival, bool is_large, const ConvGeometry& geometry,
           const Simd& simd) {
  if (IsTiles(rival)) return false;
  if (!IsQuads(rival) || !simd.Has(Packing::kQuads)) return true;
  // Large tiles make a quarter of a dot product's products, at half its speed.
  // The transforms eat that gain unless the layer is wide.
  return is_large && simd.has_pair_product && geometry.channels >= 64 &&
         geometry.filters >= 32;
}

template <int Side, typename... Arguments>
std::unique_ptr<HostKernel> MakeIfItFits(const Arguments&... arguments) {
  auto kernel = std::make_unique<WinogradKernel<Side>>(arguments...);
  return kernel->fits() ? std::move(kernel) : nullptr;
}

}  // namespace

std::unique_ptr<HostKernel> MakeWinograd(const Node& node,
                                         const ConvGeometry& geometry,
                                         const Filters& filters, Packing rival,
                                         const Simd& simd) {
  const auto suits = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1 &&
           axis.output() >= 4;
  };
  // Four times each sum must fit a lane, which the weights prove or not.
  const bool is_exact =
      filters.is_float() || (SizeOf(node.operand(0).scalar()) == 1 &&
                             filters.largest_product <= INT32_MAX / 4);
  if (!suits(geometry.window.rows) || !suits(geometry.window.columns) ||
      geometry.groups > 1 || geometry.channels < kLeastChannels ||
      geometry.channels > 1 << 20 || !is_exact) {
    return nullptr;
  }
  const bool is_large = SuitsLargeTiles(geometry, filters);
  if (!Beats(rival, is_large, geometry, simd)) return nullptr;
  const int64_t limit = std::min<int64_t>(filters.largest_sum, INT32_MAX);
  std::optional<Epilogue> epilogue =
      MakeEpilogue(node, AllChannels(geometry.filters), {-limit, limit});
  if (!epilogue) return nullptr;
  return is_large ? MakeIfItFits<4>(node, geometry, filters, *epilogue, simd)
                  : MakeIfItFits<2>(node, geometry, filters, *epilogue, simd);
}

}  // namespace qmill
