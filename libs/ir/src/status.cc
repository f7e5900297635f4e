#include "qmill/ir/status.h"

#include <algorithm>
#include <numeric>
#include <vector>

namespace qmill {
namespace {

size_t EditDistance(absl::string_view a, absl::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

absl::Status UnknownName(absl::string_view kind, absl::string_view name,
                         absl::Span<const std::string> known) {
  constexpr size_t kLongestCompared = 128;
  name = name.substr(0, kLongestCompared);
  if (known.empty()) {
    return Invalid("unknown ", kind, " '", name, "'; there are none");
  }
  const auto* nearest = std::ranges::min_element(
      known, {},
      [&](const std::string& other) { return EditDistance(name, other); });
  return Invalid("unknown ", kind, " '", name, "'; did you mean '", *nearest,
                 "'?");
}

}  // namespace qmill
