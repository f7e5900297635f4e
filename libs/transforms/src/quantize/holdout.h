#ifndef QMILL_TRANSFORMS_QUANTIZE_HOLDOUT_H_
#define QMILL_TRANSFORMS_QUANTIZE_HOLDOUT_H_

#include "internal/subset.h"

namespace qmill {

// Data in two parts: one to make a model from, and one to judge it by.
struct Holdout {
  // Every fourth batch judges, up to `most_judging`. Of fewer than four none
  // can be spared, and all do both.
  Holdout(DataSource& all, int64_t most_judging)
      : making(Subset::AllBut(all, EveryFourth(all, most_judging))),
        judging(all.size() < 4
                    ? Subset::AllBut(all, {})
                    : Subset::Of(all, EveryFourth(all, most_judging))) {}

  static Ints EveryFourth(const DataSource& all, int64_t most) {
    // Of streams it is every fourth stretch, in which a state can drift.
    const int64_t stretch =
        all.has_streams() ? std::clamp<int64_t>(all.size() / 16, 1, 128) : 1;
    Ints indices;
    for (int64_t i = 0; i < all.size() && std::ssize(indices) < most; ++i) {
      if (i / stretch % 4 == 3) indices.push_back(i);
    }
    return indices;
  }

  Subset making;
  Subset judging;
};

}  // namespace qmill

#endif  // QMILL_TRANSFORMS_QUANTIZE_HOLDOUT_H_
