#ifndef QMILL_COMPILER_CANCELLABLE_H_
#define QMILL_COMPILER_CANCELLABLE_H_

#include <functional>
#include <memory>

#include "qmill/ir/data_source.h"
#include "qmill/ir/executor.h"

// Most of any call's time goes to runs and to reading data. These fail each
// once `cancelled` is true.
namespace qmill::compiler {

std::unique_ptr<Executor> Cancellable(std::unique_ptr<Executor> executor,
                                      std::function<bool()> cancelled);
std::shared_ptr<DataSource> Cancellable(std::shared_ptr<DataSource> data,
                                        std::function<bool()> cancelled);

}  // namespace qmill::compiler

#endif  // QMILL_COMPILER_CANCELLABLE_H_
