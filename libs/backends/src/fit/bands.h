#ifndef QMILL_BACKENDS_FIT_BANDS_H_
#define QMILL_BACKENDS_FIT_BANDS_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "qmill/analysis/liveness.h"
#include "qmill/backends/fit.h"
#include "qmill/ir/operators.h"

namespace qmill {

using NodeSpan = absl::Span<const Node* const>;

// What fitting needs to know of a graph's tensors.
class Lifetimes {
 public:
  Lifetimes(const Graph& graph, const MemoryRules& rules);

  // Whether it takes no room in the arena, unless it is loaded.
  bool IsOutside(const Node& node) const;
  bool IsOutput(const Node& node) const { return is_output_[BufferOf(node)]; }
  // Whether it is copied out of the arena, and whether that is its only use.
  bool IsStored(const Node& node) const { return stores_[node.index()] > 0; }
  bool IsOnlyStored(const Node& node) const {
    return IsStored(node) && stores_[node.index()] == uses_[node.index()];
  }
  // The index of the last node that needs it in the arena.
  int64_t LastRead(const Node& node) const {
    return last_read_[BufferOf(node)];
  }
  // Of the arena, that hold earlier results as the node starts.
  int64_t BytesBefore(const Node& node) const {
    return bytes_before_[node.index()];
  }

 private:
  int64_t BufferOf(const Node& node) const {
    return live_.buffers_of[node.index()][0];
  }

  Liveness live_;
  // By buffer.
  std::vector<bool> is_outside_;
  std::vector<bool> is_output_;
  Ints last_read_;
  // By node index.
  Ints bytes_before_;
  std::vector<int> uses_;
  std::vector<int> stores_;
};

// Consecutive nodes, and how they are cut up.
struct Run {
  NodeSpan nodes;
  // Rows of the last node in a band; 0 for a single node that stays whole.
  int64_t height = 0;
  // For a single layer: the parts in which it takes its filters.
  int64_t parts = 1;
};

struct Rows {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

inline int64_t RowBytes(const Node& node) {
  return node.tensor().bytes() / node.shape()[1];
}

// The axis of its operand that becomes its rows. Any other than 1 is cut anew
// for each band, from the whole operand.
int64_t SourceAxisOf(const Node& node);

// Consecutive nodes that can take turns, each computing its next few rows.
// Rows that a later band needs again are kept, so no work is repeated.
class BandedChain {
 public:
  // The nodes, and after them the other tensors that they read by rows.
  struct Member {
    const Node* node;
    WindowAxis window;
    // By operand: the member that it reads rows of, or -1 if it reads it whole.
    Ints reads;
    Ints readers;
    // The rows that are computed so far, and that will be.
    int64_t done = 0;
    int64_t total = 0;
  };

  static std::optional<BandedChain> Of(NodeSpan nodes,
                                       const Lifetimes& lifetimes);

  int64_t size() const { return size_; }
  const Member& operator[](int64_t i) const { return members_[i]; }
  int64_t members() const { return std::ssize(members_); }

  // Calls visit(node's position, rows) for each step in order. The rows count
  // as done during the call.
  void Walk(int64_t height, const std::function<void(int64_t, Rows)>& visit);
  // The rows of its operands under those of a node, without any padding.
  Rows RowsUnder(int64_t i, Rows rows) const;
  // The first row of a member that is still to be read.
  int64_t FirstNeeded(int64_t i) const;

 private:
  // How far each node must get, for those without readers to have that share.
  Ints EndsFor(int64_t rows_of_last) const;

  std::vector<Member> members_;
  int64_t size_ = 0;
};

// Whether a layer's filters can be taken a few at a time.
bool SplitsByFilters(const Node& node);

// The graph with all its nodes, which `runs` hold in order, cut up so.
absl::StatusOr<Graph> RewriteInRuns(const Graph& graph,
                                    absl::Span<const Run> runs,
                                    const Lifetimes& lifetimes, bool loads);

}  // namespace qmill

#endif  // QMILL_BACKENDS_FIT_BANDS_H_
