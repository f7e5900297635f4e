#ifndef QMILL_TESTS_FUZZ_READERS_H_
#define QMILL_TESTS_FUZZ_READERS_H_

#include <string>

#include "absl/strings/string_view.h"

namespace qmill::test {

// Gives `bytes` to one of the readers: onnx, tflite, tosa, qm, text, arrays or
// pipeline. A small model that it accepts is also verified, saved and run.
// Returns what went wrong, or nothing: a refusal is not wrong.
std::string FindFault(absl::string_view reader, std::string bytes);

}  // namespace qmill::test

#endif  // QMILL_TESTS_FUZZ_READERS_H_
