#include "resize_picture.h"

// The prebuilt library asserts that a filter's weights sum to about 1 before it
// normalizes them, which a triangle's do not at many ratios.
#define STBIR_ASSERT(condition)
#define STB_IMAGE_RESIZE_STATIC
#define STB_IMAGE_RESIZE_IMPLEMENTATION
#include <stb_image_resize.h>

namespace qmill {

absl::Status ResizePicture(const uint8_t* source, int64_t source_width,
                           const Rectangle& from, uint8_t* target,
                           int64_t target_width, const Rectangle& to,
                           int channels) {
  // stb holds the rows under its filter as floats, and counts bytes in an int.
  const int64_t rows = 2 * from.height / to.height + 4;
  QMILL_REQUIRE(
      rows * to.width * channels <= int64_t{1} << 28,
      "the picture is too tall for so flat an input; shrink it first");
  // A triangle filter that widens as the picture shrinks is Pillow's bilinear.
  QMILL_REQUIRE(stbir_resize_uint8_generic(
                    source + (from.top * source_width + from.left) * channels,
                    from.width, from.height, source_width * channels,
                    target + (to.top * target_width + to.left) * channels,
                    to.width, to.height, target_width * channels, channels,
                    STBIR_ALPHA_CHANNEL_NONE, 0, STBIR_EDGE_CLAMP,
                    STBIR_FILTER_TRIANGLE, STBIR_COLORSPACE_LINEAR, nullptr),
                "cannot resize the image");
  return absl::OkStatus();
}

}  // namespace qmill
