#ifndef QMILL_SERIALIZERS_DATA_PNM_H_
#define QMILL_SERIALIZERS_DATA_PNM_H_

#include <string>

#include "qmill/ir/status.h"

namespace qmill {

// A binary PGM or PPM with levels from 0 to 255, whatever its own greatest
// level is. Any other file comes back as it is. stb ignores that level, and
// misreads two-byte samples.
absl::StatusOr<std::string> WithEightBitLevels(std::string file);

}  // namespace qmill

#endif  // QMILL_SERIALIZERS_DATA_PNM_H_
