#ifndef QMILL_IR_UNSEEN_CHARACTERS_H_
#define QMILL_IR_UNSEEN_CHARACTERS_H_

#include <string>

#include "qmill/ir/status.h"

namespace qmill {

// For the error of a text that did not parse: a clause on the first character
// that looks like a space or a line end and is none. Empty if it has none.
QMILL_API std::string BlameUnseenCharacters(absl::string_view text,
                                            bool allows_tabs);

}  // namespace qmill

#endif  // QMILL_IR_UNSEEN_CHARACTERS_H_
