#ifndef QMILL_IR_DATA_SOURCE_H_
#define QMILL_IR_DATA_SOURCE_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "qmill/ir/tensor.h"

namespace qmill {

class Graph;

// What one run of a model takes.
struct Batch {
  // All but its states.
  std::vector<Tensor> inputs;
  // The samples in it. A model with a batch size takes `capacity` at once, and
  // its last batch is filled up with repeats that should not be counted.
  int64_t samples = 1;
  int64_t capacity = 1;
  // The class of each sample, -1 if it has none. It may be empty.
  Ints labels;
  // Optional: `inputs` as they were before any was quantized.
  std::vector<Tensor> unrounded;
  // Whether it is the next step of the same stream as the batch before it.
  bool continues = false;
  // Optional: by name, what the states hold as it starts, for a reader that has
  // not run the steps before.
  std::map<std::string, Tensor> states;
};

// Work that other processes can do a shard at a time. A shard is a run of
// consecutive batches.
struct ShardJob {
  // The name of a ShardTask, and what that is given.
  std::string task;
  std::vector<const Graph*> graphs;
  Ints parameters;
  // Roughly how much each batch adds to a shard's result.
  int64_t bytes_per_batch = 0;
  // Batches to pass over, in rising order.
  Ints left_out;
};

using ShardSink = std::function<absl::Status(absl::string_view result)>;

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

  // Whether batches may continue one another.
  virtual bool has_streams() const { return false; }

  // Whether other processes hold the batches, so that Spread is faster than
  // reading them all.
  virtual bool is_remote() const { return false; }
  // For remote data. `sink` gets each shard's result once, in batch order.
  virtual absl::Status Spread(const ShardJob&, const ShardSink&) {
    return absl::UnimplementedError("the data is not remote");
  }
};

}  // namespace qmill

#endif  // QMILL_IR_DATA_SOURCE_H_
