#ifndef QMILL_PLUGINS_CMSIS_NN_PLAIN_H_
#define QMILL_PLUGINS_CMSIS_NN_PLAIN_H_

#include "layer.h"

// Nodes on floats, and on integers without scales, as simple loops.
namespace qmill::cmsis_nn {

bool HasPlainForm(const Node& node);
void WritePlain(Layer& layer);

}  // namespace qmill::cmsis_nn

#endif  // QMILL_PLUGINS_CMSIS_NN_PLAIN_H_
