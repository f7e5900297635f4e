#include "fit/bands.h"

#include <algorithm>
#include <numeric>

#include "qmill/ir/facets.h"
#include "qmill/ir/row_flow.h"

namespace qmill {
namespace {

bool HasRows(const Node& node) {
  if (node.type().is_tuple()) return false;
  const TensorType& type = node.tensor();
  return type.rank() >= 3 && type.shape[0] == 1 && type.elements() > 0 &&
         !type.quantization.per_channel();
}

std::optional<WindowAxis> RowWindowOf(const Node& node) {
  const auto* flow = node.op().Find<RowFlow>();
  if (!HasRows(node) || (flow == nullptr && !node.op().Has(kElementwise)))
    return std::nullopt;
  if (flow != nullptr && flow->window) return flow->window(node);
  if (SourceAxisOf(node) == 1 && !PassesAxis(node, 1)) return std::nullopt;
  return WindowAxis{node.shape()[1]};
}

bool ReadsByRows(const Node& node, size_t i) {
  if (SourceAxisOf(node) != 1) return false;
  if (!node.op().Has(kElementwise)) return i == 0 || node.op().variadic();
  const TensorType& operand = node.operand(i).tensor();
  const int64_t axis = 1 - (node.tensor().rank() - operand.rank());
  return axis >= 0 && operand.shape[axis] == node.shape()[1];
}

}  // namespace

int64_t SourceAxisOf(const Node& node) {
  const auto* flow = node.op().Find<RowFlow>();
  return flow != nullptr && flow->source_axis ? flow->source_axis(node) : 1;
}

Lifetimes::Lifetimes(const Graph& graph, const MemoryRules& rules)
    : live_(AnalyzeLiveness(graph)),
      is_outside_(live_.buffers.size()),
      is_output_(live_.buffers.size()),
      last_read_(live_.buffers.size()),
      bytes_before_(graph.nodes().size() + 2),
      uses_(CountUses(graph)),
      stores_(graph.nodes().size()) {
  for (const Node* node : graph.nodes()) {
    if (SharesOperandBuffers(*node)) continue;
    for (const int64_t b : live_.buffers_of[node->index()]) {
      is_outside_[b] = node->operands().empty();
      last_read_[b] = node->index();
    }
    for (const Node* operand : node->operands()) {
      for (const int64_t b : live_.buffers_of[operand->index()])
        last_read_[b] = node->index();
    }
  }
  for (int64_t i = 0;
       const int64_t b : live_.buffers_of[graph.result().index()]) {
    is_output_[b] = true;
    if (std::ranges::count(rules.kept_outputs, i++) > 0) {
      last_read_[b] = std::ssize(graph.nodes());
    } else if (!rules.loads) {
      is_outside_[b] = true;
    }
  }
  const Node& result = graph.result();
  for (const Node* output : result.Is(Structure::kTuple)
                                ? result.operands()
                                : std::vector{&result}) {
    if (rules.loads && !IsOutside(*output)) ++stores_[output->index()];
  }
  for (size_t b = 0; b < live_.buffers.size(); ++b) {
    if (is_outside_[b]) continue;
    bytes_before_[live_.buffers[b].first + 1] += live_.buffers[b].bytes;
    bytes_before_[last_read_[b] + 1] -= live_.buffers[b].bytes;
  }
  std::partial_sum(bytes_before_.begin(), bytes_before_.end(),
                   bytes_before_.begin());
}

bool Lifetimes::IsOutside(const Node& node) const {
  return node.type().elements().empty() || is_outside_[BufferOf(node)];
}

std::optional<BandedChain> BandedChain::Of(NodeSpan nodes,
                                           const Lifetimes& lifetimes) {
  BandedChain chain;
  std::vector<Member>& members = chain.members_;
  chain.size_ = std::ssize(nodes);
  for (const Node* node : nodes) {
    const std::optional<WindowAxis> window = RowWindowOf(*node);
    if (!window) return std::nullopt;
    members.push_back({node, *window});
    if (chain.RowsUnder(std::ssize(members) - 1, {0, node->shape()[1]})
            .size() <= 0)
      return std::nullopt;
  }
  for (int64_t i = 0; i < chain.size_; ++i) {
    const Node& node = *nodes[i];
    for (size_t o = 0; o < node.operands().size(); ++o) {
      const Node& operand = node.operand(o);
      const int64_t read =
          std::ranges::find(members, &operand, &Member::node) - members.begin();
      if (!ReadsByRows(node, o)) {
        if (read < chain.size_) return std::nullopt;
        members[i].reads.push_back(-1);
        continue;
      }
      if (!HasRows(operand) || operand.tensor().rank() != node.tensor().rank())
        return std::nullopt;
      if (read == std::ssize(members)) members.push_back({&operand});
      members[i].reads.push_back(read);
      members[read].readers.push_back(i);
    }
  }
  // What is read here is never whole.
  for (int64_t i = 0; i < chain.size_; ++i) {
    if (!members[i].readers.empty() &&
        (lifetimes.IsOutput(*nodes[i]) ||
         lifetimes.LastRead(*nodes[i]) > nodes.back()->index()))
      return std::nullopt;
  }
  return chain;
}

Rows BandedChain::RowsUnder(int64_t i, Rows rows) const {
  const WindowAxis& window = members_[i].window;
  return {std::max<int64_t>(window.Source(rows.begin, 0), 0),
          std::min(window.Source(rows.end - 1, window.kernel - 1) + 1,
                   window.input)};
}

int64_t BandedChain::FirstNeeded(int64_t i) const {
  int64_t first = members_[i].done;
  for (const int64_t reader : members_[i].readers) {
    const Member& next = members_[reader];
    if (next.done < next.total)
      first = std::min(first, RowsUnder(reader, {next.done, next.total}).begin);
  }
  return first;
}

Ints BandedChain::EndsFor(int64_t rows_of_last) const {
  const int64_t all = members_[size_ - 1].node->shape()[1];
  Ints ends(members_.size());
  for (int64_t i = size_ - 1; i >= 0; --i) {
    const Member& member = members_[i];
    if (member.readers.empty())
      ends[i] = (member.node->shape()[1] * rows_of_last + all - 1) / all;
    // No band may lie wholly in the padding.
    const int64_t rows = member.node->shape()[1];
    while (ends[i] < rows && RowsUnder(i, {0, ends[i]}).size() <= 0) ++ends[i];
    if (RowsUnder(i, {ends[i], rows}).size() <= 0) ends[i] = rows;
    for (const int64_t read : member.reads) {
      if (read >= 0)
        ends[read] = std::max(ends[read], RowsUnder(i, {0, ends[i]}).end);
    }
  }
  return ends;
}

void BandedChain::Walk(int64_t height,
                       const std::function<void(int64_t, Rows)>& visit) {
  const int64_t all = members_[size_ - 1].node->shape()[1];
  const Ints totals = EndsFor(all);
  for (int64_t i = 0; i < members(); ++i) {
    members_[i].total = totals[i];
    members_[i].done = i < size_ ? 0 : members_[i].node->shape()[1];
  }
  for (int64_t row = 0; row < all; row += height) {
    const Ints ends = EndsFor(std::min(row + height, all));
    for (int64_t i = 0; i < size_; ++i) {
      const Rows rows{members_[i].done, ends[i]};
      members_[i].done = rows.end;
      if (rows.size() > 0) visit(i, rows);
    }
  }
}

bool SplitsByFilters(const Node& node) {
  return node.op().Find<FilterTaps>() != nullptr &&
         node.operands().size() == 3 && node.Int("groups") <= 1 &&
         node.operand(1).constant() != nullptr &&
         node.operand(2).constant() != nullptr &&
         node.tensor().elements() > 0 &&
         !node.tensor().quantization.per_channel();
}

}  // namespace qmill
