#ifndef QMILL_COMPILER_CLUSTER_H_
#define QMILL_COMPILER_CLUSTER_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "qmill/serializers/data/data.h"

// Data that other processes hold and work on. The result is that of one
// process, however the work is cut up.
namespace qmill::compiler {

struct ClusterWork {
  // For ShardWorker::Open.
  std::string job;
  // A shard is a run of samples that starts on a multiple of this.
  int64_t batch = 1;
  // More batches in a shard would make its result large.
  int64_t most_batches = 1;
};

// A scheduler such as Ray. Its samples have a fixed order, and lie along axis 0
// of its arrays.
class QMILL_API Cluster {
 public:
  virtual ~Cluster() = default;

  virtual int64_t samples() const = 0;
  // Brings a few of them to this process.
  virtual absl::StatusOr<ArraySet> Fetch(int64_t first, int64_t count) = 0;
  // Cuts all the samples into shards, has a ShardWorker run each, and hands the
  // results to `collect`. Any order will do, and so will repeats, but a result
  // waits in memory for those before it.
  virtual absl::Status Map(const ClusterWork& work,
                           const ShardSink& collect) = 0;
};

// Does one job's shards, in any process with the same qmill and plugins.
class QMILL_API ShardWorker {
 public:
  // `prefix` is as in Setup.
  static absl::StatusOr<std::unique_ptr<ShardWorker>> Open(
      absl::string_view job, const std::filesystem::path& prefix = {});
  virtual ~ShardWorker() = default;

  // `samples` are those from position `first` on.
  virtual absl::StatusOr<std::string> Run(int64_t first, ArraySet samples) = 0;
};

}  // namespace qmill::compiler

#endif  // QMILL_COMPILER_CLUSTER_H_
