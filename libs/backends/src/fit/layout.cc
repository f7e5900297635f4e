// Where each tensor of a graph lies, and when each part of it is in use.

#include <algorithm>
#include <map>
#include <utility>

#include "fit/arena.h"
#include "qmill/analysis/liveness.h"
#include "qmill/backends/fit.h"

namespace qmill {
namespace {

using enum Address::Base;

// Where a slice starts in its operand, if it lies there in one piece.
std::optional<int64_t> OffsetOfSlice(const Node& node) {
  if (!node.Is("slice")) return std::nullopt;
  const Shape& whole = node.operand(0).shape();
  int64_t offset = 0;
  bool is_wide = false;
  for (size_t i = 0; i < whole.size(); ++i) {
    const int64_t size = node.shape()[i];
    if ((is_wide && size != whole[i]) ||
        (size > 1 && node.IntList("steps")[i] != 1))
      return std::nullopt;
    is_wide |= size > 1;
    offset = offset * whole[i] + node.IntList("begin")[i];
  }
  return offset * SizeOf(node.scalar());
}

bool JoinsEndToEnd(const Node& node) {
  return node.Is("concat") &&
         Product(absl::MakeSpan(node.shape()).first(node.Int("axis"))) == 1;
}

class Planner {
 public:
  Planner(const Graph& graph, const MemoryRules& rules)
      : graph_(graph),
        rules_(rules),
        live_(AnalyzeLiveness(graph)),
        buffers_(live_.buffers.size()) {
    layout_.nodes.resize(graph.nodes().size());
  }

  ArenaLayout Run(int64_t enough) {
    FindOutsiders();
    for (const Node* node : graph_.nodes()) Nest(*node);
    for (const Node* node : graph_.nodes()) NoteUses(*node);
    for (const int64_t output : BuffersOf(graph_.result()))
      Use(output, 0, live_.buffers[output].bytes, std::ssize(graph_.nodes()));
    Pack(enough);
    for (const Node* node : graph_.nodes()) FillIn(*node);
    return std::move(layout_);
  }

 private:
  struct Buffer {
    // The buffer that it lies in, if any, and where.
    int64_t parent = -1;
    int64_t offset = 0;
    bool is_output = false;
    // The rest is for those with no parent.
    Address address;
    // Each lasts one step.
    std::vector<Piece> uses;
  };

  const Ints& BuffersOf(const Node& node) const {
    return live_.buffers_of[node.index()];
  }

  std::pair<int64_t, int64_t> RootOf(int64_t buffer) const {
    int64_t offset = 0;
    for (; buffers_[buffer].parent >= 0; buffer = buffers_[buffer].parent)
      offset += buffers_[buffer].offset;
    return {buffer, offset};
  }

  Address AddressOf(int64_t buffer, int64_t within = 0) const {
    const auto [root, offset] = RootOf(buffer);
    Address address = buffers_[root].address;
    address.offset += offset + within;
    return address;
  }

  void FindOutsiders() {
    for (size_t b = 0; b < buffers_.size(); ++b) {
      if (const Tensor* constant = live_.buffers[b].constant)
        buffers_[b].address = {.base = kConstant, .constant = constant};
    }
    for (int64_t i = 0; const Node* input : graph_.inputs()) {
      for (const int64_t b : BuffersOf(*input))
        buffers_[b].address = {.base = kInput, .position = i++};
    }
    for (int64_t i = 0; const int64_t b : BuffersOf(graph_.result())) {
      buffers_[b].is_output = true;
      if (buffers_[b].address.base == kArena &&
          std::ranges::count(rules_.kept_outputs, i) == 0)
        buffers_[b].address = {.base = kOutput, .position = i};
      ++i;
    }
  }

  void Nest(const Node& node) {
    auto& copies = layout_.nodes[node.index()].copies;
    if (node.op().Has(kStructural) || SharesOperandBuffers(node) ||
        (!node.type().is_tuple() && node.tensor().elements() == 0)) {
      copies.emplace();
      return;
    }
    const int64_t own = BuffersOf(node)[0];
    if (const auto offset = OffsetOfSlice(node);
        offset && !buffers_[own].is_output) {
      buffers_[own].parent = BuffersOf(node.operand(0))[0];
      buffers_[own].offset = *offset;
      copies.emplace();
    }
    if (!JoinsEndToEnd(node)) return;
    copies.emplace();
    for (int64_t offset = 0; const Node* operand : node.operands()) {
      Buffer& part = buffers_[BuffersOf(*operand)[0]];
      if (part.parent < 0 && !part.is_output && part.address.base == kArena) {
        part.parent = own;
        part.offset = offset;
      }
      offset += operand->tensor().bytes();
    }
  }

  void Use(int64_t buffer, int64_t within, int64_t bytes, int64_t step) {
    const auto [root, offset] = RootOf(buffer);
    if (bytes > 0)
      buffers_[root].uses.push_back(
          {offset + within, offset + within + bytes, step, step});
  }

  // Calls visit(buffer, offset, bytes) for each operand of a concat that is not
  // computed in its place.
  template <typename Visitor>
  void ForEachCopy(const Node& node, const Visitor& visit) const {
    if (!JoinsEndToEnd(node)) return;
    for (int64_t offset = 0; const Node* operand : node.operands()) {
      const int64_t part = BuffersOf(*operand)[0];
      const int64_t bytes = operand->tensor().bytes();
      if (bytes > 0 && (buffers_[part].parent != BuffersOf(node)[0] ||
                        buffers_[part].offset != offset))
        visit(part, offset, bytes);
      offset += bytes;
    }
  }

  void NoteUses(const Node& node) {
    ForEachCopy(node, [&](int64_t part, int64_t offset, int64_t bytes) {
      Use(part, 0, bytes, node.index());
      Use(BuffersOf(node)[0], offset, bytes, node.index());
    });
    if (layout_.nodes[node.index()].copies) return;
    std::vector<const Node*> touched = node.operands();
    touched.push_back(&node);
    for (const Node* value : touched) {
      for (const int64_t b : BuffersOf(*value))
        Use(b, 0, live_.buffers[b].bytes, node.index());
    }
  }

  int64_t Aligned(int64_t bytes) const {
    return (bytes + rules_.alignment - 1) / rules_.alignment * rules_.alignment;
  }

  // Cuts a buffer wherever a use begins or ends.
  Block PiecesOf(const std::vector<Piece>& uses) const {
    std::map<int64_t, Piece> by_begin;
    for (const Piece& use : uses) {
      for (const int64_t edge : {use.begin, use.end})
        by_begin[edge] = {edge, 0, INT64_MAX, -1};
    }
    for (const Piece& use : uses) {
      for (auto it = by_begin.find(use.begin); it->first < use.end; ++it) {
        Piece& piece = it->second;
        piece = {piece.begin, std::next(it)->first,
                 std::min(piece.first, use.first),
                 std::max(piece.last, use.last)};
      }
    }
    Block block;
    for (const auto& [begin, piece] : by_begin) {
      if (piece.last < 0) continue;
      if (!block.empty() && block.back().first == piece.first &&
          block.back().last == piece.last) {
        block.back().end = piece.end;
      } else {
        block.push_back(piece);
      }
    }
    block.back().end = Aligned(block.back().end);
    return block;
  }

  void Pack(int64_t enough) {
    std::vector<Block> blocks;
    std::vector<int64_t*> offsets;
    for (Buffer& buffer : buffers_) {
      if (buffer.address.base != kArena || buffer.uses.empty()) continue;
      blocks.push_back(PiecesOf(buffer.uses));
      offsets.push_back(&buffer.address.offset);
    }
    for (const Node* node : graph_.nodes()) {
      NodeLayout& own = layout_.nodes[node->index()];
      const int64_t bytes =
          own.copies || !rules_.scratch ? 0 : rules_.scratch(*node);
      if (bytes == 0) continue;
      blocks.push_back({{0, Aligned(bytes), node->index(), node->index()}});
      offsets.push_back(&own.scratch);
    }
    const PackedBlocks packed = PackBlocks(blocks, rules_.alignment, enough);
    for (size_t i = 0; i < blocks.size(); ++i) *offsets[i] = packed.offsets[i];
    layout_.bytes = packed.bytes;
    layout_.peak_bytes = packed.peak_bytes;
    if (!blocks.empty()) layout_.peak_node = graph_.nodes()[packed.peak_step];
  }

  void FillIn(const Node& node) {
    NodeLayout& own = layout_.nodes[node.index()];
    for (const int64_t b : BuffersOf(node)) own.results.push_back(AddressOf(b));
    ForEachCopy(node, [&](int64_t part, int64_t offset, int64_t bytes) {
      own.copies->push_back(
          {AddressOf(part), AddressOf(BuffersOf(node)[0], offset), bytes});
    });
  }

  const Graph& graph_;
  const MemoryRules& rules_;
  Liveness live_;
  std::vector<Buffer> buffers_;
  ArenaLayout layout_;
};

}  // namespace

ArenaLayout LayOutArena(const Graph& graph, const MemoryRules& rules,
                        int64_t enough) {
  return Planner(graph, rules).Run(enough);
}

}  // namespace qmill
