#ifndef QMILL_BACKENDS_FIT_H_
#define QMILL_BACKENDS_FIT_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "qmill/ir/graph.h"

// Running a flat graph in a small memory: the arena. Inputs, outputs and
// constants lie outside it.
namespace qmill {

struct MemoryRules {
  int64_t alignment = 4;
  // Whether nodes reach only the arena, so that all else is copied in and out.
  bool loads = false;
  // Optional: what a node needs besides its tensors while it runs.
  std::function<int64_t(const Node&)> scratch = nullptr;
  // Outputs that stay in the arena, by position.
  Ints kept_outputs = {};
};

struct Address {
  enum class Base : uint8_t { kArena, kInput, kOutput, kConstant };

  Base base = Base::kArena;
  int64_t offset = 0;
  // The position of the input or the output.
  int64_t position = 0;
  const Tensor* constant = nullptr;

  bool operator==(const Address&) const = default;
};

struct ByteCopy {
  Address from;
  Address to;
  int64_t bytes;
};

struct NodeLayout {
  // Of each element of its result.
  std::vector<Address> results;
  // An offset in the arena.
  int64_t scratch = 0;
  // If set, all the work that is left of the node. A slice in one piece is part
  // of its operand, and such a concat has its operands computed in place.
  std::optional<std::vector<ByteCopy>> copies;
};

// It points into its graph.
struct ArenaLayout {
  int64_t bytes = 0;
  // The most that is in use at once, which no layout can beat, and by which
  // node.
  int64_t peak_bytes = 0;
  const Node* peak_node = nullptr;
  // By node index.
  std::vector<NodeLayout> nodes;
};

// Unlike PlanMemory, which takes one pass, this searches until the arena is as
// small as the peak, or as `enough`. Each part of a tensor is free once it has
// been read for the last time.
QMILL_API ArenaLayout LayOutArena(const Graph& graph, const MemoryRules& rules,
                                  int64_t enough = 0);

// A graph that gives the same bytes, and whose arena is at most `budget`.
// Chains of layers compute a band of rows at a time, and write over the rows
// that they have read. With `loads`, a layer may take its filters a few at a
// time, and each copy in or out is a `cast` or a move. Nothing if none is
// found.
QMILL_API absl::StatusOr<std::optional<Graph>> FitMemory(
    const Graph& graph, const MemoryRules& rules, int64_t budget);

// The least budget that FitMemory meets, and the layer that needs the most.
struct LeastMemory {
  int64_t bytes = 0;
  std::string peak_node;
};
QMILL_API absl::StatusOr<LeastMemory> FindLeastMemory(const Graph& graph,
                                                      const MemoryRules& rules);

}  // namespace qmill

#endif  // QMILL_BACKENDS_FIT_H_
