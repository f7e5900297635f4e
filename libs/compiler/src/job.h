#ifndef QMILL_COMPILER_JOB_H_
#define QMILL_COMPILER_JOB_H_

#include <cstdint>
#include <string>
#include <vector>

#include "qmill/serializers/data/data.h"

// What passes between a driver and its workers.
namespace qmill::compiler {

// A ShardJob, with all that another process needs to do it as this one would.
struct Job {
  // Floats are rounded differently on each.
  std::string isa;
  std::vector<std::string> plugins;
  std::string task;
  Ints parameters;
  Ints left_out;
  // As .qm. The last has only the inputs that the data is for.
  std::vector<std::string> graphs;
  DataOptions data;
  int64_t batch = 1;

  std::string Pack();
  static absl::StatusOr<Job> Unpack(absl::string_view bytes);
};

// Comes before what a ShardTask gave.
struct ShardHeader {
  uint64_t job_hash;
  int64_t first_batch;
  int64_t batches;

  static uint64_t HashOf(absl::string_view job);
};

// Puts the positions of some samples before an error.
absl::Status InSamples(const absl::Status& status, int64_t first);

}  // namespace qmill::compiler

#endif  // QMILL_COMPILER_JOB_H_
