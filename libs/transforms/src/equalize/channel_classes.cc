#include "equalize/channel_classes.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "qmill/ir/executor.h"
#include "qmill/ir/facets.h"
#include "qmill/ir/operators.h"

namespace qmill {
namespace {

using Flow = AxisFlow::Gains;
using Layout = ChannelClasses::Layout;
constexpr int kFixed = ChannelClasses::kFixed;
// Classes travel through operators as floats.
constexpr int64_t kMostClasses = 1 << 24;

bool IsScaleFree(double bound) {
  return bound == 0 || std::fabs(bound) >= RangeOf(ScalarType::kFloat32).max;
}

// Nothing if the operator does not say.
std::optional<AxisFlow::Gains> GainsOf(const Node& node) {
  for (const AxisFlow* flow : node.op().FindAll<AxisFlow>()) {
    if (flow->gains) return flow->gains(node);
  }
  return std::nullopt;
}

bool OnlyMoves(const Node& node) {
  const auto* rule = node.op().Find<QuantRule>();
  return node.op().Has(kMovesData) && rule != nullptr &&
         (rule->kind == QuantRule::Kind::kKeepParameters ||
          rule->kind == QuantRule::Kind::kUnifyInputs) &&
         GainsOf(node) != Flow::kNone &&
         std::ranges::all_of(node.operands(), [](const Node* x) {
           return x->scalar() == ScalarType::kFloat32 ||
                  x->constant() != nullptr;
         });
}

class Finder {
 public:
  explicit Finder(const Graph& graph)
      : graph_(graph),
        layouts_(graph.nodes().size()),
        maps_(graph.nodes().size()),
        uses_(CountUses(graph)) {}

  absl::StatusOr<ChannelClasses> Run() {
    for (const Node* node : graph_.nodes()) {
      QMILL_RETURN_IF_ERROR(Visit(*node));
      for (const Node* x : node->operands()) {
        if (--uses_[x->index()] == 0) maps_[x->index()].reset();
      }
    }
    Fix(graph_.result());
    for (Layout& layout : layouts_) {
      for (int& id : layout.classes) id = Root(id);
    }
    return ChannelClasses{std::move(layouts_),
                          static_cast<int>(parents_.size())};
  }

 private:
  Layout& Of(const Node& node) { return layouts_[node.index()]; }

  int Root(int id) {
    while (parents_[id] != id) id = parents_[id] = parents_[parents_[id]];
    return id;
  }

  // The lower number wins, so kFixed stays a root.
  void Unite(int a, int b) {
    a = Root(a);
    b = Root(b);
    parents_[std::max(a, b)] = std::min(a, b);
  }

  void Fix(const Node& node) {
    for (const int id : Of(node).classes) Unite(id, kFixed);
  }

  // Whether `x` has a class for each channel of `node`.
  bool LinesUp(const Node& x, const Node& node) {
    return !Of(x).scattered &&
           std::ssize(Of(x).classes) == node.tensor().channels();
  }

  absl::Status Visit(const Node& node) {
    const bool is_float = !node.type().is_tuple() &&
                          node.scalar() == ScalarType::kFloat32 &&
                          node.tensor().elements() > 0;
    const Range clip = ClipOf(node);
    if (is_float && HasScalableWeights(node)) {
      if (Of(node.operand(0)).scattered) Fix(node.operand(0));
      // A top such as ReLU6's can be given to each channel.
      if (IsScaleFree(clip.min) && clip.max > 0) StartClasses(node);
      return absl::OkStatus();
    }
    const bool is_free =
        is_float && IsScaleFree(clip.min) && IsScaleFree(clip.max);
    const Flow flow = is_free && !node.operands().empty()
                          ? GainsOf(node).value_or(Flow::kNone)
                          : Flow::kNone;
    const auto lines_up = [&](const Node* x) { return LinesUp(*x, node); };
    if (flow == Flow::kAll && std::ranges::all_of(node.operands(), lines_up)) {
      Of(node) = Of(node.operand(0));
      for (const Node* x : node.operands()) {
        for (size_t c = 0; c < Of(node).classes.size(); ++c) {
          Unite(Of(node).classes[c], Of(*x).classes[c]);
        }
      }
      return absl::OkStatus();
    }
    const Node* followed = nullptr;
    if (flow == Flow::kEitherOfTwo) {
      followed = lines_up(&node.operand(0)) ? &node.operand(0)
                                            : node.operands().back();
    } else if (flow == Flow::kFirst &&
               node.tensor().channels() ==
                   node.operand(0).tensor().channels()) {
      followed = &node.operand(0);
    } else if (is_free && OnlyMoves(node)) {
      return Move(node);
    }
    bool follows = followed != nullptr && LinesUp(*followed, node);
    if (follows) Of(node) = Of(*followed);
    for (const Node* x : node.operands()) {
      if (x != followed || !std::exchange(follows, false)) Fix(*x);
    }
    return absl::OkStatus();
  }

  void StartClasses(const Node& node) {
    for (int64_t c = 0; c < node.tensor().channels(); ++c) {
      const bool fits = std::ssize(parents_) < kMostClasses;
      Of(node).classes.push_back(fits ? std::ssize(parents_) : kFixed);
      if (fits) parents_.push_back(Of(node).classes.back());
    }
  }

  // The class of each element.
  Tensor MapOf(const Node& node) {
    if (node.scalar() != ScalarType::kFloat32) return *node.constant();
    if (maps_[node.index()]) return *maps_[node.index()];
    Tensor map(node.tensor());
    const std::vector<int>& classes = Of(node).classes;
    for (int64_t i = 0; !classes.empty() && i < map.size();
         i += std::ssize(classes)) {
      std::ranges::copy(classes, map.mutable_data<float>() + i);
    }
    return map;
  }

  // Running the operator on the classes shows where they go, through any
  // concat, slice or channel shuffle.
  absl::Status Move(const Node& node) {
    if (std::ranges::all_of(node.operands(), [&](const Node* x) {
          return Of(*x).classes.empty();
        })) {
      return absl::OkStatus();
    }
    std::vector<Tensor> inputs;
    for (const Node* x : node.operands()) inputs.push_back(MapOf(*x));
    Tensor map(node.tensor());
    QMILL_RETURN_IF_ERROR(EvaluateNode(node, inputs, {&map, 1}));
    const float* ids = map.data<float>();
    const int64_t channels = node.tensor().channels();
    Layout& layout = Of(node);
    layout.scattered = !std::equal(ids + channels, ids + map.size(), ids);
    if (!layout.scattered) {
      layout.classes.assign(ids, ids + channels);
      return absl::OkStatus();
    }
    last_seen_.resize(parents_.size(), -1);
    for (int64_t i = 0; i < map.size(); ++i) {
      const auto id = static_cast<int>(ids[i]);
      if (std::exchange(last_seen_[id], node.index()) != node.index()) {
        layout.classes.push_back(id);
      }
    }
    maps_[node.index()] = std::move(map);
    return absl::OkStatus();
  }

  const Graph& graph_;
  std::vector<Layout> layouts_;
  // Of scattered nodes that are still to be read.
  std::vector<std::optional<Tensor>> maps_;
  std::vector<int> uses_;
  std::vector<int> parents_ = {kFixed};
  // By class, the last scattered node that held it.
  Ints last_seen_;
};

}  // namespace

absl::StatusOr<ChannelClasses> ChannelClasses::Find(const Graph& graph) {
  return Finder(graph).Run();
}

bool HasScalableWeights(const Node& node) {
  return node.op().Find<FilterTaps>() != nullptr &&
         node.scalar() == ScalarType::kFloat32 &&
         node.operand(1).constant() != nullptr &&
         node.operand(1).tensor().elements() > 0 &&
         node.operand(2).constant() != nullptr;
}

}  // namespace qmill
