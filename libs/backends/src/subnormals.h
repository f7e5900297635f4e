#ifndef QMILL_BACKENDS_SUBNORMALS_H_
#define QMILL_BACKENDS_SUBNORMALS_H_

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace qmill {

// While it lives, floats under 2^-126 count as 0 on this thread. Trained
// weights have them, and each would cost Intel's CPUs over 100 cycles.
class WithoutSubnormals {
#if defined(__x86_64__)
 public:
  explicit WithoutSubnormals(bool applies) : applies_(applies) {
    constexpr unsigned kFlushResultsAndOperands = 0x8040;
    if (!applies_) return;
    before_ = _mm_getcsr();
    _mm_setcsr(before_ | kFlushResultsAndOperands);
  }
  ~WithoutSubnormals() {
    if (applies_) _mm_setcsr(before_);
  }

 private:
  bool applies_;
  unsigned before_ = 0;
#else
 public:
  explicit WithoutSubnormals(bool /*applies*/) {}
#endif
};

}  // namespace qmill

#endif  // QMILL_BACKENDS_SUBNORMALS_H_
