#ifndef QMILL_COMPILER_EXECUTORS_H_
#define QMILL_COMPILER_EXECUTORS_H_

#include <functional>
#include <memory>

#include "qmill/ir/executor.h"

namespace qmill::compiler {

// Makes sessions of one thread. A pass asks for one for each of its threads,
// and those share their packed weights.
ExecutorFactory SharingSessions();

// Fails each run once `cancelled` is true.
std::unique_ptr<Executor> Cancellable(std::unique_ptr<Executor> executor,
                                      std::function<bool()> cancelled);

}  // namespace qmill::compiler

#endif  // QMILL_COMPILER_EXECUTORS_H_
