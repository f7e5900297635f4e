#ifndef QMILL_BACKENDS_LINE_KERNEL_H_
#define QMILL_BACKENDS_LINE_KERNEL_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "qmill/backends/kernel.h"

namespace qmill {

// The items from `begin` to before `end`.
struct Share {
  int64_t begin;
  int64_t end;

  // A thread's, of so many.
  static Share Of(int64_t count, const KernelCall& call) {
    return {count * call.part / call.parts,
            count * (call.part + 1) / call.parts};
  }
};

// The first two operands, where their first bytes would be. Only the lines
// that are needed have to exist.
using Sources = std::array<const std::byte*, 2>;

// A kernel that can run a few lines at a time, and so share a loop with those
// before and after it. A line is an index of axis 1, in a result of four or
// more axes whose first has size 1.
class QMILL_API LineKernel : public HostKernel {
 public:
  // False if this node's cannot after all.
  virtual bool runs_lines() const { return true; }
  // Whether it can take that operand in lines too.
  virtual bool TakesLines(int64_t operand) const { return operand == 0; }
  // The lines of such an operand that it reads. They may pass the edges.
  virtual Share SourceLines(Share lines) const { return lines; }
  // `out` too is where the first byte would be.
  virtual void RunLines(const Sources& sources, Share lines, std::byte* out,
                        std::byte* scratch) const = 0;
};

}  // namespace qmill

#endif  // QMILL_BACKENDS_LINE_KERNEL_H_
