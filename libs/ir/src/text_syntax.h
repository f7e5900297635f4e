#ifndef QMILL_IR_TEXT_SYNTAX_H_
#define QMILL_IR_TEXT_SYNTAX_H_

#include "absl/strings/ascii.h"

namespace qmill {

inline constexpr int kTextVersion = 1;

// Names, keywords and numbers are runs of these; other text is quoted.
inline bool IsWordCharacter(char c) {
  return absl::ascii_isalnum(c) || c == '_' || c == '.' || c == '/' ||
         c == '-' || c == '+';
}

}  // namespace qmill

#endif  // QMILL_IR_TEXT_SYNTAX_H_
