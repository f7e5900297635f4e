#ifndef QMILL_BACKENDS_KERNELS_LINE_KERNEL_H_
#define QMILL_BACKENDS_KERNELS_LINE_KERNEL_H_

#include "kernels/kernels.h"
#include "qmill/ir/operators.h"

namespace qmill {

inline Sources SourcesOf(const KernelCall& call) {
  return {call.inputs[0].data(),
          call.inputs.size() > 1 ? call.inputs[1].data() : nullptr};
}

inline Share LinesUnder(const WindowAxis& rows, Share lines) {
  return {rows.Source(lines.begin, 0),
          rows.Source(lines.end - 1, rows.kernel - 1) + 1};
}

}  // namespace qmill

#endif  // QMILL_BACKENDS_KERNELS_LINE_KERNEL_H_
