#ifndef QMILL_TESTS_LIBRARY_SMALL_MODEL_H_
#define QMILL_TESTS_LIBRARY_SMALL_MODEL_H_

#include <string>

#include "qmill/serializers/native/native.h"
#include "support/support.h"

namespace qmill::test {

// a [1,4] and b [1,4] in float, and steps [2] in int32, give a - b and steps.
inline std::string SmallQm() {
  return Check(SerializeQm(Check(ParseText(R"(graph {
    %a = placeholder() : float32[1,4]
    %b = placeholder() : float32[1,4]
    %steps = placeholder() : int32[2]
    %d = sub(%a, %b)
    %both = tuple(%d, %steps)
    return %both
  })",
                                           Everything()))));
}

inline std::filesystem::path Fashion(const char* file) {
  return std::filesystem::path(QMILL_SOURCE_DIR) / "examples/fashion_mnist" /
         file;
}

}  // namespace qmill::test

#endif  // QMILL_TESTS_LIBRARY_SMALL_MODEL_H_
