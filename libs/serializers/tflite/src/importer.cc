#include "qmill/serializers/tflite/tflite.h"
#include "qmill/serializers/tflite/version.h"

namespace qmill {

absl::Status RegisterTflite(Registry& registry) {
  return registry.Register(kTfliteLibrary,
                           [](Registrar&) { return absl::OkStatus(); });
}

}  // namespace qmill
