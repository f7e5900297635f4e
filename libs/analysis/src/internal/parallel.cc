#include "internal/parallel.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

namespace qmill {
namespace {

// Lets indices through one at a time, in order.
class Turnstile {
 public:
  absl::Status Pass(int64_t index, const std::function<absl::Status()>& step) {
    std::unique_lock lock(mutex_);
    moved_.wait(lock, [&] { return next_ == index; });
    absl::Status status = Guarded(step);
    ++next_;
    moved_.notify_all();
    return status;
  }

 private:
  std::mutex mutex_;
  std::condition_variable moved_;
  int64_t next_ = 0;
};

}  // namespace

absl::StatusOr<std::vector<std::unique_ptr<Executor>>> MakeExecutors(
    const Graph& graph, int64_t tasks, const PassContext& context) {
  std::vector<std::unique_ptr<Executor>> executors(
      std::max<int64_t>(std::min<int64_t>(context.threads, tasks), 1));
  for (auto& executor : executors) {
    QMILL_ASSIGN_OR_RETURN(executor, context.make_executor(graph));
  }
  return executors;
}

absl::Status ParallelFor(
    int64_t count, int threads,
    const std::function<absl::Status(int worker, int64_t index)>& task) {
  std::atomic<int64_t> next = 0;
  std::mutex mutex;
  int64_t failed_at = count;
  absl::Status failure;
  const auto serve = [&](int worker) {
    for (int64_t index = next++; index < count; index = next++) {
      absl::Status status = Guarded([&] { return task(worker, index); });
      if (status.ok()) continue;
      next = count;
      const std::lock_guard lock(mutex);
      if (index > failed_at) continue;
      failed_at = index;
      failure = std::move(status);
    }
  };
  QMILL_RETURN_IF_ERROR(Guarded([&] {
    std::vector<std::jthread> others;
    for (int worker = 1; worker < std::min<int64_t>(threads, count); ++worker) {
      others.emplace_back(serve, worker);
    }
    serve(0);
    return absl::OkStatus();
  }));
  return failure;
}

absl::Status ForEachBatch(
    DataSource& data, int64_t count, int threads,
    const std::function<absl::Status(int worker, int64_t index, const Batch&)>&
        work,
    const std::function<void(int worker, int64_t index)>& commit) {
  Turnstile reading;
  Turnstile committing;
  return ParallelFor(count, threads, [&](int worker, int64_t index) {
    Batch batch;
    absl::Status status = reading.Pass(index, [&]() -> absl::Status {
      QMILL_ASSIGN_OR_RETURN(batch, data.Read(index));
      return absl::OkStatus();
    });
    if (status.ok()) {
      status = Guarded([&] { return work(worker, index, batch); });
    }
    // A batch that failed takes its turn too, as later ones wait for it.
    return committing.Pass(index, [&] {
      if (status.ok()) commit(worker, index);
      return status;
    });
  });
}

}  // namespace qmill
