#ifndef QMILL_SERIALIZERS_TFLITE_TFLITE_H_
#define QMILL_SERIALIZERS_TFLITE_TFLITE_H_

#include "qmill/ir/registry.h"

namespace qmill {

// Registers the format "tflite", which ReadModel then uses for .tflite files.
absl::Status RegisterTflite(Registry& registry);

}  // namespace qmill

#endif  // QMILL_SERIALIZERS_TFLITE_TFLITE_H_
