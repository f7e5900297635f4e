#include "qmill/backends/memory_plan.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "qmill/analysis/liveness.h"

namespace qmill {
namespace {

// Hands out ranges of an arena: the tightest gap that fits, else its end.
class Allocator {
 public:
  int64_t Take(int64_t bytes) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= bytes &&
          (best == gaps_.end() || gap->second < best->second)) {
        best = gap;
      }
    }
    if (best == gaps_.end()) {
      top_ += bytes;
      peak_ = std::max(peak_, top_);
      return top_ - bytes;
    }
    const auto [offset, size] = *best;
    gaps_.erase(best);
    if (size > bytes) gaps_[offset + bytes] = size - bytes;
    return offset;
  }

  void Release(int64_t offset, int64_t bytes) {
    auto after = gaps_.lower_bound(offset);
    if (after != gaps_.end() && after->first == offset + bytes) {
      bytes += after->second;
      after = gaps_.erase(after);
    }
    if (after != gaps_.begin()) {
      const auto before = std::prev(after);
      if (before->first + before->second == offset) {
        offset = before->first;
        bytes += before->second;
        gaps_.erase(before);
      }
    }
    if (offset + bytes == top_) {
      top_ = offset;
    } else {
      gaps_[offset] = bytes;
    }
  }

  int64_t peak() const { return peak_; }

 private:
  std::map<int64_t, int64_t> gaps_;
  int64_t top_ = 0;
  int64_t peak_ = 0;
};

}  // namespace

MemoryPlan PlanMemory(const Graph& graph, int64_t alignment, int64_t slack) {
  return PlaceBuffers(AnalyzeLiveness(graph), alignment, slack);
}

MemoryPlan PlaceBuffers(const Liveness& live, int64_t alignment,
                        int64_t slack) {
  alignment = std::max<int64_t>(alignment, 1);
  slack = std::max<int64_t>(slack, 0);
  const auto padded = [&](int64_t buffer) {
    const int64_t bytes = live.buffers[buffer].bytes + slack;
    return (bytes + alignment - 1) / alignment * alignment;
  };
  std::vector<Ints> starting(live.buffers_of.size() + 1);
  std::vector<Ints> ending(starting.size());
  for (int64_t b = 0; b < std::ssize(live.buffers); ++b) {
    if (live.buffers[b].constant != nullptr ||
        live.buffers[b].updated != nullptr || padded(b) == 0)
      continue;
    starting[live.buffers[b].first].push_back(b);
    ending[live.buffers[b].last].push_back(b);
  }
  Allocator allocator;
  Ints offsets(live.buffers.size());
  for (size_t time = 0; time < starting.size(); ++time) {
    for (const int64_t b : starting[time])
      offsets[b] = allocator.Take(padded(b));
    for (const int64_t b : ending[time])
      allocator.Release(offsets[b], padded(b));
  }

  MemoryPlan plan{allocator.peak()};
  for (const Ints& buffers : live.buffers_of) {
    std::vector<TensorPlace>& places = plan.places.emplace_back();
    for (const int64_t b : buffers) {
      places.push_back(
          {live.buffers[b].constant, offsets[b], live.buffers[b].updated});
    }
  }
  return plan;
}

}  // namespace qmill
