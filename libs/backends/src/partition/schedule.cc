#include <algorithm>
#include <map>
#include <ranges>

#include "partition/partition.h"

namespace qmill {
namespace {

using Nodes = std::vector<const Node*>;

// Each stage runs all that is ready on the least preferred backend that has
// work. A preferred backend thus waits until nothing else can be done for it.
std::vector<Nodes> RunEagerly(const Graph& graph, const Backends& backends,
                              const std::vector<Nodes>& users) {
  // The host has no regions to save, so it counts as least preferred.
  const auto rank = [&](const Node* node) {
    return node->backend() == kHostBackend
               ? std::ssize(backends)
               : FindBackend(backends, node->backend()) - backends.data();
  };
  std::vector<Nodes> ready(backends.size() + 1);
  Ints waiting(graph.nodes().size());
  for (const Node* node : graph.nodes()) {
    if (IsLeaf(*node)) continue;
    waiting[node->index()] = std::ranges::count_if(
        node->operands(),
        [](const Node* operand) { return !IsLeaf(*operand); });
    if (waiting[node->index()] == 0) ready[rank(node)].push_back(node);
  }
  std::vector<Nodes> stages;
  while (true) {
    const auto queue =
        std::find_if(ready.rbegin(), ready.rend(),
                     [](const Nodes& nodes) { return !nodes.empty(); });
    if (queue == ready.rend()) return stages;
    for (size_t i = 0; i < queue->size(); ++i) {
      for (const Node* user : users[(*queue)[i]->index()]) {
        if (--waiting[user->index()] == 0) ready[rank(user)].push_back(user);
      }
    }
    stages.push_back(std::exchange(*queue, {}));
  }
}

}  // namespace

Ints ScheduleStages(const Graph& graph, const Backends& backends) {
  std::vector<Nodes> users(graph.nodes().size());
  for (const Node* node : graph.nodes()) {
    for (const Node* operand : node->operands()) {
      users[operand->index()].push_back(node);
    }
  }
  const std::vector<Nodes> stages = RunEagerly(graph, backends, users);

  // A stage whose results can wait joins the next one of its backend.
  Ints stage_of(graph.nodes().size(), -1);
  std::map<std::string, int64_t> next_stage;
  for (int64_t s = std::ssize(stages) - 1; s >= 0; --s) {
    int64_t first_use = INT64_MAX;
    for (const Node* node : stages[s]) {
      for (const Node* user : users[node->index()]) {
        const int64_t later = stage_of[user->index()];
        if (later >= 0) first_use = std::min(first_use, later);
      }
    }
    int64_t& target =
        next_stage.try_emplace(stages[s][0]->backend(), s).first->second;
    if (target > first_use) target = s;
    for (const Node* node : stages[s]) stage_of[node->index()] = target;
  }
  return stage_of;
}

}  // namespace qmill
