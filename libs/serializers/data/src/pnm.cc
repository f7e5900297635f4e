#include "pnm.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"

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

absl::StatusOr<std::string> WithEightBitLevels(std::string file) {
  if (!file.starts_with("P5") && !file.starts_with("P6")) return file;
  absl::string_view rest = absl::string_view(file).substr(2);
  const int64_t width = TakeNumber(rest);
  const int64_t height = TakeNumber(rest);
  const int64_t top = TakeNumber(rest);
  QMILL_REQUIRE(
      width > 0 && height > 0 && top > 0 && top <= UINT16_MAX && !rest.empty(),
      "the image's header is damaged");
  rest.remove_prefix(1);
  const int64_t size = top > UINT8_MAX ? 2 : 1;
  const int64_t row = width * (file[1] == '6' ? 3 : 1);
  QMILL_REQUIRE(height <= std::ssize(rest) / size / row,
                "the image is truncated");

  std::string result =
      absl::StrCat(file.substr(0, 2), " ", width, " ", height, " 255\n");
  const auto* bytes = reinterpret_cast<const uint8_t*>(rest.data());
  for (int64_t i = 0; i < height * row; ++i, bytes += size) {
    const int64_t level =
        std::min<int64_t>(size == 1 ? bytes[0] : bytes[0] << 8 | bytes[1], top);
    // For 16 bits this is the high byte, as with a PNG.
    result += static_cast<char>(size == 1 ? (level * 255 + top / 2) / top
                                          : level * 256 / (top + 1));
  }
  return result;
}

}  // namespace qmill
