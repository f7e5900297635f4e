#ifndef QMILL_PLUGINS_CMSIS_NN_FLOAT_IO_H_
#define QMILL_PLUGINS_CMSIS_NN_FLOAT_IO_H_

#include "qmill/ir/pass.h"

namespace qmill::cmsis_nn {

// Makes a model that came quantized take and give its integers directly.
PassDef DropFloatIoPass();

}  // namespace qmill::cmsis_nn

#endif  // QMILL_PLUGINS_CMSIS_NN_FLOAT_IO_H_
