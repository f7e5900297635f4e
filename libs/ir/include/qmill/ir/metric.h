#ifndef QMILL_IR_METRIC_H_
#define QMILL_IR_METRIC_H_

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "qmill/ir/tensor.h"

namespace qmill {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

// What a model gave for all the samples of the data, or for the first ones.
// They are in order, and joined along axis 0.
struct MetricInputs {
  // Floats and scaled integers are real values in float32.
  NamedTensors outputs;
  // The same of the model that it is compared with. Empty if there is none.
  NamedTensors reference;
  // The class of each sample, or -1.
  Ints labels;
};

// A user's measure of quality. Higher is better.
using Metric = std::function<absl::StatusOr<double>(const MetricInputs&)>;

}  // namespace qmill

#endif  // QMILL_IR_METRIC_H_
