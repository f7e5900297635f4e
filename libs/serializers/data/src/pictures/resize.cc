#include <algorithm>
#include <cmath>

#include "pictures/picture.h"

// The prebuilt library asserts that a filter's weights sum to about 1 before it
// normalizes them, which a triangle's do not at many ratios.
#define STBIR_ASSERT(condition)
#define STB_IMAGE_RESIZE_STATIC
#define STB_IMAGE_RESIZE_IMPLEMENTATION
#include <stb_image_resize.h>

namespace qmill {
namespace {

template <typename T>
struct Plane {
  std::vector<T> levels;
  int64_t height;
  int64_t width;
  int64_t channels;

  T* At(int64_t y, int64_t x) { return &levels[(y * width + x) * channels]; }
};

template <typename T>
Plane<T> Blank(int64_t height, int64_t width, int64_t channels) {
  return {std::vector<T>(height * width * channels), height, width, channels};
}

template <typename T>
Plane<T> Upright(const Picture& picture, int64_t channels) {
  const Shape& stored = picture.pixels.shape();
  const int way = picture.orientation;
  const bool swaps = way >= 5 && way <= 8;
  const bool flips_rows = way == 3 || way == 4 || way == 6 || way == 7;
  const bool flips_columns = way == 2 || way == 3 || way == 7 || way == 8;
  Plane<T> plane =
      Blank<T>(stored[swaps ? 1 : 0], stored[swaps ? 0 : 1], channels);
  const T* from = picture.pixels.data<T>();
  const int step = stored[2] >= 3 ? 1 : 0;
  for (int64_t row = 0; row < stored[0]; ++row) {
    for (int64_t column = 0; column < stored[1]; ++column, from += stored[2]) {
      const int64_t y = flips_rows ? stored[0] - 1 - row : row;
      const int64_t x = flips_columns ? stored[1] - 1 - column : column;
      T* to = swaps ? plane.At(x, y) : plane.At(y, x);
      const int64_t rgb[] = {from[0], from[step], from[step + step]};
      if (channels == 3) {
        std::ranges::copy(rgb, to);
      } else {
        // The weights of ITU-R 601.
        *to = (19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + 32768) >> 16;
      }
    }
  }
  return plane;
}

// A triangle filter that widens as the picture shrinks.
template <typename T>
absl::Status ResizeAsPillow(Plane<T>& source, const ImageFit& fit,
                            Plane<T>& target) {
  const auto& [from, to] = fit;
  const int64_t channels = source.channels;
  // stb holds the rows under its filter as floats, and counts bytes in an int.
  const int64_t rows = 2 * from.height / to.height + 4;
  QMILL_REQUIRE(
      rows * to.width * channels <= int64_t{1} << 28,
      "the picture is too tall for so flat an input; shrink it first");
  QMILL_REQUIRE(
      stbir_resize(source.At(from.top, from.left), from.width, from.height,
                   source.width * channels * sizeof(T),
                   target.At(to.top, to.left), to.width, to.height,
                   target.width * channels * sizeof(T),
                   sizeof(T) == 1 ? STBIR_TYPE_UINT8 : STBIR_TYPE_UINT16,
                   channels, STBIR_ALPHA_CHANNEL_NONE, 0, STBIR_EDGE_CLAMP,
                   STBIR_EDGE_CLAMP, STBIR_FILTER_TRIANGLE,
                   STBIR_FILTER_TRIANGLE, STBIR_COLORSPACE_LINEAR, nullptr),
      "cannot resize the image");
  return absl::OkStatus();
}

// Four neighbours, however much the picture shrinks.
template <typename T>
void ResizeAsOpenCv(Plane<T>& source, const ImageFit& fit, Plane<T>& target) {
  struct Place {
    Place(int64_t i, int64_t size, int64_t start, int64_t length) {
      const double at =
          start +
          std::clamp<double>((i + 0.5) * length / size - 0.5, 0, length - 1);
      below = std::floor(at);
      above = std::ceil(at);
      share = at - below;
    }
    int64_t below;
    int64_t above;
    double share;
  };
  const auto& [from, to] = fit;
  for (int64_t i = 0; i < to.height * to.width; ++i) {
    const Place y(i / to.width, to.height, from.top, from.height);
    const Place x(i % to.width, to.width, from.left, from.width);
    for (int64_t c = 0; c < source.channels; ++c) {
      const auto along = [&](int64_t row) {
        return std::lerp(source.At(row, x.below)[c], source.At(row, x.above)[c],
                         x.share);
      };
      target.At(to.top + i / to.width, to.left + i % to.width)[c] =
          std::lround(std::lerp(along(y.below), along(y.above), y.share));
    }
  }
}

template <typename T>
absl::StatusOr<Tensor> Fit(const Picture& picture, const ImageLayout& input,
                           const std::string& mode, bool as_opencv) {
  Plane<T> source = Upright<T>(picture, input.channels);
  QMILL_ASSIGN_OR_RETURN(const ImageFit fit, ImageFit::Of(mode, source.height,
                                                          source.width, input));
  Plane<T> target = Blank<T>(input.height, input.width, input.channels);
  if (as_opencv) {
    ResizeAsOpenCv(source, fit, target);
  } else {
    QMILL_RETURN_IF_ERROR(ResizeAsPillow(source, fit, target));
  }
  Tensor levels({.shape = {input.height, input.width, input.channels}});
  std::ranges::transform(
      target.levels, levels.mutable_data<float>(),
      [](float level) { return level / (sizeof(T) == 1 ? 1 : 257); });
  return levels;
}

}  // namespace

absl::StatusOr<Tensor> FitPicture(const Picture& picture,
                                  const ImageLayout& input,
                                  const std::string& mode,
                                  const std::string& interpolation) {
  if (interpolation != "pillow" && interpolation != "opencv")
    return UnknownName("interpolation", interpolation, {"opencv", "pillow"});
  const bool is_deep = picture.pixels.scalar() == ScalarType::kInt16;
  return (is_deep ? Fit<uint16_t> : Fit<uint8_t>)(picture, input, mode,
                                                  interpolation == "opencv");
}

}  // namespace qmill
