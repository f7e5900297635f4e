#ifndef QMILL_SERIALIZERS_TFLITE_TFLITE_H_
#define QMILL_SERIALIZERS_TFLITE_TFLITE_H_

#include "qmill/ir/registry.h"

namespace qmill {

// Registers the format "tflite", for ReadModel and WriteModel, and the pass
// "match-tflite". The writer's option `channels_last` needs the transforms.
QMILL_API absl::Status RegisterTflite(Registry& registry);

}  // namespace qmill

#endif  // QMILL_SERIALIZERS_TFLITE_TFLITE_H_
