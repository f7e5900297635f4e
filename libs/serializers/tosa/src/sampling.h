#ifndef QMILL_SERIALIZERS_TOSA_SAMPLING_H_
#define QMILL_SERIALIZERS_TOSA_SAMPLING_H_

#include <algorithm>
#include <cstdint>

#include "qmill/ir/type.h"

namespace qmill::tosa {

// One axis of a resize: index i reads at (i * step + offset) / denominator.
struct Sampling {
  // For each output index: the pixels on both sides, and the weight of the
  // later one, over the denominator.
  struct Taps {
    Ints below;
    Ints above;
    Ints weights;
  };

  Taps taps() const {
    Taps taps;
    for (int64_t i = 0; i < output; ++i) {
      const int64_t position =
          std::clamp<int64_t>(i * step + offset, 0, (input - 1) * denominator);
      taps.below.push_back(position / denominator);
      taps.above.push_back(std::min(taps.below.back() + 1, input - 1));
      taps.weights.push_back(position % denominator);
    }
    return taps;
  }

  int64_t step;
  int64_t offset;
  int64_t denominator;
  int64_t input;
  int64_t output;
};

}  // namespace qmill::tosa

#endif  // QMILL_SERIALIZERS_TOSA_SAMPLING_H_
