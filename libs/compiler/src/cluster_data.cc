#include "cluster_data.h"

#include <algorithm>
#include <map>
#include <utility>

#include "internal/packing.h"
#include "job.h"
#include "qmill/backends/session.h"
#include "qmill/ir/builder.h"
#include "qmill/serializers/native/native.h"

namespace qmill::compiler {
namespace {

// These bound the driver's memory, whatever the number of samples.
constexpr int64_t kWindowBytes = 4 << 20;
constexpr int64_t kResultBytes = 16 << 20;

absl::StatusOr<Graph> InputsAlone(const Graph& graph) {
  QMILL_REQUIRE(!graph.inputs().empty(), "the model has no input for the data");
  GraphBuilder builder(graph.registry());
  NodeOr last = nullptr;
  for (const Node* input : graph.inputs()) {
    last = builder.Add(input->spec());
    QMILL_RETURN_IF_ERROR(last.status());
  }
  return builder.Finish(last);
}

// Hands on results in batch order, each once.
class Sequencer {
 public:
  Sequencer(absl::string_view job, const ShardSink& sink)
      : job_hash_(ShardHeader::HashOf(job)), sink_(sink) {}

  absl::Status Add(absl::string_view result) {
    Unpacker unpacker(result);
    ShardHeader header{};
    QMILL_RETURN_IF_ERROR(unpacker(header));
    QMILL_REQUIRE(header.job_hash == job_hash_,
                  "the cluster gave a result of another job");
    if (header.first_batch > next_) {
      waiting_.emplace(header.first_batch, result);
      return absl::OkStatus();
    }
    const int64_t end = header.first_batch + header.batches;
    if (end <= next_) return absl::OkStatus();
    QMILL_REQUIRE(header.first_batch == next_,
                  "the cluster's shards overlap at batch ", header.first_batch);
    next_ = end;
    return sink_(unpacker.rest());
  }

  absl::Status AddThoseWaiting() {
    while (!waiting_.empty() && waiting_.begin()->first <= next_)
      QMILL_RETURN_IF_ERROR(Add(waiting_.extract(waiting_.begin()).mapped()));
    return absl::OkStatus();
  }

  int64_t next() const { return next_; }

 private:
  uint64_t job_hash_;
  const ShardSink& sink_;
  int64_t next_ = 0;
  std::map<int64_t, std::string> waiting_;
};

class ClusterData : public DataSource {
 public:
  ClusterData(Cluster& cluster, Graph inputs, DataOptions options,
              const PluginLoader& plugins)
      : cluster_(cluster),
        inputs_(std::move(inputs)),
        options_(std::move(options)),
        plugins_(plugins) {}

  // The first sample tells how many make a batch.
  absl::Status Start() {
    QMILL_REQUIRE(cluster_.samples() > 0, "the data is empty");
    QMILL_ASSIGN_OR_RETURN(const auto first, Fetch(0, 1));
    QMILL_ASSIGN_OR_RETURN(const Batch batch, first->Read(0));
    options_.warn = DataOptions().warn;
    batch_ = batch.capacity;
    int64_t bytes = 1;
    for (const Tensor& input : batch.inputs) bytes += input.type().bytes();
    window_batches_ = std::clamp<int64_t>(kWindowBytes / bytes, 1, 256);
    return absl::OkStatus();
  }

  int64_t size() const override {
    return (cluster_.samples() + batch_ - 1) / batch_;
  }

  absl::StatusOr<Batch> Read(int64_t index) override {
    QMILL_REQUIRE(index >= 0 && index < size(), "there is no batch ", index);
    if (window_ == nullptr || index < window_start_ ||
        index >= window_start_ + window_->size()) {
      const int64_t first = index * batch_;
      QMILL_ASSIGN_OR_RETURN(
          window_, Fetch(first, std::min(window_batches_ * batch_,
                                         cluster_.samples() - first)));
      window_start_ = index;
    }
    absl::StatusOr<Batch> batch = window_->Read(index - window_start_);
    if (!batch.ok()) return InSamples(batch.status(), window_start_ * batch_);
    return batch;
  }

  bool is_remote() const override { return true; }

  absl::Status Spread(const ShardJob& job, const ShardSink& sink) override {
    QMILL_ASSIGN_OR_RETURN(std::string packed, Pack(job));
    const ClusterWork work{
        std::move(packed), batch_,
        std::max<int64_t>(kResultBytes / (job.bytes_per_batch + 1), 1)};
    Sequencer sequencer(work.job, sink);
    QMILL_RETURN_IF_ERROR(cluster_.Map(work, [&](absl::string_view result) {
      return Guarded([&] {
        QMILL_RETURN_IF_ERROR(sequencer.Add(result));
        return sequencer.AddThoseWaiting();
      });
    }));
    QMILL_REQUIRE(sequencer.next() == size(),
                  "the cluster gave no result for batch ", sequencer.next());
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<std::unique_ptr<DataSource>> Fetch(int64_t first,
                                                    int64_t count) {
    QMILL_ASSIGN_OR_RETURN(ArraySet samples, cluster_.Fetch(first, count));
    auto data = OpenArrays({std::move(samples)}, inputs_, options_);
    if (!data.ok()) return InSamples(data.status(), first);
    QMILL_REQUIRE((*data)->size() == (count + batch_ - 1) / batch_,
                  "each row of the data must be one sample");
    return data;
  }

  absl::StatusOr<std::string> Pack(const ShardJob& given) const {
    QMILL_ASSIGN_OR_RETURN(const auto program, CompileForHost(inputs_));
    Job job{.isa = program->isa(),
            .plugins = plugins_.loaded(),
            .task = given.task,
            .parameters = given.parameters,
            .left_out = given.left_out,
            .data = options_,
            .batch = batch_};
    for (const Graph* graph : given.graphs) {
      QMILL_ASSIGN_OR_RETURN(job.graphs.emplace_back(), SerializeQm(*graph));
    }
    QMILL_ASSIGN_OR_RETURN(job.graphs.emplace_back(), SerializeQm(inputs_));
    return job.Pack();
  }

  Cluster& cluster_;
  Graph inputs_;
  DataOptions options_;
  const PluginLoader& plugins_;
  int64_t batch_ = 1;
  // The batches that were fetched last.
  std::unique_ptr<DataSource> window_;
  int64_t window_start_ = 0;
  int64_t window_batches_ = 1;
};

}  // namespace

absl::StatusOr<std::unique_ptr<DataSource>> OpenCluster(
    Cluster& cluster, const Graph& graph, const DataOptions& options,
    const PluginLoader& plugins) {
  QMILL_ASSIGN_OR_RETURN(Graph inputs, InputsAlone(graph));
  auto data = std::make_unique<ClusterData>(cluster, std::move(inputs), options,
                                            plugins);
  QMILL_RETURN_IF_ERROR(data->Start());
  return data;
}

}  // namespace qmill::compiler
