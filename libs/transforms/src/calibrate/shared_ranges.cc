#include "calibrate/shared_ranges.h"

#include <algorithm>
#include <set>
#include <vector>

#include "calibrate/statistics.h"
#include "qmill/ir/model_notes.h"
#include "qmill/ir/states.h"

namespace qmill {
namespace {

// A pipeline may calibrate more than once.
struct Calibrations {
  std::vector<SharedRanges> all;
  size_t next = 0;
};

void Join(const char* key, const std::set<const Node*>& group, Graph& graph) {
  Floats joined = {0, 0};
  for (const Node* node : group) {
    const auto* range = node->Annotation<Floats>(key);
    if (range == nullptr || range->size() != 2) return;
    joined = {std::min(joined[0], (*range)[0]),
              std::max(joined[1], (*range)[1])};
  }
  for (const Node* node : group) graph.Annotate(*node, key, joined);
}

}  // namespace

SharedRanges::SharedRanges(const Graph& first) {
  const std::vector<std::string> keys = KeysOfNodes(first);
  for (const Node* node : first.nodes()) {
    if (node->constant() != nullptr || node->type().is_tuple()) continue;
    auto& [channels, notes] = nodes_[keys[node->index()]];
    channels = node->tensor().channels();
    for (const char* key : {annotation::kObserved, annotation::kRange,
                            annotation::kWhyFloat, kChannelsAnnotation}) {
      const auto note = node->spec().annotations.find(key);
      if (note != node->spec().annotations.end()) notes.insert(*note);
    }
  }
}

void SharedRanges::ApplyTo(Graph& graph) const {
  const std::vector<std::string> keys = KeysOfNodes(graph);
  for (const Node* node : graph.nodes()) {
    const auto first = nodes_.find(keys[node->index()]);
    if (first == nodes_.end()) continue;
    const auto& [channels, notes] = first->second;
    for (const auto& [key, value] : notes) {
      if (key != kChannelsAnnotation || channels == node->tensor().channels())
        graph.Annotate(*node, key, value);
    }
  }
}

void ShareRanges(Graph& graph, const PassContext& context) {
  if (context.precedents == nullptr) return;
  auto& [all, next] = context.precedents->Of<Calibrations>("calibrate");
  if (!context.precedents->are_settled) {
    all.emplace_back(graph);
  } else if (!all.empty()) {
    all[next++ % all.size()].ApplyTo(graph);
  }
}

void JoinStateRanges(Graph& flat) {
  const Node& result = flat.result();
  for (const State& state : StatesOf(flat)) {
    const Node* output =
        result.Is(Structure::kTuple) ? &result.operand(state.output) : &result;
    std::set<const Node*> group = {flat.inputs()[state.input], output};
    for (std::vector<const Node*> open = {output}; !open.empty();) {
      const Node* node = open.back();
      open.pop_back();
      if (!node->op().Has(kMovesData)) continue;
      for (const Node* x : node->operands()) {
        if (x->op().Has(kMovesData) && group.insert(x).second)
          open.push_back(x);
      }
    }
    for (const char* key : {annotation::kObserved, annotation::kRange})
      Join(key, group, flat);
  }
}

}  // namespace qmill
