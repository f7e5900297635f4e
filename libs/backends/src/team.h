#ifndef QMILL_TEAM_H_
#define QMILL_TEAM_H_

#include <pthreadpool.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"

namespace qmill {

// Threads that work through a list of steps together. Waking a pool costs more
// than a small layer does, so it is woken once for the whole list.
class Team {
 public:
  using Task = absl::FunctionRef<void(int64_t step, int64_t part)>;

  explicit Team(int threads);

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

  void Work(int64_t thread);

  std::unique_ptr<pthreadpool, void (*)(pthreadpool_t)> pool_;
  // By part: the last step at which a thread took it.
  std::vector<Counter> taken_;
  Counter finished_parts_;
  // The pool orders the start and the end of a job too, but ThreadSanitizer
  // cannot see into it.
  std::atomic<const Job*> job_ = nullptr;
  std::atomic<int64_t> finished_threads_ = 0;
};

}  // namespace qmill

#endif  // QMILL_TEAM_H_
