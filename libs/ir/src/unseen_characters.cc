#include "qmill/ir/unseen_characters.h"

#include "absl/strings/match.h"

namespace qmill {

std::string BlameUnseenCharacters(absl::string_view text, bool allows_tabs) {
  constexpr std::pair<absl::string_view, const char*> kUnseen[] = {
      {"\t", "a tab; use spaces"},
      {"\u00A0", "a no-break space; use a plain one"},
      {"\u202F", "a no-break space; use a plain one"},
      {"\u3000", "a wide space; use a plain one"},
      {"\u200B", "a zero-width space; remove it"},
      {"\r", "a line end of CR alone; save it with LF or CRLF"},
      {"\xC2\x85", "a Unicode line end; save it with LF or CRLF"},
      {"\u2028", "a Unicode line end; save it with LF or CRLF"},
      {"\u2029", "a Unicode line end; save it with LF or CRLF"}};
  for (int64_t line = 1; !text.empty(); text.remove_prefix(1)) {
    line += text[0] == '\n' ? 1 : 0;
    if ((text[0] >= ' ' && text[0] <= '~') || absl::StartsWith(text, "\r\n") ||
        (allows_tabs && text[0] == '\t'))
      continue;
    for (const auto& [bytes, what] : kUnseen) {
      if (absl::StartsWith(text, bytes))
        return absl::StrCat(" (line ", line, " has ", what, ")");
    }
  }
  return "";
}

}  // namespace qmill
