#include <algorithm>
#include <ranges>

#include "passes.h"
#include "qmill/analysis/needs.h"

namespace qmill {
namespace {

// A tensor of the old graph, in one of the forms in which it is needed.
struct Form {
  Need need;
  const Node* node;
};
using Forms = std::vector<Form>;
// The forms of each element of an old node's result.
using Value = std::vector<Forms>;

// The analysis has recorded every need that is looked up, so it is there.
const Node* Find(const Forms& forms, const Need& need = {}) {
  return std::ranges::find(forms, need, &Form::need)->node;
}

absl::StatusOr<bool> Hoist(Graph& graph);

// Rebuilds one graph with each requantization at the producer of its operand.
class Hoister {
 public:
  // `arguments` are the operands of the region, if the graph is a region's.
  Hoister(const Graph& graph, const Needs& needs,
          const std::vector<Value>* arguments)
      : graph_(graph),
        needs_(needs),
        arguments_(arguments),
        builder_(graph.registry()),
        values_(graph.nodes().size()) {}

  absl::StatusOr<Graph> RebuildOutermost() {
    QMILL_RETURN_IF_ERROR(VisitAll());
    return builder_.Finish(AsIs(graph_.result()), graph_.output_names());
  }

 private:
  absl::Status VisitAll() {
    for (const Node* node : graph_.nodes()) builder_.ReserveName(node->name());
    for (const Node* node : graph_.nodes()) {
      builder_.SetSources(node->sources());
      QMILL_ASSIGN_OR_RETURN(values_[node->index()], Visit(*node));
    }
    builder_.SetSources({});
    return absl::OkStatus();
  }

  const Value& ValueOf(const Node& node) const { return values_[node.index()]; }

  NodeOr AsIs(const Node& node) {
    std::vector<const Node*> elements;
    for (const Forms& forms : ValueOf(node)) elements.push_back(Find(forms));
    return node.type().is_tuple() ? builder_.Tuple(elements) : elements[0];
  }

  absl::StatusOr<Value> Visit(const Node& node) {
    if (!needs_.IsNeeded(node) && !node.Is(Structure::kPlaceholder)) {
      return Value(node.type().elements().size());
    }
    if (node.Is("requantize")) {
      const Need need{Requantization::Of(node)};
      return Value{{{{}, Find(ValueOf(node.operand(0))[0], need)}}};
    }
    if (node.Is(Structure::kTuple)) {
      Value value;
      for (const Node* operand : node.operands()) {
        value.push_back(ValueOf(*operand)[0]);
      }
      return value;
    }
    if (node.Is(Structure::kTupleItem)) {
      return Value{ValueOf(node.operand(0))[node.Int("index")]};
    }
    if (node.Is(Structure::kRegion)) return VisitRegion(node);
    if (node.Is(Structure::kPlaceholder) && arguments_ != nullptr)
      return Receive(node);
    return VisitProducer(node);
  }

  // A placeholder for each form in which the region needs an operand.
  absl::StatusOr<Value> Receive(const Node& node) {
    const Value& outside = (*arguments_)[next_argument_++];
    Value value(outside.size());
    for (size_t e = 0; e < value.size(); ++e) {
      for (const Need& need : std::views::reverse(needs_.Of(node)[e])) {
        operands_.push_back(Find(outside[e], need));
        QMILL_ASSIGN_OR_RETURN(
            const Node* placeholder,
            builder_.Placeholder(value[e].empty() && e == 0 ? node.name() : "",
                                 operands_.back()->type()));
        value[e].push_back({need, placeholder});
      }
    }
    return value;
  }

  absl::StatusOr<Value> VisitRegion(const Node& node) {
    std::vector<Value> arguments;
    for (const Node* operand : node.operands()) {
      arguments.push_back(ValueOf(*operand));
    }
    Hoister inside(node.graph(), needs_.Inside(node), &arguments);
    QMILL_RETURN_IF_ERROR(inside.VisitAll());

    Value value(needs_.Of(node).size());
    std::vector<const Node*> results;
    for (size_t e = 0; e < value.size(); ++e) {
      for (const Need& need : std::views::reverse(needs_.Of(node)[e])) {
        results.push_back(Find(inside.ValueOf(node.graph().result())[e], need));
        value[e].push_back({need, nullptr});
      }
    }
    QMILL_ASSIGN_OR_RETURN(
        Graph body,
        inside.builder_.Finish(
            results.size() == 1 ? results[0] : inside.builder_.Tuple(results)));
    NodeSpec spec = node.spec();
    spec.operands = inside.operands_;
    spec.graphs = {std::make_shared<const Graph>(std::move(body))};
    DropProgram(spec);
    QMILL_ASSIGN_OR_RETURN(const Node* region, builder_.Add(std::move(spec)));
    QMILL_ASSIGN_OR_RETURN(results, Elements(region));
    auto next = results.begin();
    for (Forms& forms : value) {
      for (Form& form : forms) form.node = *next++;
    }
    return value;
  }

  absl::StatusOr<std::vector<const Node*>> Elements(const Node* node) {
    if (node->type().is_tuple()) return builder_.TupleItems(node);
    return std::vector<const Node*>{node};
  }

  absl::StatusOr<Value> VisitProducer(const Node& node) {
    NodeSpec spec = node.spec();
    for (const Node*& operand : spec.operands) {
      QMILL_ASSIGN_OR_RETURN(operand, AsIs(*operand));
    }
    QMILL_RETURN_IF_ERROR(TransformNestedGraphs(spec, Hoist).status());
    QMILL_ASSIGN_OR_RETURN(const Node* producer, builder_.Add(std::move(spec)));
    QMILL_ASSIGN_OR_RETURN(const auto elements, Elements(producer));
    Value value(elements.size());
    for (size_t e = 0; e < value.size(); ++e) {
      value[e].push_back({{}, elements[e]});
      // Needs were found backward, so this is the order of their uses.
      for (const Need& need : std::views::reverse(needs_.Of(node)[e])) {
        if (!need.requantization) continue;
        NodeSpec requantize{.op = "requantize",
                            .operands = {elements[e]},
                            .backend = node.backend()};
        if (graph_.Owns(need.origin)) requantize.name = need.origin->name();
        need.requantization->AttachTo(requantize);
        QMILL_ASSIGN_OR_RETURN(const Node* narrow,
                               builder_.Add(std::move(requantize)));
        value[e].push_back({need, narrow});
      }
    }
    return value;
  }

  const Graph& graph_;
  const Needs& needs_;
  const std::vector<Value>* arguments_;
  size_t next_argument_ = 0;
  // What the rebuilt region takes, as nodes of the graph around it.
  std::vector<const Node*> operands_;
  GraphBuilder builder_;
  std::vector<Value> values_;
};

// Whether each requantize follows its producer, and repeats no other.
bool IsHoisted(const Graph& graph, bool is_region) {
  const Node* producer = nullptr;
  std::vector<std::pair<const Node*, Requantization>> seen;
  const auto is_own = [&](const Node& value) {
    return &value == producer ||
           (value.Is(Structure::kTupleItem) && &value.operand(0) == producer);
  };
  for (const Node* node : graph.nodes()) {
    for (const auto& nested : node->spec().graphs) {
      if (!IsHoisted(*nested, node->Is(Structure::kRegion))) return false;
    }
    if (node->Is("requantize")) {
      std::pair use(&node->operand(0), *Requantization::Of(*node));
      if (!is_own(*use.first) || std::ranges::count(seen, use) > 0)
        return false;
      seen.push_back(std::move(use));
    } else if (!is_own(*node)) {
      const bool passes_on = node->Is(Structure::kTuple) ||
                             node->Is(Structure::kTupleItem) ||
                             node->Is(Structure::kRegion) ||
                             (is_region && node->Is(Structure::kPlaceholder));
      producer = passes_on ? nullptr : node;
      seen.clear();
    }
  }
  return true;
}

absl::StatusOr<bool> Hoist(Graph& graph) {
  if (IsHoisted(graph, /*is_region=*/false)) return false;
  const Needs needs = Needs::Analyze(graph);
  QMILL_ASSIGN_OR_RETURN(graph,
                         Hoister(graph, needs, nullptr).RebuildOutermost());
  graph.RemoveDeadNodes();
  return true;
}

}  // namespace

PassDef HoistRequantizePass() {
  return {
      "hoist-requantize",
      "Leaves one requantize for each distinct need, right after its producer",
      [](Graph& graph, const Options&, PassContext&) { return Hoist(graph); }};
}

}  // namespace qmill
