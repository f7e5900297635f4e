#ifndef QMILL_IR_DATA_SOURCE_H_
#define QMILL_IR_DATA_SOURCE_H_

#include <cstdint>
#include <vector>

#include "qmill/ir/tensor.h"

namespace qmill {

// What one run of a model takes.
struct Batch {
  std::vector<Tensor> inputs;
  // The samples in it. A model with a batch size takes `capacity` at once, and
  // its last batch is filled up with repeats that should not be counted.
  int64_t samples = 1;
  int64_t capacity = 1;
  // The class of each sample, -1 if it has none. It may be empty.
  Ints labels;
  // Optional: `inputs` as they were before any was quantized.
  std::vector<Tensor> unrounded;
};

// Calibration or evaluation data, in the types of a model's inputs. qmill calls
// it from one thread at a time, though not always the same one.
class QMILL_API DataSource {
 public:
  virtual ~DataSource() = default;

  // The number of batches.
  virtual int64_t size() const = 0;
  // `index` is below size(), and gives the same batch each time. qmill reads in
  // order, but may start again.
  virtual absl::StatusOr<Batch> Read(int64_t index) = 0;
};

}  // namespace qmill

#endif  // QMILL_IR_DATA_SOURCE_H_
