#include "fit/arena.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <random>
#include <utility>

namespace qmill {
namespace {

constexpr int64_t kMaxAttempts = 4000;
// Pairs of pieces that all attempts together may compare.
constexpr int64_t kMaxComparisons = 200'000'000;

// Puts each block in turn at the lowest offset where all its pieces are free.
// Returns the place in `order` of the one that ends highest.
size_t Stack(const std::vector<Block>& blocks, const Ints& order,
             int64_t alignment, PackedBlocks& packed) {
  size_t highest = 0;
  packed.bytes = 0;
  std::vector<Piece> placed;
  // The offsets between each pair are taken.
  std::vector<std::pair<int64_t, int64_t>> taken;
  for (size_t i = 0; i < order.size(); ++i) {
    const Block& block = blocks[order[i]];
    taken.clear();
    for (const Piece& piece : block) {
      for (const Piece& other : placed) {
        if (other.first <= piece.last && other.last >= piece.first)
          taken.emplace_back(other.begin - piece.end, other.end - piece.begin);
      }
    }
    std::ranges::sort(taken);
    int64_t offset = 0;
    for (const auto& [after, before] : taken) {
      if (after >= offset) break;
      if (before > offset)
        offset = (before + alignment - 1) / alignment * alignment;
    }
    packed.offsets[order[i]] = offset;
    for (const auto& [begin, end, first, last] : block)
      placed.push_back({begin + offset, end + offset, first, last});
    if (placed.back().end > packed.bytes) {
      packed.bytes = placed.back().end;
      highest = i;
    }
  }
  return highest;
}

void FindPeak(const std::vector<Block>& blocks, PackedBlocks& packed) {
  std::map<int64_t, int64_t> changes;
  for (const Block& block : blocks) {
    for (const Piece& piece : block) {
      changes[piece.first] += piece.end - piece.begin;
      changes[piece.last + 1] -= piece.end - piece.begin;
    }
  }
  int64_t live = 0;
  for (const auto& [step, change] : changes) {
    live += change;
    if (live <= packed.peak_bytes) continue;
    packed.peak_bytes = live;
    packed.peak_step = step;
  }
}

}  // namespace

// It starts with the largest blocks first, and then keeps moving the block that
// sticks out to an earlier turn.
PackedBlocks PackBlocks(const std::vector<Block>& blocks, int64_t alignment,
                        int64_t enough) {
  PackedBlocks attempt{.offsets = Ints(blocks.size())};
  FindPeak(blocks, attempt);
  enough = std::max(enough, attempt.peak_bytes);
  int64_t pieces = 1;
  for (const Block& block : blocks) {
    enough = std::max(enough, block.back().end);
    pieces += std::ssize(block);
  }
  Ints order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  // A result that takes over the rows of its operand must lie below that, so of
  // equal blocks that come in pieces the later goes first.
  std::ranges::sort(order, {}, [&](int64_t b) {
    return std::pair(-blocks[b].back().end, blocks[b].size() > 1 ? -b : b);
  });
  size_t highest = Stack(blocks, order, alignment, attempt);
  PackedBlocks best = attempt;
  // The standard fixes this generator's numbers, so the layout is repeatable.
  std::minstd_rand random;
  for (int64_t left = std::min(kMaxAttempts, kMaxComparisons / pieces / pieces);
       left > 0 && best.bytes > enough; --left) {
    const auto moved = order.begin() + highest;
    std::rotate(order.begin() + random() % highest, moved, moved + 1);
    highest = Stack(blocks, order, alignment, attempt);
    if (attempt.bytes < best.bytes) best = attempt;
  }
  return best;
}

}  // namespace qmill
