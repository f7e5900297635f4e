#ifndef QMILL_IR_OPS_ELEMENTWISE_PROBE_H_
#define QMILL_IR_OPS_ELEMENTWISE_PROBE_H_

#include "ops/common.h"

namespace qmill {

// Finds an activation without attributes that reads its input twice. Exporters
// spell one in many orders, so it is known by its values: elementwise nodes
// that come down to one tensor are a function of that tensor.
Recognizer RecognizeByValues(const char* op);

}  // namespace qmill

#endif  // QMILL_IR_OPS_ELEMENTWISE_PROBE_H_
