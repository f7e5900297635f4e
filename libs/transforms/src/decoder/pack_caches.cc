// Joins a layer's float caches of keys and values into one of integers.

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "internal/excerpt.h"
#include "passes.h"
#include "qmill/ir/cache.h"
#include "qmill/ir/states.h"

namespace qmill {
namespace {

// A value this low leaves a score no weight.
constexpr float kExcluded = -1e4F;

// Whether the node writes into a state, which it then is.
bool WritesCache(const Node& node, const Graph& graph,
                 const std::vector<int>& uses) {
  if (!node.Is("write_at") || node.Int("axis") != 2 ||
      node.tensor().rank() != 4 || node.shape()[0] != 1 ||
      node.scalar() != ScalarType::kFloat32 ||
      !node.operand(2).Is("positions") || uses[node.index()] != 2 ||
      uses[node.operand(0).index()] != 1)
    return false;
  return std::ranges::any_of(StatesOf(graph), [&](const State& state) {
    return graph.inputs()[state.input] == &node.operand(0) &&
           &graph.result().operand(state.output) == &node;
  });
}

// Whether, at every position, the mask hides just the later keys.
absl::StatusOr<bool> IsCausal(const Node& mask, const Node& positions,
                              const PassContext& context) {
  const int64_t count = positions.tensor().elements();
  const int64_t capacity = positions.Int("capacity");
  QMILL_ASSIGN_OR_RETURN(const Excerpt excerpt,
                         Excerpt::Cut(mask.op().registry(), {&mask},
                                      [](const Node&) { return false; }));
  if (excerpt.inputs != positions.operands() ||
      mask.tensor().channels() != capacity ||
      mask.tensor().elements() % (count * capacity) != 0)
    return false;
  QMILL_ASSIGN_OR_RETURN(const auto executor,
                         context.make_executor(excerpt.graph));
  for (int64_t start = 0; start < capacity; start += count) {
    const int64_t first = std::min(start, capacity - count);
    QMILL_RETURN_IF_ERROR(executor->Run(
        {Tensor::FromInts(excerpt.inputs[0]->tensor(), {first})}));
    const std::vector<float> values = executor->outputs()[0].ToFloats();
    const bool is_bool = mask.scalar() == ScalarType::kBool;
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const bool is_later = i % capacity > first + i / capacity % count;
      if (is_bool    ? (values[i] == 0) != is_later
          : is_later ? !(values[i] <= kExcluded)
                     : values[i] != 0)
        return false;
    }
  }
  return true;
}

class CachePacker {
 public:
  CachePacker(const Graph& flat, const PassContext& context)
      : graph_(flat), context_(context), uses_(CountUses(flat)) {}

  absl::Status FindLayers() {
    for (const Node* node : graph_.nodes()) {
      QMILL_ASSIGN_OR_RETURN(const bool suits, Suits(*node));
      if (!suits) continue;
      layers_.insert(node);
      keys_.insert(&node->operand(1).operand(0));
      values_.insert(&node->operand(2).operand(0));
    }
    return absl::OkStatus();
  }

  NodeOr Build(const Node& node, std::vector<const Node*> operands,
               GraphBuilder& builder) {
    if (values_.contains(&node)) return nullptr;
    if (keys_.contains(&node)) {
      NodeSpec spec = node.spec();
      spec.type = CacheLayout::TypeFor(node.shape()[1], node.shape()[2],
                                       node.shape()[3]);
      return builder.Add(std::move(spec));
    }
    if (node.Is("write_at") && (keys_.contains(&node.operand(0)) ||
                                values_.contains(&node.operand(0)))) {
      written_[&node] = std::move(operands);
      return nullptr;
    }
    return layers_.contains(&node) ? Attend(node, operands[0], builder)
                                   : builder.Copy(node, std::move(operands));
  }

  absl::Status AddOutputs(NamedNodes& outputs, GraphBuilder&) const {
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto cache = caches_.find(&graph_.result().operand(i));
      if (cache != caches_.end()) outputs[i].second = cache->second;
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<bool> Suits(const Node& node) {
    if (!node.Is("attention") || node.operands().size() != 4 ||
        node.Has("soft_cap") || node.Has("clip") || node.Int("causal") != 0)
      return false;
    const Node& k = node.operand(1);
    const Node& v = node.operand(2);
    if (!WritesCache(k, graph_, uses_) || !WritesCache(v, graph_, uses_) ||
        k.shape() != v.shape() || &k.operand(2) != &v.operand(2) ||
        node.shape()[2] != k.operand(1).shape()[2])
      return false;
    std::optional<bool>& is_causal = masks_[&node.operand(3)];
    if (!is_causal) {
      QMILL_ASSIGN_OR_RETURN(is_causal,
                             IsCausal(node.operand(3), k.operand(2), context_));
    }
    return *is_causal;
  }

  NodeOr Attend(const Node& node, const Node* q, GraphBuilder& builder) {
    const std::vector<const Node*>& k = written_.at(&node.operand(1));
    const std::vector<const Node*>& v = written_.at(&node.operand(2));
    // Keys have a few huge channels, which one step would serve alone.
    const int64_t size = q->tensor().channels();
    const int64_t block = std::min<int64_t>(size & -size, 256);
    const auto spread = [&](const Node* x) {
      return block == 1 ? x : builder.Op("rotate", {x}, {{"block", block}});
    };
    QMILL_ASSIGN_OR_RETURN(
        caches_[&node.operand(1)],
        builder.Op("cache_append", {k[0], spread(k[1]), v[1], k[2]}));
    QMILL_ASSIGN_OR_RETURN(
        const Node* attended,
        builder.Op("cache_attention",
                   {spread(q), caches_[&node.operand(1)], k[2]},
                   {{"scale", node.Float("scale") / block}}));
    builder.Label(*attended, node.name(), {});
    return attended;
  }

  const Graph& graph_;
  const PassContext& context_;
  const std::vector<int> uses_;
  std::map<const Node*, std::optional<bool>> masks_;
  std::set<const Node*> layers_;
  // The inputs that hold them.
  std::set<const Node*> keys_;
  std::set<const Node*> values_;
  // By write_at: its new operands, and for that of keys the new cache.
  std::map<const Node*, std::vector<const Node*>> written_;
  std::map<const Node*, const Node*> caches_;
};

absl::StatusOr<bool> PackCaches(Graph& graph, const Options&,
                                PassContext& context) {
  if (CapacityOf(graph) == 0) return false;
  QMILL_ASSIGN_OR_RETURN(const Graph flat, InlineRegions(graph));
  if (!flat.result().Is(Structure::kTuple)) return false;
  CachePacker packer(flat, context);
  QMILL_RETURN_IF_ERROR(packer.FindLayers());
  QMILL_ASSIGN_OR_RETURN(
      graph,
      Rebuild(flat, {std::bind_front(&CachePacker::Build, &packer),
                     std::bind_front(&CachePacker::AddOutputs, &packer)}));
  const int64_t left = std::ranges::count_if(
      graph.nodes(), [](const Node* node) { return node->Is("write_at"); });
  if (left > 0) {
    context.warn(absl::StrCat(
        left,
        " caches stay float, and cost their whole capacity in each run, as "
        "no plain causal attention reads them"));
  }
  return true;
}

}  // namespace

PassDef PackCachesPass() {
  return {
      "pack-caches",
      "Gives each layer of a decoder one int8 cache, which is written in place",
      PackCaches};
}

}  // namespace qmill
