#include "team.h"

#include <algorithm>
#include <thread>

namespace qmill {
namespace {

// A thread waits this many polls before it takes over the part of one that is
// late, or gives way to it.
constexpr int kPatience = 4000;
// Runs often follow one another at once, and waking a thread takes longer.
constexpr int kYieldsBeforeSleep = 200;

}  // namespace

Team::Team(int threads) : taken_(threads) {
  try {
    for (int i = 1; i < threads; ++i)
      helpers_.emplace_back([this, i] { Serve(i); });
  } catch (const std::exception&) {
    return;
  }
}

Team::~Team() {
  ends_ = true;
  ++calls_;
  calls_.notify_all();
}

void Team::Serve(int64_t thread) {
  for (uint32_t seen = 0; !ends_;) {
    for (int i = 0; i < kYieldsBeforeSleep && calls_ == seen; ++i)
      std::this_thread::yield();
    calls_.wait(seen);
    seen = calls_;
    ++inside_;
    if (const Job* job = job_) Work(*job, thread);
    --inside_;
  }
}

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
  ++calls_;
  calls_.notify_all();
  Work(job, 0);
  job_ = nullptr;
  while (inside_ > 0) std::this_thread::yield();
}

// A helper may come late or never, so any thread must be able to do all of the
// work.
void Team::Work(const Job& job, int64_t thread) {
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
}

}  // namespace qmill
