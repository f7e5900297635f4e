#ifndef QMILL_SERIALIZERS_COMMON_FLATBUFFER_LIMITS_H_
#define QMILL_SERIALIZERS_COMMON_FLATBUFFER_LIMITS_H_

#include <algorithm>
#include <cstdint>

#include "common/node_limit.h"
#include "flatbuffers/flatbuffers.h"

// Bounds on the work that a FlatBuffer can ask of its reader.

namespace qmill {

inline flatbuffers::Verifier VerifierOf(absl::string_view bytes) {
  const size_t size =
      std::min<size_t>(bytes.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1);
  constexpr int kMaxDepth = 16;
  // A table takes at least 4 bytes.
  const auto max_tables = static_cast<flatbuffers::uoffset_t>(size / 4);
  return {reinterpret_cast<const uint8_t*>(bytes.data()), size, kMaxDepth,
          max_tables};
}

// The tables of a FlatBuffer may share a string or a vector, which a reader
// copies for each. `bytes` is what those copies come to.
inline absl::Status CheckExpansion(int64_t bytes, int64_t file_bytes) {
  constexpr int64_t kMaxFactor = 64;
  constexpr int64_t kAlwaysAllowed = int64_t{1} << 28;
  QMILL_REQUIRE(bytes <= kAlwaysAllowed || bytes <= kMaxFactor * file_bytes,
                "the file's shared data expands to over ", kMaxFactor,
                " times its size");
  return absl::OkStatus();
}

// The bytes of the elements of FlatBuffer vectors or strings, which may be
// absent.
template <typename... Vectors>
int64_t BytesOf(const Vectors*... vectors) {
  return (... + (vectors == nullptr
                     ? 0
                     : int64_t{vectors->size()} *
                           static_cast<int64_t>(sizeof(*vectors->data()))));
}

}  // namespace qmill

#endif  // QMILL_SERIALIZERS_COMMON_FLATBUFFER_LIMITS_H_
