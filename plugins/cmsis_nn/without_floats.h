#ifndef QMILL_PLUGINS_CMSIS_NN_WITHOUT_FLOATS_H_
#define QMILL_PLUGINS_CMSIS_NN_WITHOUT_FLOATS_H_

#include "qmill/ir/rewriter.h"

namespace qmill::cmsis_nn {

// A pattern for a node that gives integers from floats which were themselves
// made from integers. It gives the same result without the floats.
NodeOr WithoutFloats(const Node& node, Rewriter& rewriter);

}  // namespace qmill::cmsis_nn

#endif  // QMILL_PLUGINS_CMSIS_NN_WITHOUT_FLOATS_H_
