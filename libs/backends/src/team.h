#ifndef QMILL_TEAM_H_
#define QMILL_TEAM_H_

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"

namespace qmill {

// Threads that work through a list of steps together. Waking a pool costs more
// than a small layer does, so it is woken once for the whole list.
class Team {
 public:
  using Task = absl::FunctionRef<void(int64_t step, int64_t part)>;

  // It has fewer if the system gives no more.
  explicit Team(int threads);
  ~Team();

  // Runs each part of each step, and ends a step before it starts the next.
  // No step has more parts than there are threads.
  void Run(absl::Span<const int64_t> parts, Task task);

 private:
  // Each has a cache line of its own.
  struct alignas(64) Counter {
    std::atomic<int64_t> value;
  };

  struct Job {
    absl::Span<const int64_t> parts;
    Task task;
  };

  void Serve(int64_t thread);
  void Work(const Job& job, int64_t thread);

  // By part: the last step at which a thread took it.
  std::vector<Counter> taken_;
  Counter finished_parts_;
  // Null between jobs.
  std::atomic<const Job*> job_ = nullptr;
  // The helpers that may be reading the job.
  std::atomic<int> inside_ = 0;
  // Counts the jobs, and the end.
  std::atomic<uint32_t> calls_ = 0;
  std::atomic<bool> ends_ = false;
  std::vector<std::jthread> helpers_;
};

}  // namespace qmill

#endif  // QMILL_TEAM_H_
