// Chooses which layers go in bands. Each way to cut up each run of nodes gets
// an estimate of its memory and its cost. The cheapest plan under a falling
// limit is then written out, until its real layout fits.

#include "qmill/backends/fit.h"

#include <algorithm>
#include <utility>

#include "fit/bands.h"

namespace qmill {
namespace {

constexpr size_t kLongestChain = 24;
constexpr int64_t kMostBands = 256;
constexpr int64_t kMostParts = 1024;
// What one more step costs, in bytes copied.
constexpr int64_t kStepCost = 512;
// Each plan needs at most this share of the memory of the one before.
constexpr double kNextLimit = 0.97;

struct Option {
  Run run;
  int64_t peak = 0;
  int64_t cost = 0;
};

struct Plan {
  std::vector<Run> runs;
  int64_t peak = 0;
};

int64_t BytesOf(const Node& node) {
  int64_t bytes = 0;
  for (const TensorType& type : node.type().elements()) bytes += type.bytes();
  return bytes;
}

class Search {
 public:
  Search(const Graph& graph, const MemoryRules& rules)
      : graph_(graph),
        rules_(rules),
        lifetimes_(graph, rules),
        scratch_(graph.nodes().size()) {
    for (const Node* node : graph.nodes()) {
      if (node->operands().empty()) continue;
      steps_.push_back(node);
      if (rules.scratch && !SharesOperandBuffers(*node))
        scratch_[node->index()] = rules.scratch(*node);
    }
  }

  // The one with every node whole.
  Plan WholePlan() const {
    Plan plan;
    for (size_t i = 0; i < steps_.size(); ++i) {
      const Option whole = Whole(NodeSpan(steps_).subspan(i, 1), 1);
      plan.runs.push_back(whole.run);
      plan.peak = std::max(plan.peak, whole.peak);
    }
    return plan;
  }

  // Nothing if none needs less than `plan`.
  std::optional<Plan> PlanAfter(const Plan& plan) {
    if (options_.empty()) ListOptions();
    if (plan.peak == 0) return std::nullopt;
    std::optional<Plan> next = CheapestUnder(plan.peak * kNextLimit);
    return next ? next : CheapestUnder(plan.peak - 1);
  }

  absl::StatusOr<Graph> Write(const Plan& plan) const {
    return RewriteInRuns(graph_, plan.runs, lifetimes_, rules_.loads);
  }

 private:
  bool MustLoad(const Node& node) const {
    return rules_.loads && lifetimes_.IsOutside(node);
  }

  // Of an operand that a node with so many parts reads whole.
  static int64_t LoadedBytes(const Node& node, size_t operand, int64_t parts) {
    const int64_t bytes = BytesOf(node.operand(operand));
    if (parts == 1 || operand == 0) return bytes;
    const int64_t filters = node.tensor().channels();
    return bytes / filters * ((filters + parts - 1) / parts);
  }

  Option Whole(NodeSpan alone, int64_t parts) const {
    const Node& node = *alone[0];
    Option option{
        {alone, 0, parts}, lifetimes_.BytesBefore(node), parts * kStepCost};
    if (SharesOperandBuffers(node)) return option;
    option.peak += scratch_[node.index()] / parts;
    if (!lifetimes_.IsOutside(node))
      option.peak += BytesOf(node) * (parts > 1 ? 2 : 1);
    if (parts > 1) option.cost += BytesOf(node);
    for (size_t o = 0; o < node.operands().size(); ++o) {
      if (!MustLoad(node.operand(o))) continue;
      option.peak += LoadedBytes(node, o, parts);
      option.cost += BytesOf(node.operand(o));
    }
    return option;
  }

  // The bytes of a member of a chain that are in the arena between steps.
  int64_t HeldBytes(const BandedChain& chain, int64_t i) const {
    const Node& node = *chain[i].node;
    if (lifetimes_.IsOutside(node) ||
        (i < chain.size() && lifetimes_.IsOnlyStored(node)))
      return 0;
    const bool lasts =
        chain[i].readers.empty() ||
        lifetimes_.LastRead(node) > chain[chain.size() - 1].node->index();
    return (chain[i].done - (lasts ? 0 : chain.FirstNeeded(i))) *
           RowBytes(node);
  }

  Option InBands(BandedChain& chain, const Run& run) const {
    Option option{run};
    int64_t live = lifetimes_.BytesBefore(*run.nodes[0]);
    Ints held(chain.members());
    for (int64_t i = chain.size(); i < chain.members(); ++i)
      held[i] =
          lifetimes_.IsOutside(*chain[i].node) ? 0 : BytesOf(*chain[i].node);
    int64_t filter_bytes = 0;
    for (int64_t i = 0; i < chain.size(); ++i) {
      for (size_t o = 0; o < chain[i].reads.size(); ++o) {
        const Node& operand = chain[i].node->operand(o);
        if (chain[i].reads[o] >= 0 || !MustLoad(operand) ||
            SourceAxisOf(*chain[i].node) != 1)
          continue;
        live += LoadedBytes(*chain[i].node, o, run.parts);
        (run.parts > 1 ? filter_bytes : option.cost) += BytesOf(operand);
      }
    }
    const auto update = [&](int64_t i) {
      const int64_t now = HeldBytes(chain, i);
      live += now - std::exchange(held[i], now);
    };
    chain.Walk(run.height, [&](int64_t i, Rows rows) {
      const Node& node = *chain[i].node;
      const int64_t fresh =
          lifetimes_.IsOutside(node) ? 0 : rows.size() * RowBytes(node);
      int64_t passing = run.parts > 1 || SourceAxisOf(node) != 1
                            ? rows.size() * RowBytes(node)
                            : 0;
      for (const int64_t read : chain[i].reads) {
        if (read >= chain.size() && MustLoad(*chain[read].node))
          passing +=
              chain.RowsUnder(i, rows).size() * RowBytes(*chain[read].node);
      }
      option.peak =
          std::max(option.peak,
                   live + fresh + passing + scratch_[node.index()] / run.parts);
      option.cost += run.parts * kStepCost + passing + filter_bytes +
                     (chain[i].readers.empty() ? 0 : held[i]);
      update(i);
      for (const int64_t read : chain[i].reads) {
        if (read >= 0) update(read);
      }
    });
    return option;
  }

  void ListOptions() {
    for (size_t end = 1; end <= steps_.size(); ++end) {
      std::vector<Option>& options = options_.emplace_back();
      const Node& last = *steps_[end - 1];
      Ints all_parts{1};
      while (rules_.loads && SplitsByFilters(last) &&
             2 * all_parts.back() <=
                 std::min(kMostParts, last.tensor().channels()))
        all_parts.push_back(2 * all_parts.back());
      for (const int64_t parts : all_parts)
        options.push_back(Whole(NodeSpan(steps_).subspan(end - 1, 1), parts));
      for (size_t size = 1; size <= std::min(end, kLongestChain); ++size) {
        const NodeSpan nodes = NodeSpan(steps_).subspan(end - size, size);
        std::optional<BandedChain> chain = BandedChain::Of(nodes, lifetimes_);
        if (!chain) continue;
        const int64_t rows = last.shape()[1];
        for (int64_t height = (rows + kMostBands - 1) / kMostBands;
             height < rows; height += (height + 2) / 3) {
          for (const int64_t parts : size == 1 ? all_parts : Ints{1})
            options.push_back(InBands(*chain, {nodes, height, parts}));
        }
      }
    }
  }

  std::optional<Plan> CheapestUnder(int64_t limit) const {
    // By the number of steps that are planned.
    Ints costs(steps_.size() + 1, INT64_MAX);
    std::vector<const Option*> last(costs.size());
    costs[0] = 0;
    for (size_t end = 1; end < costs.size(); ++end) {
      for (const Option& option : options_[end - 1]) {
        const int64_t before = costs[end - option.run.nodes.size()];
        if (option.peak > limit || before == INT64_MAX ||
            before + option.cost >= costs[end])
          continue;
        costs[end] = before + option.cost;
        last[end] = &option;
      }
    }
    if (costs.back() == INT64_MAX) return std::nullopt;
    Plan plan;
    for (size_t end = steps_.size(); end > 0;
         end -= last[end]->run.nodes.size()) {
      plan.runs.push_back(last[end]->run);
      plan.peak = std::max(plan.peak, last[end]->peak);
    }
    std::ranges::reverse(plan.runs);
    return plan;
  }

  const Graph& graph_;
  const MemoryRules& rules_;
  Lifetimes lifetimes_;
  Ints scratch_;
  std::vector<const Node*> steps_;
  // By step: the runs that end with it.
  std::vector<std::vector<Option>> options_;
};

}  // namespace

absl::StatusOr<std::optional<Graph>> FitMemory(const Graph& graph,
                                               const MemoryRules& rules,
                                               int64_t budget) {
  return Guarded([&]() -> absl::StatusOr<std::optional<Graph>> {
    Search search(graph, rules);
    // Its estimate may be too high, as it knows of no slice that is free.
    bool is_first = true;
    for (std::optional<Plan> plan = search.WholePlan(); plan;
         plan = search.PlanAfter(*plan)) {
      if (!std::exchange(is_first, false) && plan->peak > budget) continue;
      QMILL_ASSIGN_OR_RETURN(Graph fitted, search.Write(*plan));
      if (LayOutArena(fitted, rules, budget).bytes <= budget) return fitted;
    }
    return std::nullopt;
  });
}

absl::StatusOr<LeastMemory> FindLeastMemory(const Graph& graph,
                                            const MemoryRules& rules) {
  return Guarded([&]() -> absl::StatusOr<LeastMemory> {
    Search search(graph, rules);
    std::vector<Plan> plans;
    for (std::optional<Plan> plan = search.WholePlan(); plan;
         plan = search.PlanAfter(*plan))
      plans.push_back(*plan);
    plans[0].peak = 0;
    std::ranges::sort(plans, {}, &Plan::peak);
    LeastMemory least{INT64_MAX};
    for (const Plan& plan : plans) {
      if (plan.peak >= least.bytes) break;
      QMILL_ASSIGN_OR_RETURN(const Graph fitted, search.Write(plan));
      const ArenaLayout layout = LayOutArena(fitted, rules);
      if (const int64_t bytes = std::max(layout.bytes, plan.peak);
          bytes < least.bytes)
        least = {bytes, layout.peak_node != nullptr
                            ? layout.peak_node->Describe()
                            : ""};
    }
    return least;
  });
}

}  // namespace qmill
