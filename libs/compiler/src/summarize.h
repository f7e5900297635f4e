#ifndef QMILL_COMPILER_SUMMARIZE_H_
#define QMILL_COMPILER_SUMMARIZE_H_

#include "qmill/compiler/summary.h"

namespace qmill::compiler {

// All but the optional parts.
Summary Summarize(const std::vector<Graph>& entries);

}  // namespace qmill::compiler

#endif  // QMILL_COMPILER_SUMMARIZE_H_
