#ifndef QMILL_SERIALIZERS_DATA_RESIZE_PICTURE_H_
#define QMILL_SERIALIZERS_DATA_RESIZE_PICTURE_H_

#include <cstdint>

#include "qmill/ir/image.h"

namespace qmill {

// Fills a rectangle of one picture from a rectangle of another. The widths are
// those of the whole pictures.
absl::Status ResizePicture(const uint8_t* source, int64_t source_width,
                           const Rectangle& from, uint8_t* target,
                           int64_t target_width, const Rectangle& to,
                           int channels);

}  // namespace qmill

#endif  // QMILL_SERIALIZERS_DATA_RESIZE_PICTURE_H_
