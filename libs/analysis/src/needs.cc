#include "qmill/analysis/needs.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "qmill/ir/text.h"

namespace qmill {
namespace {

std::string Describe(const Need& need) {
  if (!need.requantization) return "as is";
  const Requantization& r = *need.requantization;
  const std::string ratio =
      r.shifts.size() == 1 ? absl::StrCat(r.multipliers[0], "/2^", r.shifts[0])
                           : absl::StrCat(r.shifts.size(), " ratios");
  return absl::StrCat(NameOf(r.to), "(", NameOf(r.method), " ", ratio,
                      ", zero point ", r.output_zero_point, ", clamp ",
                      r.clamp.min, "..", r.clamp.max, ")");
}

}  // namespace

Needs Needs::Analyze(const Graph& graph) {
  return {graph,
          std::vector<NeedList>(graph.output_types().size(), NeedList(1))};
}

Needs::Needs(const Graph& graph, std::vector<NeedList> result_needs) {
  for (const Node* node : graph.nodes()) {
    by_node_.emplace_back(node->type().elements().size());
  }
  by_node_[graph.result().index()] = std::move(result_needs);
  for (int64_t i = std::ssize(graph.nodes()) - 1; i >= 0; --i) {
    PassToOperands(*graph.nodes()[i]);
  }
}

bool Needs::IsNeeded(const Node& node) const {
  return !std::ranges::all_of(Of(node), &NeedList::empty);
}

void Needs::Add(const Node& node, size_t element, const NeedList& needs) {
  NeedList& list = by_node_[node.index()][element];
  for (const Need& need : needs) {
    if (const auto it = std::ranges::find(list, need); it != list.end()) {
      it->origin = need.origin;
    } else {
      list.push_back(need);
    }
  }
}

void Needs::PassToOperands(const Node& node) {
  const std::vector<NeedList>& own = Of(node);
  if (!IsNeeded(node) && !node.Is(Structure::kRegion)) return;
  if (node.Is("requantize")) {
    Add(node.operand(0), 0, {{Requantization::Of(node), &node}});
  } else if (node.Is(Structure::kTuple)) {
    for (size_t i = 0; i < own.size(); ++i) Add(node.operand(i), 0, own[i]);
  } else if (node.Is(Structure::kTupleItem)) {
    Add(node.operand(0), node.Int("index"), own[0]);
  } else if (node.Is(Structure::kRegion)) {
    std::shared_ptr<const Needs> inside(new Needs(node.graph(), own));
    for (size_t i = 0; i < node.operands().size(); ++i) {
      const std::vector<NeedList>& lists =
          inside->Of(*node.graph().inputs()[i]);
      for (size_t e = 0; e < lists.size(); ++e)
        Add(node.operand(i), e, lists[e]);
    }
    by_region_[node.index()] = std::move(inside);
  } else {
    for (const Node* operand : node.operands()) {
      for (size_t e = 0; e < Of(*operand).size(); ++e) {
        Add(*operand, e, NeedList(1));
      }
    }
  }
}

void Needs::Print(const Graph& graph, const std::string& indent,
                  std::string* out) const {
  const auto print = [](std::string* line, const Need& need) {
    *line += Describe(need);
  };
  for (const Node* node : graph.nodes()) {
    for (size_t e = 0; e < Of(*node).size(); ++e) {
      const NeedList& list = Of(*node)[e];
      absl::StrAppend(
          out, indent, ReferenceTo(*node),
          node->type().is_tuple() ? absl::StrCat("[", e, "]") : "", ": ",
          list.empty() ? "none" : absl::StrJoin(list, "; ", print), "\n");
    }
    if (node->Is(Structure::kRegion))
      Inside(*node).Print(node->graph(), indent + "  ", out);
  }
}

std::string Needs::ToString(const Graph& graph) const {
  std::string text;
  Print(graph, "", &text);
  return text;
}

}  // namespace qmill
