#ifndef QMILL_BACKENDS_CLOCK_H_
#define QMILL_BACKENDS_CLOCK_H_

#include <chrono>

namespace qmill {

using Clock = std::chrono::steady_clock;

inline double MillisecondsSince(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start)
      .count();
}

}  // namespace qmill

#endif  // QMILL_BACKENDS_CLOCK_H_
