#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "pictures/picture.h"

namespace qmill {
namespace {

// 0 if there is none.
int64_t TakeNumber(absl::string_view& rest) {
  for (rest = absl::StripLeadingAsciiWhitespace(rest);
       !rest.empty() && rest[0] == '#';
       rest = absl::StripLeadingAsciiWhitespace(rest)) {
    rest.remove_prefix(std::min(rest.find('\n'), rest.size()));
  }
  int32_t number = 0;
  rest.remove_prefix(
      std::from_chars(rest.data(), rest.data() + rest.size(), number).ptr -
      rest.data());
  return number;
}

}  // namespace

absl::StatusOr<Picture> DecodePnm(absl::string_view file) {
  absl::string_view rest = file.substr(2);
  const int64_t width = TakeNumber(rest);
  const int64_t height = TakeNumber(rest);
  const int64_t top = TakeNumber(rest);
  QMILL_REQUIRE(
      width > 0 && height > 0 && top > 0 && top <= UINT16_MAX && !rest.empty(),
      "the image's header is damaged");
  rest.remove_prefix(1);
  const bool is_deep = top > UINT8_MAX;
  const int64_t size = is_deep ? 2 : 1;
  const int64_t channels = file[1] == '6' ? 3 : 1;
  QMILL_REQUIRE(height <= std::ssize(rest) / size / (width * channels),
                "the image is truncated");
  QMILL_ASSIGN_OR_RETURN(
      Picture picture,
      Picture::Blank(file.size(), height, width, channels, is_deep));
  const auto* bytes = reinterpret_cast<const uint8_t*>(rest.data());
  for (int64_t i = 0; i < picture.pixels.size(); ++i, bytes += size) {
    const int64_t level =
        std::min<int64_t>(is_deep ? bytes[0] << 8 | bytes[1] : bytes[0], top);
    if (is_deep) {
      picture.pixels.mutable_data<uint16_t>()[i] =
          (level * UINT16_MAX + top / 2) / top;
    } else {
      picture.pixels.mutable_data<uint8_t>()[i] =
          (level * UINT8_MAX + top / 2) / top;
    }
  }
  return picture;
}

}  // namespace qmill
