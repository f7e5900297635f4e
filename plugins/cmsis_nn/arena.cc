#include "arena.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <random>

namespace qmill::cmsis_nn {
namespace {

constexpr int64_t kMaxAttempts = 4000;
// Pairs of blocks that all attempts together may compare.
constexpr int64_t kMaxComparisons = 200'000'000;

// Puts each block in turn at the lowest offset that is free for its whole life.
// Returns the place in `order` of the one that ends highest.
size_t Stack(const std::vector<Block>& blocks, const Ints& order,
             Arena& arena) {
  size_t highest = 0;
  arena.bytes = 0;
  Ints by_offset;
  for (size_t i = 0; i < order.size(); ++i) {
    const Block& block = blocks[order[i]];
    int64_t offset = 0;
    for (const int64_t other : by_offset) {
      if (arena.offsets[other] >= offset + block.bytes) break;
      if (blocks[other].first > block.last ||
          blocks[other].last < block.first) {
        continue;
      }
      offset = std::max(offset, arena.offsets[other] + blocks[other].bytes);
    }
    arena.offsets[order[i]] = offset;
    by_offset.insert(
        std::ranges::upper_bound(by_offset, offset, {},
                                 [&](int64_t b) { return arena.offsets[b]; }),
        order[i]);
    if (offset + block.bytes > arena.bytes) {
      arena.bytes = offset + block.bytes;
      highest = i;
    }
  }
  return highest;
}

void FindPeak(const std::vector<Block>& blocks, Arena& arena) {
  std::map<int64_t, int64_t> changes;
  for (const Block& block : blocks) {
    changes[block.first] += block.bytes;
    changes[block.last + 1] -= block.bytes;
  }
  int64_t live = 0;
  for (const auto& [step, change] : changes) {
    live += change;
    if (live <= arena.peak_bytes) continue;
    arena.peak_bytes = live;
    arena.peak_step = step;
  }
}

}  // namespace

// It starts with the largest blocks first, and then keeps moving the block that
// sticks out to an earlier turn.
Arena LayOut(const std::vector<Block>& blocks) {
  Arena attempt{.offsets = Ints(blocks.size())};
  FindPeak(blocks, attempt);
  Ints order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](int64_t b) { return std::pair(-blocks[b].bytes, b); });
  size_t highest = Stack(blocks, order, attempt);
  Arena best = attempt;
  // The standard fixes this generator's numbers, so the layout is repeatable.
  std::minstd_rand random;
  const int64_t pairs = std::ssize(blocks) * std::ssize(blocks) + 1;
  for (int64_t left = std::min(kMaxAttempts, kMaxComparisons / pairs);
       left > 0 && best.bytes > best.peak_bytes; --left) {
    const auto moved = order.begin() + highest;
    std::rotate(order.begin() + random() % highest, moved, moved + 1);
    highest = Stack(blocks, order, attempt);
    if (attempt.bytes < best.bytes) best = attempt;
  }
  return best;
}

}  // namespace qmill::cmsis_nn
