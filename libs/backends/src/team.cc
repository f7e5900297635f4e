#include "team.h"

#include <algorithm>
#include <thread>

namespace qmill {
namespace {

// A thread waits this many polls before it takes over the part of one that is
// late, or gives way to it.
constexpr int kPatience = 4000;

}  // namespace

Team::Team(int threads)
    : pool_(threads > 1 ? pthreadpool_create(threads) : nullptr,
            pthreadpool_destroy),
      taken_(threads) {}

void Team::Run(absl::Span<const int64_t> parts, Task task) {
  const int64_t threads = parts.empty() ? 0 : std::ranges::max(parts);
  if (threads <= 1) {
    for (int64_t step = 0; step < std::ssize(parts); ++step) {
      if (parts[step] > 0) task(step, 0);
    }
    return;
  }
  for (Counter& taken : taken_) taken.value = -1;
  finished_parts_.value = 0;
  const Job job{parts, task};
  job_ = &job;
  pthreadpool_parallelize_1d(
      pool_.get(),
      [](void* team, size_t thread) { static_cast<Team*>(team)->Work(thread); },
      this, threads, 0);
  finished_threads_.exchange(0);
}

// The pool does not promise to run its items at once, so any thread must be
// able to do all of the work.
void Team::Work(int64_t thread) {
  const Job job = *job_;
  const absl::Span<const int64_t> parts = job.parts;
  int64_t goal = 0;
  for (int64_t step = 0; step < std::ssize(parts); ++step) {
    const auto try_part = [&](int64_t part) {
      int64_t last = taken_[part].value;
      if (last < step &&
          taken_[part].value.compare_exchange_strong(last, step)) {
        job.task(step, part);
        ++finished_parts_.value;
      }
    };
    goal += parts[step];
    if (thread < parts[step]) try_part(thread);
    for (int polls = 1; finished_parts_.value < goal; ++polls) {
      if (polls < kPatience) continue;
      polls = 0;
      for (int64_t part = 0; part < parts[step]; ++part) try_part(part);
      if (finished_parts_.value < goal) std::this_thread::yield();
    }
  }
  ++finished_threads_;
}

}  // namespace qmill
