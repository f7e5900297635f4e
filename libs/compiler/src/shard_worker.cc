#include <algorithm>
#include <map>
#include <utility>

#include "internal/packing.h"
#include "internal/subset.h"
#include "job.h"
#include "qmill/backends/session.h"
#include "qmill/serializers/native/native.h"
#include "workspace.h"

namespace qmill::compiler {
namespace {

class Worker : public ShardWorker {
 public:
  absl::Status Start(absl::string_view bytes,
                     const std::filesystem::path& prefix) {
    QMILL_ASSIGN_OR_RETURN(job_, Job::Unpack(bytes));
    job_hash_ = ShardHeader::HashOf(bytes);
    QMILL_REQUIRE(std::ranges::count(AvailableIsas(), job_.isa) > 0,
                  "a worker's CPU lacks the driver's instruction set, ",
                  job_.isa,
                  "; give the driver QMILL_ISA=", AvailableIsas().front());
    QMILL_ASSIGN_OR_RETURN(workspace_, Workspace::Open({.plugins = job_.plugins,
                                                        .prefix = prefix}));
    const Registry& registry = *workspace_->registry();
    QMILL_ASSIGN_OR_RETURN(task_, registry.Find<ShardTask>(job_.task));
    for (const std::string& qm : std::exchange(job_.graphs, {})) {
      QMILL_ASSIGN_OR_RETURN(Graph graph, ParseQm(qm, registry));
      graphs_.push_back(std::move(graph));
    }
    for (const Graph& graph : graphs_) {
      QMILL_ASSIGN_OR_RETURN(programs_[&graph],
                             CompileForHost(graph, job_.isa));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> Run(int64_t first, ArraySet samples) override {
    auto result = Guarded([&] { return RunShard(first, std::move(samples)); });
    if (!result.ok()) return InSamples(result.status(), first);
    return result;
  }

 private:
  absl::StatusOr<std::string> RunShard(int64_t first, ArraySet samples) {
    QMILL_REQUIRE(first >= 0 && first % job_.batch == 0,
                  "a shard must start on a multiple of ", job_.batch);
    QMILL_ASSIGN_OR_RETURN(
        const auto data,
        OpenArrays({std::move(samples)}, graphs_.back(), job_.data));
    const ShardHeader header{job_hash_, first / job_.batch, data->size()};
    Ints left_out;
    for (const int64_t index : job_.left_out) {
      const int64_t within = index - header.first_batch;
      if (within >= 0 && within < header.batches) left_out.push_back(within);
    }
    Subset shard = Subset::AllBut(*data, std::move(left_out));
    PassContext context{.data = &shard,
                        .make_executor = std::bind_front(&Worker::Make, this)};
    QMILL_ASSIGN_OR_RETURN(const std::string result,
                           task_->run({graphs_.data(), graphs_.size() - 1},
                                      job_.parameters, context));
    Packer packer;
    packer(header);
    return packer.Take() + result;
  }

  absl::StatusOr<std::unique_ptr<Executor>> Make(const Graph& graph) const {
    if (programs_.contains(&graph)) return programs_.at(&graph)->NewSession(1);
    QMILL_ASSIGN_OR_RETURN(const auto program, CompileForHost(graph, job_.isa));
    return program->NewSession(1);
  }

  Job job_;
  uint64_t job_hash_ = 0;
  std::unique_ptr<Workspace> workspace_;
  const ShardTask* task_ = nullptr;
  std::vector<Graph> graphs_;
  // Weights are packed once for all shards.
  std::map<const Graph*, std::shared_ptr<const HostProgram>> programs_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ShardWorker>> ShardWorker::Open(
    absl::string_view job, const std::filesystem::path& prefix) {
  return Guarded([&]() -> absl::StatusOr<std::unique_ptr<ShardWorker>> {
    auto worker = std::make_unique<Worker>();
    QMILL_RETURN_IF_ERROR(worker->Start(job, prefix));
    return worker;
  });
}

}  // namespace qmill::compiler
