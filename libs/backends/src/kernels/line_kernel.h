#ifndef QMILL_BACKENDS_KERNELS_LINE_KERNEL_H_
#define QMILL_BACKENDS_KERNELS_LINE_KERNEL_H_

#include <array>

#include "kernels/kernels.h"
#include "qmill/ir/operators.h"

namespace qmill {

// The first two operands, where their first bytes would be. Only the lines
// that are needed have to exist.
using Sources = std::array<const std::byte*, 2>;

inline Sources SourcesOf(const KernelCall& call) {
  return {call.inputs[0].data(),
          call.inputs.size() > 1 ? call.inputs[1].data() : nullptr};
}

// A kernel that a chain can run a few lines at a time. A line is an index of
// axis 1, in a result [1, lines, columns, channels].
class LineKernel : public HostKernel {
 public:
  // False if this node's cannot after all.
  virtual bool runs_lines() const { return true; }
  // Whether it can take that operand in lines too.
  virtual bool TakesLines(int64_t operand) const { return operand == 0; }
  // The lines of such an operand that it reads. They may pass the edges.
  virtual Share SourceLines(Share lines) const { return lines; }
  virtual void RunLines(const Sources& sources, Share lines, std::byte* out,
                        std::byte* scratch) const = 0;
};

inline Share LinesUnder(const WindowAxis& rows, Share lines) {
  return {rows.Source(lines.begin, 0),
          rows.Source(lines.end - 1, rows.kernel - 1) + 1};
}

}  // namespace qmill

#endif  // QMILL_BACKENDS_KERNELS_LINE_KERNEL_H_
