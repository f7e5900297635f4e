#ifndef QMILL_COMPILER_SHARING_SESSIONS_H_
#define QMILL_COMPILER_SHARING_SESSIONS_H_

#include "qmill/ir/executor.h"

namespace qmill::compiler {

// Makes sessions of one thread. A pass asks for one for each of its threads,
// and those share their packed weights.
ExecutorFactory SharingSessions();

}  // namespace qmill::compiler

#endif  // QMILL_COMPILER_SHARING_SESSIONS_H_
