#ifndef QMILL_PLUGINS_CMSIS_NN_LIBRARY_H_
#define QMILL_PLUGINS_CMSIS_NN_LIBRARY_H_

#include <cstdint>

#include "layer.h"

// Layers that call CMSIS-NN 7.
namespace qmill::cmsis_nn {

// The builds of CMSIS-NN, which need different amounts of scratch. They are
// bits, so that a model can allow for several.
enum Build : uint8_t { kPlainBuild = 1, kDspBuild = 2, kHeliumBuild = 4 };

// Whether CMSIS-NN has the node's operator at all.
bool IsLibraryOperator(const Node& node);

// For such a node that CheckBuiltin takes. If CMSIS-NN cannot give the node's
// exact result, it writes nothing and says why.
absl::Status WriteLibraryCall(Layer& layer, int builds);

}  // namespace qmill::cmsis_nn

#endif  // QMILL_PLUGINS_CMSIS_NN_LIBRARY_H_
