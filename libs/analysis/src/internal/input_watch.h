#ifndef QMILL_ANALYSIS_INTERNAL_INPUT_WATCH_H_
#define QMILL_ANALYSIS_INTERNAL_INPUT_WATCH_H_

#include <cmath>
#include <cstdint>
#include <string>

#include "qmill/ir/arithmetic.h"
#include "qmill/ir/graph.h"

namespace qmill {

// Notices data that is scaled otherwise than the calibration data was.
class InputWatch {
 public:
  struct Seen {
    Range range{HUGE_VAL, -HUGE_VAL};
    int64_t outside = 0;
    int64_t count = 0;
  };

  explicit InputWatch(const Node& input);

  Seen Look(const Tensor& value) const;
  void Add(const Seen& seen);
  // Empty if there is nothing to say.
  std::string Warning() const;

 private:
  double width() const { return expected_.max - expected_.min; }

  const Node& input_;
  Range expected_;
  Seen seen_;
};

}  // namespace qmill

#endif  // QMILL_ANALYSIS_INTERNAL_INPUT_WATCH_H_
