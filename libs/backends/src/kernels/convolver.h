#ifndef QMILL_BACKENDS_KERNELS_CONVOLVER_H_
#define QMILL_BACKENDS_KERNELS_CONVOLVER_H_

#include <cstring>
#include <optional>
#include <vector>

#include "kernels/kernels.h"
#include "qmill/ir/operators.h"
#include "qmill/ir/requantization.h"

namespace qmill {

struct ConvGeometry {
  int64_t images = 1;
  Window window;
  int64_t channels = 0;
  int64_t filters = 0;
  int64_t groups = 1;

  int64_t depth() const { return channels / groups; }
  int64_t filter_size() const { return window.taps() * depth(); }
  int64_t lines() const { return images * window.rows.output(); }
};

// Convolution, dense and matmul, in float and integers, without im2col. A band
// of input rows is staged once, padded and with its zero point removed; each
// output pixel is then an offset into it, and its window a list of segments.
class Convolver {
 public:
  Convolver(const Node& node, const ConvGeometry& geometry, int64_t zero_point,
            const Simd& simd);

  // Offsets into a band are 32 bits.
  bool fits() const;
  int64_t scratch_bytes() const;
  int64_t max_parts() const;
  // 16-bit weights are packed as two planes: their low bytes, then their high.
  int64_t planes() const { return planes_; }
  // Of one plane.
  int64_t packed_words() const;

  // `largest_sum` bounds the size of every integer sum, with its bias.
  void Plan(const Node& node, const Tensor& bias, int64_t largest_sum);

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
           const KernelCall& call) const;

 private:
  // Filters that are multiplied together.
  struct Panel {
    int64_t first_filter;
    int64_t filters;
    int64_t vectors;
    int64_t input_offset;   // In bytes from the start of a pixel.
    int64_t weight_offset;  // In 32-bit words.
  };

  int64_t BandRows(int64_t lines) const;

  void CutSegments();

  void CutPanels();

  void Stage(const std::byte* image, int64_t first_row, int64_t count,
             std::byte* band) const;

  void RunBand(const std::byte* band, int64_t lines, const std::byte* weights,
               Share panels, std::byte* out) const;

  // For sums that lanes cannot hold or requantize: adds up pieces in 64 bits.
  void RunWide(PanelProduct piece, const Panel& panel, std::byte* out) const;

  const Simd& simd_;
  ConvGeometry geometry_;
  Element element_;
  bool is_float_;
  bool depthwise_;
  int32_t zero_point_;
  int64_t input_size_;
  int64_t staged_size_;
  int64_t output_size_;
  int sum_bits_;
  int64_t planes_;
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

}  // namespace qmill

#endif  // QMILL_BACKENDS_KERNELS_CONVOLVER_H_
