#ifndef QMILL_KERNELS_BAND_H_
#define QMILL_KERNELS_BAND_H_

#include "kernels/simd.h"
#include "qmill/ir/operators.h"

namespace qmill {

struct ConvGeometry {
  int64_t images = 1;
  Window window;
  int64_t channels = 0;
  int64_t filters = 0;
  int64_t groups = 1;
  // For a depthwise product: so many neighbouring pixels are computed as one.
  int64_t fold = 1;
  // For tiles: each window is first copied into a row of whole cache lines.
  bool gathers = false;

  static ConvGeometry OfMatrices(int64_t rows, int64_t depth, int64_t columns) {
    return {.window = {.rows = {.input = rows}},
            .channels = depth,
            .filters = columns};
  }

  int64_t depth() const { return channels / groups; }
  int64_t filter_size() const { return window.taps() * depth(); }
  // The taps that lie in one run of memory.
  int64_t joined_taps() const {
    return groups == 1 && window.columns.dilation == 1 ? window.columns.kernel
                                                       : 1;
  }
  int64_t lines() const { return images * window.rows.output(); }
  int64_t width() const { return window.columns.output() / fold; }
  int64_t pixels() const { return lines() * width(); }
  // Of one pixel.
  int64_t results() const { return filters * fold; }
  // Whether each pixel is made from the same one of the input.
  bool is_pointwise() const {
    const auto is_plain = [](const WindowAxis& axis) {
      return axis.kernel == 1 && axis.stride == 1 &&
             axis.output() == axis.input;
    };
    return is_plain(window.rows) && is_plain(window.columns);
  }
  bool is_depthwise() const {
    return groups > 1 && depth() == 1 && filters == groups;
  }
};

// A few rows of a convolution's input, padded and in the form of a Packing.
class Band {
 public:
  Band(const ConvGeometry& geometry, ScalarType type, int64_t zero_point,
       Packing packing, const Simd& simd);

  int64_t pixel_bytes() const { return pixel_bytes_; }
  int64_t row_bytes() const { return row_bytes_; }
  // From the input of one output pixel to that of the next.
  int64_t pixel_stride() const { return pixel_stride_; }
  int64_t plane_bytes() const { return staging_.plane_bytes; }
  // The rows of the image from one staged row to the next.
  int64_t interleave() const { return interleave_; }
  // The size of a band for this many output lines, which may be huge.
  double Bytes(int64_t lines) const;
  int64_t ScratchBytes(int64_t lines) const;
  // Fixes the most lines that will be staged at once.
  void Reserve(int64_t lines);
  // Whether Stage gives the input itself for this many lines.
  bool IsInPlace(int64_t lines) const { return lines >= least_in_place_; }

  // The input for `lines` output lines of one image, from `first_line` on.
  const std::byte* Stage(const std::byte* x, int64_t image, int64_t first_line,
                         int64_t lines, std::byte* scratch) const;

 private:
  int64_t Rows(int64_t lines) const {
    return (lines - 1) * rows_.stride + rows_.span();
  }

  WindowAxis rows_;
  Staging staging_;
  void (*stage_)(const Staging&, const std::byte*, int64_t, int64_t,
                 std::byte*);
  int64_t interleave_;
  int64_t input_row_bytes_;
  int64_t pixel_bytes_;
  int64_t row_bytes_;
  int64_t pixel_stride_;
  int64_t planes_;
  // What the loops may touch after a band.
  int64_t overrun_;
  int64_t least_in_place_ = INT64_MAX;
  Tensor padding_row_;
};

// That of a layer's input, once its bytes are staged as `quad_element`.
int64_t ZeroPointOfQuads(const Node& node, const Simd& simd);

}  // namespace qmill

#endif  // QMILL_KERNELS_BAND_H_
