#ifndef QMILL_SERIALIZERS_NATIVE_NATIVE_H_
#define QMILL_SERIALIZERS_NATIVE_NATIVE_H_

#include <cstdint>
#include <string>

#include "qmill/ir/format.h"
#include "qmill/ir/registry.h"

// qmill's own model format, .qm.
namespace qmill {

inline constexpr uint32_t kQmFormatVersion = 1;

// Registers the format "qm".
QMILL_API absl::Status RegisterNative(Registry& registry);

// The same graph always gives the same bytes.
QMILL_API absl::StatusOr<std::string> SerializeQm(const Graph& graph);

// Checks the version, the checksum, the structure and every node. `bytes` must
// be aligned to 8.
QMILL_API absl::StatusOr<Graph> ParseQm(absl::string_view bytes,
                                        const Registry& registry,
                                        const ReadOptions& options = {});

}  // namespace qmill

#endif  // QMILL_SERIALIZERS_NATIVE_NATIVE_H_
