#include <tiffio.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "pictures/picture.h"

namespace qmill {
namespace {

int KeepFirst(TIFF*, void* state, const char*, const char* format,
              va_list arguments) {
  char text[200];
  std::vsnprintf(text, sizeof text, format, arguments);
  auto* message = static_cast<std::string*>(state);
  if (message != nullptr && message->empty()) *message = text;
  return 1;
}

template <typename T>
T Field(TIFF* file, uint32_t tag) {
  T value = 0;
  TIFFGetFieldDefaulted(file, tag, &value);
  return value;
}

// A strip is a tile as wide as the picture. libtiff's own conversion would keep
// only 8 bits.
bool ReadDeep(TIFF* file, Tensor& pixels) {
  const int64_t height = pixels.shape()[0];
  const int64_t width = pixels.shape()[1];
  const int64_t bytes = 2 * pixels.shape()[2];
  const bool is_tiled = TIFFIsTiled(file) != 0;
  const int64_t across =
      is_tiled ? Field<uint32_t>(file, TIFFTAG_TILEWIDTH) : width;
  const int64_t down =
      is_tiled ? Field<uint32_t>(file, TIFFTAG_TILELENGTH)
               : std::min<int64_t>(Field<uint32_t>(file, TIFFTAG_ROWSPERSTRIP),
                                   height);
  if (std::min(across, down) <= 0 ||
      1.0 * across * down > std::max(1.0 * height * width, 0x1p22))
    return false;
  std::vector<std::byte> tile(across * down * bytes);
  uint32_t index = 0;
  for (int64_t top = 0; top < height; top += down) {
    for (int64_t left = 0; left < width; left += across) {
      if ((is_tiled ? TIFFReadEncodedTile : TIFFReadEncodedStrip)(
              file, index++, tile.data(), tile.size()) < 0)
        return false;
      for (int64_t y = 0; y < std::min(down, height - top); ++y) {
        std::memcpy(pixels.mutable_data() + ((top + y) * width + left) * bytes,
                    &tile[y * across * bytes],
                    std::min(across, width - left) * bytes);
      }
    }
  }
  return true;
}

}  // namespace

absl::StatusOr<Picture> ReadTiff(const std::filesystem::path& path) {
  std::string message;
  const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(
      TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), KeepFirst, &message);
  TIFFOpenOptionsSetWarningHandlerExtR(options.get(), KeepFirst, nullptr);
  TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), 1 << 30);
  const std::unique_ptr<TIFF, void (*)(TIFF*)> owner(
      TIFFOpenExt(path.c_str(), "rm", options.get()), TIFFClose);
  TIFF* file = owner.get();
  QMILL_REQUIRE(file != nullptr, "cannot read the image: ", message);
  const auto width = Field<uint32_t>(file, TIFFTAG_IMAGEWIDTH);
  const auto height = Field<uint32_t>(file, TIFFTAG_IMAGELENGTH);
  const auto channels = Field<uint16_t>(file, TIFFTAG_SAMPLESPERPIXEL);
  const auto colours = Field<uint16_t>(file, TIFFTAG_PHOTOMETRIC);
  const bool is_deep = Field<uint16_t>(file, TIFFTAG_BITSPERSAMPLE) > 8;
  QMILL_REQUIRE(
      !is_deep ||
          (Field<uint16_t>(file, TIFFTAG_BITSPERSAMPLE) == 16 &&
           Field<uint16_t>(file, TIFFTAG_SAMPLEFORMAT) == SAMPLEFORMAT_UINT &&
           (channels == 1 || Field<uint16_t>(file, TIFFTAG_PLANARCONFIG) ==
                                 PLANARCONFIG_CONTIG) &&
           channels <= 4 &&
           colours ==
               (channels < 3 ? PHOTOMETRIC_MINISBLACK : PHOTOMETRIC_RGB)),
      "a TIFF of over 8 bits must be unsigned 16-bit grey or RGB; save others "
      "as a .npy");
  QMILL_ASSIGN_OR_RETURN(
      Picture picture, Picture::Blank(std::filesystem::file_size(path), height,
                                      width, is_deep ? channels : 4, is_deep));
  picture.orientation = Field<uint16_t>(file, TIFFTAG_ORIENTATION);
  // Asked for the file's own orientation, libtiff leaves the pixels as they
  // are.
  const bool is_read =
      is_deep
          ? ReadDeep(file, picture.pixels)
          : TIFFReadRGBAImageOriented(
                file, width, height, picture.pixels.mutable_data<uint32_t>(),
                picture.orientation, /*stop_on_error=*/1) != 0;
  QMILL_REQUIRE(is_read, "cannot read the image: ", message);
  return picture;
}

}  // namespace qmill
