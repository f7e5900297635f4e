#ifndef QMILL_IR_STATUS_H_
#define QMILL_IR_STATUS_H_

#include <exception>
#include <new>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "qmill/ir/api.h"

namespace qmill {

// An InvalidArgument error, with the parts joined as by absl::StrCat.
template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// Turns the message of an error into "context: message".
template <typename... Parts>
absl::Status InContext(const absl::Status& status, const Parts&... context) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context..., ": ", status.message())};
}

// "unknown KIND 'NAME'; did you mean 'NEAREST'?"
QMILL_API absl::Status UnknownName(absl::string_view kind,
                                   absl::string_view name,
                                   absl::Span<const std::string> known);

// Calls `function`, and turns whatever it throws into an error.
template <typename Function>
auto Guarded(Function&& function) -> decltype(function()) {
  try {
    return function();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of memory");
  } catch (const std::exception& error) {
    return absl::InternalError(absl::StrCat("exception: ", error.what()));
  } catch (...) {
    return absl::InternalError("unknown exception");
  }
}

}  // namespace qmill

#define QMILL_RETURN_IF_ERROR(...)                                       \
  do {                                                                   \
    if (absl::Status qmill_status = (__VA_ARGS__); !qmill_status.ok()) { \
      return qmill_status;                                               \
    }                                                                    \
  } while (false)

// Returns an error made of the other arguments unless `condition` holds.
#define QMILL_REQUIRE(condition, ...)                       \
  do {                                                      \
    if (!(condition)) return ::qmill::Invalid(__VA_ARGS__); \
  } while (false)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define QMILL_ASSIGN_OR_RETURN(target, ...) \
  QMILL_INTERNAL_ASSIGN(QMILL_INTERNAL_NAME(__LINE__), target, __VA_ARGS__)
#define QMILL_INTERNAL_ASSIGN(result, target, ...) \
  auto result = (__VA_ARGS__);                     \
  if (!result.ok()) return result.status();        \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define QMILL_INTERNAL_NAME(line) QMILL_INTERNAL_JOIN(qmill_result_, line)
#define QMILL_INTERNAL_JOIN(a, b) a##b

#endif  // QMILL_IR_STATUS_H_
