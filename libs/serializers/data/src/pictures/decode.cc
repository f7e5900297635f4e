#include <libexif/exif-data.h>
#include <spng.h>
#include <turbojpeg.h>
#include <webp/decode.h>
#include <webp/demux.h>

#include <algorithm>
#include <cstring>

#include "pictures/picture.h"
#include "qmill/ir/file.h"

// The prebuilt library has its assertions on.
#define STBI_ASSERT(condition)
#define STBI_ONLY_BMP
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STB_IMAGE_STATIC
#define STB_IMAGE_IMPLEMENTATION
#include <stb_image.h>

namespace qmill {
namespace {

constexpr char kUnreadable[] = "cannot read the image: ";

template <typename T, typename Result>
auto Own(T* pointer, Result (*release)(T*)) {
  return std::unique_ptr<T, Result (*)(T*)>(pointer, release);
}

const uint8_t* BytesOf(absl::string_view file) {
  return reinterpret_cast<const uint8_t*>(file.data());
}

// Of a JPEG file, or of a bare EXIF block.
int OrientationIn(absl::string_view bytes) {
  const bool is_bare = bytes.substr(0, 2) == "II" || bytes.substr(0, 2) == "MM";
  const std::string block =
      is_bare ? absl::StrCat(absl::string_view("Exif\0\0", 6), bytes) : "";
  if (is_bare) bytes = block;
  const auto data = Own(exif_data_new_from_data(BytesOf(bytes), bytes.size()),
                        exif_data_unref);
  const ExifEntry* entry =
      data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION)
           : nullptr;
  return entry != nullptr && entry->size >= 2
             ? exif_get_short(entry->data, exif_data_get_byte_order(data.get()))
             : 1;
}

absl::StatusOr<Picture> DecodeJpeg(absl::string_view file) {
  const auto decoder = Own(tjInitDecompress(), tjDestroy);
  int width = 0;
  int height = 0;
  int sampling = 0;
  int colours = 0;
  tjDecompressHeader3(decoder.get(), BytesOf(file), file.size(), &width,
                      &height, &sampling, &colours);
  QMILL_REQUIRE(width > 0, kUnreadable, tjGetErrorStr2(decoder.get()));
  const bool is_ink = colours == TJCS_CMYK || colours == TJCS_YCCK;
  QMILL_ASSIGN_OR_RETURN(
      Picture picture,
      Picture::Blank(file.size(), height, width, is_ink ? 4 : 3, false));
  auto* pixels = picture.pixels.mutable_data<uint8_t>();
  const int failed =
      tjDecompress2(decoder.get(), BytesOf(file), file.size(), pixels, width, 0,
                    height, is_ink ? TJPF_CMYK : TJPF_RGB, TJFLAG_LIMITSCANS);
  // Cameras write harmless oddities, which are warnings like a lost end is.
  const absl::string_view message = tjGetErrorStr2(decoder.get());
  QMILL_REQUIRE(failed == 0 || tjGetErrorCode(decoder.get()) == TJERR_WARNING,
                kUnreadable, message);
  QMILL_REQUIRE(failed == 0 || (message.find("remature") == message.npos &&
                                file.find("\xFF\xD9", file.rfind("\xFF\xDA")) !=
                                    file.npos),
                "the image is truncated");
  // Its inks are stored inverted.
  for (int64_t i = 0; is_ink && i < picture.pixels.size(); ++i) {
    if (i % 4 < 3) pixels[i] = (pixels[i] * pixels[i | 3] + 127) / 255;
  }
  picture.orientation = OrientationIn(file);
  return picture;
}

absl::StatusOr<Picture> DecodePng(absl::string_view file) {
  const auto decoder = Own(spng_ctx_new(0), spng_ctx_free);
  spng_set_png_buffer(decoder.get(), file.data(), file.size());
  spng_set_chunk_limits(decoder.get(), 1 << 26, 1 << 27);
  spng_ihdr header{};
  int error = spng_get_ihdr(decoder.get(), &header);
  QMILL_REQUIRE(error == 0, kUnreadable, spng_strerror(error));
  const bool is_deep = header.bit_depth == 16;
  QMILL_ASSIGN_OR_RETURN(
      Picture picture,
      Picture::Blank(file.size(), header.height, header.width, 4, is_deep));
  error = spng_decode_image(decoder.get(), picture.pixels.mutable_data(),
                            picture.pixels.bytes().size(),
                            is_deep ? SPNG_FMT_RGBA16 : SPNG_FMT_RGBA8, 0);
  QMILL_REQUIRE(error == 0, kUnreadable, spng_strerror(error));
  if (spng_exif exif{}; spng_get_exif(decoder.get(), &exif) == 0)
    picture.orientation = OrientationIn({exif.data, exif.length});
  return picture;
}

absl::StatusOr<Picture> DecodeWebp(absl::string_view file) {
  int width = 0;
  int height = 0;
  WebPGetInfo(BytesOf(file), file.size(), &width, &height);
  QMILL_ASSIGN_OR_RETURN(Picture picture,
                         Picture::Blank(file.size(), height, width, 3, false));
  QMILL_REQUIRE(WebPDecodeRGBInto(BytesOf(file), file.size(),
                                  picture.pixels.mutable_data<uint8_t>(),
                                  picture.pixels.size(), 3 * width),
                kUnreadable, "it is truncated, damaged or animated");
  const WebPData data{BytesOf(file), file.size()};
  const auto chunks = Own(WebPDemux(&data), WebPDemuxDelete);
  if (WebPChunkIterator exif;
      chunks && WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &exif)) {
    picture.orientation = OrientationIn(
        {reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
  }
  return picture;
}

// stb reads zeros beyond a file's end, so it is watched for asking.
absl::StatusOr<Picture> DecodeBmp(absl::string_view file) {
  struct Reader {
    absl::string_view rest;
    bool ran_out = false;
  } reader{file};
  const stbi_io_callbacks callbacks = {
      [](void* state, char* to, int size) -> int {
        auto& [rest, ran_out] = *static_cast<Reader*>(state);
        ran_out = ran_out || rest.empty();
        const size_t taken = rest.copy(to, size);
        rest.remove_prefix(taken);
        return taken;
      },
      [](void* state, int size) {
        absl::string_view& rest = static_cast<Reader*>(state)->rest;
        rest.remove_prefix(std::min<size_t>(size, rest.size()));
      },
      [](void* state) -> int {
        return static_cast<Reader*>(state)->rest.empty();
      }};
  int width = 0;
  int height = 0;
  stbi_info_from_memory(BytesOf(file), file.size(), &width, &height, nullptr);
  QMILL_ASSIGN_OR_RETURN(
      Picture picture,
      Picture::Blank(file.size(), std::abs(int64_t{height}), width, 3, false));
  QMILL_REQUIRE(picture.pixels.size() / 24 <= std::ssize(file),
                "the image is truncated");
  const auto pixels =
      Own<void>(stbi_load_from_callbacks(&callbacks, &reader, &width, &height,
                                         nullptr, 3),
                stbi_image_free);
  QMILL_REQUIRE(pixels != nullptr, kUnreadable, stbi_failure_reason());
  QMILL_REQUIRE(!reader.ran_out, "the image is truncated");
  std::memcpy(picture.pixels.mutable_data(), pixels.get(),
              picture.pixels.size());
  return picture;
}

}  // namespace

absl::StatusOr<Picture> Picture::Blank(int64_t file_bytes, int64_t height,
                                       int64_t width, int64_t channels,
                                       bool is_deep) {
  constexpr int64_t kMaxPixels = 1 << 28;
  QMILL_REQUIRE(height > 0 && width > 0, kUnreadable, "its header is damaged");
  QMILL_REQUIRE(height <= kMaxPixels / width, "the image is over the limit of ",
                kMaxPixels, " pixels");
  // So that a damaged header costs little.
  constexpr int64_t kAlwaysAllowed = 256 << 20;
  constexpr int64_t kMostGrowth = 1 << 14;
  QMILL_REQUIRE(height * width * channels * (is_deep ? 2 : 1) <=
                    std::max(kAlwaysAllowed, kMostGrowth * file_bytes),
                "the image's pixels are over the limit of ", kMostGrowth,
                " times its file's size");
  return Picture{Tensor({is_deep ? ScalarType::kInt16 : ScalarType::kUint8,
                         {height, width, channels}})};
}

absl::StatusOr<Picture> ReadPicture(const std::filesystem::path& path) {
  QMILL_ASSIGN_OR_RETURN(const std::string file, ReadFile(path));
  if (file.starts_with("\xFF\xD8")) return DecodeJpeg(file);
  if (file.starts_with("\x89PNG")) return DecodePng(file);
  if (file.starts_with("RIFF")) return DecodeWebp(file);
  if (file.starts_with("BM")) return DecodeBmp(file);
  if (file.starts_with("P5") || file.starts_with("P6")) return DecodePnm(file);
  QMILL_REQUIRE(file.starts_with("II") || file.starts_with("MM"), kUnreadable,
                "it is not JPEG, PNG, WebP, TIFF, BMP, PGM or PPM");
  return ReadTiff(path);
}

}  // namespace qmill
