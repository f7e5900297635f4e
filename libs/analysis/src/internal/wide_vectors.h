#ifndef QMILL_ANALYSIS_INTERNAL_WIDE_VECTORS_H_
#define QMILL_ANALYSIS_INTERNAL_WIDE_VECTORS_H_

#include "absl/base/config.h"

// Each clone does the same operations in the same order, only more at once.
// The code that picks one would run before ThreadSanitizer is ready, and crash.
#if defined(__x86_64__) && !defined(ABSL_HAVE_THREAD_SANITIZER)
#define QMILL_WIDE_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define QMILL_WIDE_VECTORS
#endif

#endif  // QMILL_ANALYSIS_INTERNAL_WIDE_VECTORS_H_
