#ifndef QMILL_BACKENDS_KERNELS_SELF_CHECK_H_
#define QMILL_BACKENDS_KERNELS_SELF_CHECK_H_

#include <ostream>
#include <vector>

#include "kernels/simd.h"

namespace qmill {

// The tables whose integer products equal a plain loop on a small problem. An
// emulator or a hypervisor may offer instructions that it gets wrong.
std::vector<const Simd*> SoundTables(std::vector<const Simd*> tables,
                                     std::ostream& warnings);

}  // namespace qmill

#endif  // QMILL_BACKENDS_KERNELS_SELF_CHECK_H_
