#include <algorithm>
#include <map>
#include <unordered_map>

#include "partition/partition.h"
#include "qmill/ir/builder.h"

namespace qmill {
namespace {

using Nodes = std::vector<const Node*>;

struct StagedGraph {
  Graph graph;
  Ints stages;
};

// Packs and unpacks the tensors that enter or leave a backend which has a
// layout of its own. Stage s becomes 3s + 1, with its helper's on either side.
class BoundaryConverter {
 public:
  BoundaryConverter(const Graph& graph, const Ints& stages,
                    const Backends& backends)
      : graph_(graph),
        old_stages_(stages),
        backends_(backends),
        builder_(graph.registry()) {}

  absl::StatusOr<StagedGraph> Run() {
    if (std::ranges::none_of(graph_.nodes(), [&](const Node* node) {
          return LayoutOn(node, *node) ||
                 std::ranges::any_of(node->operands(), [&](const Node* x) {
                   return LayoutOn(node, *x).has_value();
                 });
        })) {
      for (const Node* node : graph_.nodes()) stages_.push_back(StageOf(*node));
      return StagedGraph{graph_.Snapshot(), std::move(stages_)};
    }
    for (const Node* node : graph_.nodes()) builder_.ReserveName(node->name());
    for (const Node* node : graph_.nodes()) {
      Nodes operands;
      for (const Node* operand : node->operands()) {
        QMILL_ASSIGN_OR_RETURN(operands.emplace_back(),
                               Deliver(*operand, node));
      }
      QMILL_ASSIGN_OR_RETURN(copies_.emplace_back(),
                             builder_.Copy(*node, operands));
      stages_.push_back(StageOf(*node));
    }
    QMILL_ASSIGN_OR_RETURN(Graph graph,
                           builder_.Finish(Deliver(graph_.result(), nullptr),
                                           graph_.output_names()));
    return StagedGraph{std::move(graph), std::move(stages_)};
  }

 private:
  int64_t StageOf(const Node& node) const {
    return IsLeaf(node) ? -1 : 3 * old_stages_[node.index()] + 1;
  }

  std::optional<BoundaryLayout> LayoutOn(const Node* side,
                                         const Node& value) const {
    if (side == nullptr || IsLeaf(*side) || value.type().is_tuple()) return {};
    const ConfiguredBackend* backend = FindBackend(backends_, side->backend());
    if (backend == nullptr || !backend->def->boundary) return {};
    return backend->def->boundary(value.tensor(), backend->options);
  }

  // Adds a conversion once, however many users want it.
  NodeOr Convert(const Node* x, NodeSpec spec, const std::string& backend,
                 int64_t stage) {
    const Node*& made = conversions_[{x->index(), stage, spec.op}];
    if (made != nullptr) return made;
    QMILL_REQUIRE(FindBackend(backends_, backend) != nullptr, spec.op,
                  " runs on '", backend, "'; add that to the backends");
    spec.operands = {x};
    spec.sources = x->sources();
    spec.backend = backend;
    QMILL_ASSIGN_OR_RETURN(made, builder_.Add(std::move(spec)));
    stages_.push_back(stage);
    return made;
  }

  // `user` is null for the graph's result.
  NodeOr Deliver(const Node& value, const Node* user) {
    const Node* x = copies_[value.index()];
    if (value.Is(Structure::kConstant) ||
        (user != nullptr && StageOf(*user) == StageOf(value))) {
      return x;
    }
    const auto leaving = LayoutOn(&value, value);
    const auto entering = LayoutOn(user, value);
    const bool stays_packed =
        leaving && entering && user->backend() == value.backend();
    if (leaving) {
      const int64_t stage = StageOf(value);
      QMILL_ASSIGN_OR_RETURN(x,
                             Convert(x, leaving->pack, value.backend(), stage));
      if (!stays_packed) {
        QMILL_ASSIGN_OR_RETURN(
            x, Convert(x, leaving->unpack, leaving->helper, stage + 1));
      }
    }
    if (entering) {
      const int64_t stage = StageOf(*user);
      if (!stays_packed) {
        QMILL_ASSIGN_OR_RETURN(
            x, Convert(x, entering->pack, entering->helper, stage - 1));
      }
      QMILL_ASSIGN_OR_RETURN(
          x, Convert(x, entering->unpack, user->backend(), stage));
    }
    return x;
  }

  const Graph& graph_;
  const Ints& old_stages_;
  const Backends& backends_;
  GraphBuilder builder_;
  Nodes copies_;
  Ints stages_;
  std::map<std::tuple<int64_t, int64_t, std::string>, const Node*> conversions_;
};

struct Group {
  // In the order of the graph.
  Nodes nodes;
  // Of the stages before conversions were added.
  int64_t first;
  int64_t last;

  const std::string& backend() const { return nodes[0]->backend(); }
};

// Adjacent stages on one backend.
std::vector<Group> GroupStages(const StagedGraph& staged,
                               const std::set<int64_t>& cuts) {
  std::map<int64_t, Nodes> by_stage;
  for (const Node* node : staged.graph.nodes()) {
    if (!IsLeaf(*node)) by_stage[staged.stages[node->index()]].push_back(node);
  }
  std::vector<Group> groups;
  for (const auto& [stage, nodes] : by_stage) {
    if (groups.empty() || groups.back().backend() != nodes[0]->backend() ||
        (cuts.contains(stage / 3) && groups.back().last < stage / 3)) {
      // A helper's conversions come before and after the stage's own nodes.
      groups.push_back({.first = (stage + 1) / 3});
    }
    Group& group = groups.back();
    group.nodes.insert(group.nodes.end(), nodes.begin(), nodes.end());
    group.last = (stage + 2) / 3 - 1;
  }
  for (Group& group : groups) std::ranges::sort(group.nodes, {}, &Node::index);
  return groups;
}

class RegionBuilder {
 public:
  RegionBuilder(const Graph& graph, const Backends& backends,
                std::vector<RefusedRegion>& refused)
      : graph_(graph),
        backends_(backends),
        refused_(refused),
        builder_(graph.registry()),
        outside_(graph.nodes().size()),
        uses_(CountUses(graph)) {}

  absl::StatusOr<Graph> Run(const std::vector<Group>& groups) {
    for (const Node* node : graph_.nodes()) builder_.ReserveName(node->name());
    for (const Node* input : graph_.inputs()) {
      QMILL_RETURN_IF_ERROR(Outside(*input).status());
    }
    for (const Group& group : groups) {
      if (group.backend() != kHostBackend) {
        QMILL_RETURN_IF_ERROR(AddRegion(group));
        continue;
      }
      for (const Node* node : group.nodes)
        QMILL_RETURN_IF_ERROR(Outside(*node).status());
    }
    return builder_.Finish(Outside(graph_.result()), graph_.output_names());
  }

 private:
  // Operands other than constants are there already, so this does not go deep.
  NodeOr Outside(const Node& node) {
    const Node*& copy = outside_[node.index()];
    if (copy != nullptr) return copy;
    Nodes operands;
    for (const Node* operand : node.operands()) {
      QMILL_ASSIGN_OR_RETURN(operands.emplace_back(), Outside(*operand));
    }
    QMILL_ASSIGN_OR_RETURN(copy, builder_.Copy(node, std::move(operands)));
    return copy;
  }

  absl::Status AddRegion(const Group& group) {
    QMILL_ASSIGN_OR_RETURN(RegionBody body, RegionBody::Of(group.nodes, uses_));
    NodeSpec region{.op = "region", .backend = group.backend()};
    for (const Node* operand : body.operands)
      region.operands.push_back(outside_[operand->index()]);
    region.graphs = {std::make_shared<const Graph>(std::move(body.graph))};
    const absl::Status status = Compile(region);
    if (absl::IsUnimplemented(status)) {
      refused_.push_back({group.first, group.last, status});
    } else {
      QMILL_RETURN_IF_ERROR(InContext(status, "region '", region.name, "'"));
    }
    const Nodes& exported = body.results;
    QMILL_ASSIGN_OR_RETURN(const Node* made, builder_.Add(std::move(region)));
    for (size_t i = 0; i < exported.size(); ++i) {
      QMILL_ASSIGN_OR_RETURN(
          outside_[exported[i]->index()],
          exported.size() == 1 ? made : builder_.TupleGetItem(made, i));
    }
    return absl::OkStatus();
  }

  absl::Status Compile(NodeSpec& region) {
    const ConfiguredBackend& backend = *FindBackend(backends_, region.backend);
    region.name = absl::StrCat(region.backend, "_", counts_[region.backend]++);
    if (!backend.def->options.empty()) {
      region.attributes["target"] = backend.options.ToString();
    }
    if (!backend.def->compile) return absl::OkStatus();
    const Graph& body = *region.graphs[0];
    QMILL_ASSIGN_OR_RETURN(const std::string program,
                           backend.def->compile(body, backend.options));
    if (backend.def->figures) {
      QMILL_ASSIGN_OR_RETURN(const auto figures,
                             backend.def->figures(body, program));
      region.annotations.insert(figures.begin(), figures.end());
    }
    if (program.empty()) return absl::OkStatus();
    QMILL_ASSIGN_OR_RETURN(
        region.attributes["program"],
        Tensor::FromBytes({ScalarType::kUint8, {std::ssize(program)}},
                          program));
    return absl::OkStatus();
  }

  const Graph& graph_;
  const Backends& backends_;
  std::vector<RefusedRegion>& refused_;
  GraphBuilder builder_;
  Nodes outside_;
  std::vector<int> uses_;
  std::map<std::string, int> counts_;
};

}  // namespace

absl::StatusOr<RegionBody> RegionBody::Of(absl::Span<const Node* const> nodes,
                                          const std::vector<int>& uses) {
  GraphBuilder body(nodes[0]->op().registry());
  Nodes inputs;
  std::unordered_map<int64_t, const Node*> inside;
  std::unordered_map<int64_t, int> uses_inside;
  for (const Node* node : nodes) {
    Nodes operands;
    for (const Node* operand : node->operands()) {
      ++uses_inside[operand->index()];
      const Node*& copy = inside[operand->index()];
      if (copy == nullptr && operand->Is(Structure::kConstant)) {
        QMILL_ASSIGN_OR_RETURN(copy, body.Copy(*operand, {}));
      } else if (copy == nullptr) {
        inputs.push_back(operand);
        QMILL_ASSIGN_OR_RETURN(
            copy, body.Placeholder(operand->name(), operand->type()));
      }
      operands.push_back(copy);
    }
    QMILL_ASSIGN_OR_RETURN(inside[node->index()], body.Copy(*node, operands));
  }
  Nodes exported;
  Nodes results;
  for (const Node* node : nodes) {
    if (uses_inside[node->index()] == uses[node->index()]) continue;
    exported.push_back(node);
    results.push_back(inside[node->index()]);
  }
  QMILL_ASSIGN_OR_RETURN(
      Graph graph,
      body.Finish(results.size() == 1 ? results[0] : body.Tuple(results)));
  return RegionBody{std::move(graph), std::move(inputs), std::move(exported)};
}

absl::StatusOr<Graph> BuildRegions(const Graph& graph, const Grouping& grouping,
                                   const Backends& backends,
                                   std::vector<RefusedRegion>& refused) {
  QMILL_ASSIGN_OR_RETURN(
      const StagedGraph staged,
      BoundaryConverter(graph, grouping.stages, backends).Run());
  return RegionBuilder(staged.graph, backends, refused)
      .Run(GroupStages(staged, grouping.cuts));
}

}  // namespace qmill
