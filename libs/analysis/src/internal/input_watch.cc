#include "internal/input_watch.h"

#include <algorithm>

#include "absl/strings/str_format.h"

namespace qmill {

InputWatch::InputWatch(const Node& input) : input_(input) {
  const auto* observed = input.Annotation<Floats>(annotation::kObserved);
  const Quantization& q = input.tensor().quantization;
  if (observed != nullptr && observed->size() == 2) {
    expected_ = {(*observed)[0], (*observed)[1]};
  } else if (q.scales.size() == 1) {
    const Range steps = RangeOf(input.scalar());
    expected_ = {q.scale() * (steps.min - q.zero_point()),
                 q.scale() * (steps.max - q.zero_point())};
  }
}

InputWatch::Seen InputWatch::Look(const Tensor& value) const {
  if (width() <= 0) return {};
  const double margin = width() / 4;
  Seen seen{.count = value.size()};
  for (const double x : value.Real()) {
    seen.range = {std::min(seen.range.min, x), std::max(seen.range.max, x)};
    seen.outside += x < expected_.min - margin || x > expected_.max + margin;
  }
  return seen;
}

void InputWatch::Add(const Seen& seen) {
  seen_.range = {std::min(seen_.range.min, seen.range.min),
                 std::max(seen_.range.max, seen.range.max)};
  seen_.outside += seen.outside;
  seen_.count += seen.count;
}

std::string InputWatch::Warning() const {
  constexpr double kMostOutside = 0.05;
  constexpr double kSliver = 1.0 / 16;
  const auto& [range, outside, count] = seen_;
  const double filled = (range.max - range.min) / width();
  std::string finding;
  if (outside > kMostOutside * count) {
    finding = absl::StrFormat("%.0f%% of it lies far outside",
                              100.0 * outside / count);
  } else if (count > 1 && filled < kSliver) {
    finding = absl::StrFormat("it fills only %.2g%% of", 100 * filled);
  } else {
    return "";
  }
  return absl::StrFormat(
      "the data for input '%s' spans %.4g to %.4g, so %s the calibrated "
      "range, %.4g to %.4g; scale it as the calibration data was",
      input_.name(), range.min, range.max, finding, expected_.min,
      expected_.max);
}

}  // namespace qmill
