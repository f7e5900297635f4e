// What `partition` does when a backend refuses a region.

#include <algorithm>
#include <map>
#include <utility>

#include "partition/partition.h"

namespace qmill {
namespace {

using Nodes = absl::Span<const Node* const>;

// Each place after which the nodes may be cut, with the bytes that would cross.
std::vector<std::pair<size_t, int64_t>> PossibleCuts(Nodes nodes) {
  std::map<const Node*, size_t> last_use;
  for (size_t i = 0; i < nodes.size(); ++i) {
    last_use[nodes[i]] = i;
    for (const Node* operand : nodes[i]->operands()) last_use[operand] = i;
  }
  std::vector<std::pair<size_t, int64_t>> cuts;
  Ints freed(nodes.size());
  int64_t crossing = 0;
  for (size_t i = 0; i < nodes.size(); ++i) {
    freed[last_use[nodes[i]]] += nodes[i]->tensor().bytes();
    crossing += nodes[i]->tensor().bytes() - freed[i];
    if (i + 1 == nodes.size() || !nodes[i + 1]->Is(Structure::kTupleItem))
      cuts.emplace_back(i + 1, crossing);
  }
  return cuts;
}

class Splitter {
 public:
  Splitter(const Backends& backends, Graph& graph)
      : backends_(backends), graph_(graph), uses_(CountUses(graph)) {}

  // Gives the size of each part.
  absl::StatusOr<std::vector<size_t>> Split(Nodes nodes,
                                            const absl::Status& why) {
    std::vector<size_t> sizes;
    while (!nodes.empty()) {
      auto cuts = PossibleCuts(nodes);
      const Nodes smallest = nodes.first(cuts[0].first);
      // They were refused together, though perhaps only with their conversions.
      if (sizes.empty()) cuts.pop_back();
      const auto refused = std::ranges::partition_point(
          cuts,
          [&](const auto& cut) { return Ask(nodes.first(cut.first)).ok(); });
      if (refused == cuts.begin()) {
        QMILL_RETURN_IF_ERROR(
            FallBack(smallest, cuts.empty() ? why : Ask(smallest)));
        sizes.push_back(smallest.size());
      } else {
        // A shorter part is worth a narrower boundary.
        auto best = refused - 1;
        for (auto cut = best;
             cut - cuts.begin() > (refused - cuts.begin()) / 2;) {
          if ((--cut)->second < best->second) best = cut;
        }
        sizes.push_back(best->first);
      }
      nodes.remove_prefix(sizes.back());
    }
    return sizes;
  }

 private:
  absl::Status Ask(Nodes nodes) const {
    const ConfiguredBackend& backend =
        *FindBackend(backends_, nodes[0]->backend());
    QMILL_ASSIGN_OR_RETURN(const RegionBody body, RegionBody::Of(nodes, uses_));
    return backend.def->compile(body.graph, backend.options).status();
  }

  // A node, with the items of its result.
  absl::Status FallBack(Nodes nodes, const absl::Status& why) {
    const Node& node = *nodes[0];
    if (!absl::IsUnimplemented(why)) return InContext(why, node.Describe());
    const auto* earlier =
        node.Annotation<std::string>(annotation::kWhyFallback);
    const std::string reason =
        absl::StrCat(earlier != nullptr ? *earlier + "; " : "", node.backend(),
                     ": ", why.message());
    const auto own =
        backends_.begin() +
        (FindBackend(backends_, node.backend()) - backends_.data());
    const auto next = std::find_if(
        own + 1, backends_.end(), [&](const ConfiguredBackend& backend) {
          return backend.def->accepts(node, backend.options).ok();
        });
    QMILL_REQUIRE(next != backends_.end(), "no backend takes ", node.Describe(),
                  " (", reason, "); add cpu to the backends");
    graph_.Annotate(node, annotation::kWhyFallback, reason);
    for (const Node* moved : nodes) graph_.SetBackend(*moved, next->def->name);
    return absl::OkStatus();
  }

  const Backends& backends_;
  Graph& graph_;
  std::vector<int> uses_;
};

}  // namespace

absl::Status Regroup(absl::Span<const RefusedRegion> refused,
                     const Backends& backends, Graph& graph,
                     Grouping& grouping) {
  std::map<int64_t, std::vector<const Node*>> by_stage;
  for (const Node* node : graph.nodes()) {
    if (!IsLeaf(*node))
      by_stage[grouping.stages[node->index()]].push_back(node);
  }
  const std::set<int64_t> cuts = std::exchange(grouping.cuts, {});
  int64_t count = 0;
  const auto add_stage = [&](Nodes nodes, bool is_cut) {
    for (const Node* node : nodes) grouping.stages[node->index()] = count;
    if (is_cut) grouping.cuts.insert(count);
    ++count;
  };
  for (const RefusedRegion& region : refused) {
    QMILL_REQUIRE(by_stage.lower_bound(region.first) != by_stage.end() &&
                      by_stage.lower_bound(region.first)->first <= region.last,
                  "a backend refuses the conversions at another's boundary: ",
                  region.why.message());
  }
  Splitter splitter(backends, graph);
  for (auto stage = by_stage.begin(); stage != by_stage.end();) {
    if (refused.empty() || stage->first < refused[0].first) {
      add_stage(stage->second, cuts.contains(stage->first));
      ++stage;
      continue;
    }
    std::vector<const Node*> nodes;
    for (; stage != by_stage.end() && stage->first <= refused[0].last; ++stage)
      nodes.insert(nodes.end(), stage->second.begin(), stage->second.end());
    std::ranges::sort(nodes, {}, &Node::index);
    QMILL_ASSIGN_OR_RETURN(const auto sizes,
                           splitter.Split(nodes, refused[0].why));
    for (size_t done = 0; const size_t size : sizes)
      add_stage(Nodes(nodes).subspan(std::exchange(done, done + size), size),
                true);
    refused.remove_prefix(1);
  }
  return absl::OkStatus();
}

}  // namespace qmill
