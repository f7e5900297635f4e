#ifndef QMILL_SERIALIZERS_DATA_PICTURES_PICTURE_H_
#define QMILL_SERIALIZERS_DATA_PICTURES_PICTURE_H_

#include <filesystem>
#include <vector>

#include "qmill/ir/image.h"
#include "qmill/ir/tensor.h"

namespace qmill {

// Pixels as a file stores them: [height, width, channels] of uint8, or of int16
// that holds the bits of uint16. With 3 or more channels, the first are RGB,
// and else the first is grey.
struct Picture {
  static absl::StatusOr<Picture> Blank(int64_t file_bytes, int64_t height,
                                       int64_t width, int64_t channels,
                                       bool is_deep);

  Tensor pixels;
  // As EXIF numbers the ways to turn and mirror it.
  int orientation = 1;
};

// Knows the format by its first bytes.
absl::StatusOr<Picture> ReadPicture(const std::filesystem::path& path);
absl::StatusOr<Picture> DecodePnm(absl::string_view file);
absl::StatusOr<Picture> ReadTiff(const std::filesystem::path& path);

// Upright, grey or RGB, and at the size of the input, in levels from 0 to 255.
// The bars of a letterbox are black.
absl::StatusOr<Tensor> FitPicture(const Picture& picture,
                                  const ImageLayout& input,
                                  const std::string& mode,
                                  const std::string& interpolation);

}  // namespace qmill

#endif  // QMILL_SERIALIZERS_DATA_PICTURES_PICTURE_H_
