#ifndef QMILL_SERIALIZERS_COMMON_UNIQUE_NAMES_H_
#define QMILL_SERIALIZERS_COMMON_UNIQUE_NAMES_H_

#include <set>
#include <string>

#include "absl/strings/str_cat.h"

namespace qmill {

// Hands out names for a format that needs them to be distinct.
class UniqueNames {
 public:
  // `wish` if it is free, else `wish` with a number.
  std::string Claim(const std::string& wish) {
    std::string name = wish;
    while (name.empty() || !used_.insert(name).second) {
      name = absl::StrCat(wish, "_", ++clashes_);
    }
    return name;
  }
  void Reserve(const std::string& name) { used_.insert(name); }

 private:
  std::set<std::string> used_;
  int64_t clashes_ = 0;
};

}  // namespace qmill

#endif  // QMILL_SERIALIZERS_COMMON_UNIQUE_NAMES_H_
