#ifndef QMILL_SERIALIZERS_NATIVE_LAYOUT_H_
#define QMILL_SERIALIZERS_NATIVE_LAYOUT_H_

#include <zlib.h>

#include <cstdint>

#include "qmill/ir/tensor.h"

namespace qmill {

constexpr int64_t Padded(int64_t bytes) { return (bytes + 63) / 64 * 64; }

inline uint32_t ChecksumOf(absl::string_view bytes, uint32_t so_far = 0) {
  if (bytes.empty()) return so_far;
  return crc32_z(so_far, reinterpret_cast<const uint8_t*>(bytes.data()),
                 bytes.size());
}

}  // namespace qmill

#endif  // QMILL_SERIALIZERS_NATIVE_LAYOUT_H_
