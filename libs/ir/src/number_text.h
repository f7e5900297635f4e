#ifndef QMILL_IR_NUMBER_TEXT_H_
#define QMILL_IR_NUMBER_TEXT_H_

#include <array>
#include <charconv>
#include <string>

namespace qmill {

// The shortest text that reads back as `value`, and never as an integer.
template <typename Float>
std::string FloatText(Float value) {
  std::array<char, 32> buffer;
  const auto end = std::to_chars(buffer.begin(), buffer.end(), value).ptr;
  std::string text(buffer.data(), end);
  if (text.find_first_of(".en") == std::string::npos) text += ".0";
  return text;
}

}  // namespace qmill

#endif  // QMILL_IR_NUMBER_TEXT_H_
