#include "quantize/plan.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "internal/excerpt.h"
#include "qmill/ir/states.h"

namespace qmill {
namespace {

using Kind = QuantRule::Kind;

bool GivesFloat(const Node& node) {
  return !node.type().is_tuple() && node.scalar() == ScalarType::kFloat32;
}

bool IsFloatOperator(const Node& node) {
  return !node.op().Has(kStructural) &&
         std::ranges::count(node.type().elements(), ScalarType::kFloat32,
                            &TensorType::scalar) > 0;
}

bool IsFinite(const Node* node) {
  if (node->constant() == nullptr) {
    return node->Annotation<int64_t>(annotation::kNotFinite) == nullptr;
  }
  const Tensor& value = *node->constant();
  return value.scalar() != ScalarType::kFloat32 ||
         std::all_of(value.data<float>(), value.data<float>() + value.size(),
                     [](float x) { return std::isfinite(x); });
}

// Why the node cannot take its scheme's type; empty if it can.
std::string Obstacle(const Node& node, const Scheme& scheme) {
  const auto* rule = node.op().Find<QuantRule>();
  if (scheme.activations == ScalarType::kFloat32)
    return "the options ask for it";
  if (const auto* why = node.Annotation<std::string>(annotation::kWhyFloat))
    return *why;
  if (rule != nullptr && rule->kind == Kind::kStayFloat) {
    return "the operator asks for it";
  }
  if (node.Is(Structure::kScan) && scheme.is_integer()) {
    const auto is_ranged = [](const Node* input) {
      return !GivesFloat(*input) ||
             (input->status() == NodeStatus::kCalibrated && IsFinite(input));
    };
    return std::ranges::all_of(node.graph().inputs(), is_ranged)
               ? ""
               : "its body has no finite ranges";
  }
  if (node.type().is_tuple() || node.op().nested_graphs() > 0 ||
      node.op().Has(kConverts) || node.operands().empty() ||
      !GivesFloat(node.operand(0)) ||
      (rule == nullptr && scheme.is_integer())) {
    return absl::StrCat(node.op().name(), " has no ",
                        NameOf(scheme.activations), " form");
  }
  if (!scheme.is_integer()) return "";
  if (!IsFinite(&node) || !std::ranges::all_of(node.operands(), IsFinite)) {
    return "it takes or gives values that are not finite";
  }
  if (rule->kind == Kind::kAccumulate &&
      (node.operands().size() != 3 || node.operand(1).constant() == nullptr ||
       node.operand(2).constant() == nullptr)) {
    return "its weights or bias are not constant";
  }
  if (!rule->check) return "";
  return std::string(rule->check(node, scheme.activations).message());
}

// Whether one scale for all operands would be so many times too coarse for one.
bool JoinsUnlikeRanges(const Node& node, double times) {
  Floats widths;
  for (const Node* operand : node.operands()) {
    const auto* range = operand->Annotation<Floats>(annotation::kRange);
    if (range != nullptr && range->size() == 2) {
      widths.push_back((*range)[1] - (*range)[0]);
    }
  }
  return !widths.empty() &&
         std::ranges::max(widths) >= times * std::ranges::min(widths);
}

const Node& OutputOf(const Graph& flat, const State& state) {
  return flat.result().Is(Structure::kTuple)
             ? flat.result().operand(state.output)
             : flat.result();
}

// The nodes through which a state comes back to itself.
std::vector<const Node*> CycleOf(const Graph& flat, const State& state) {
  std::vector<bool> follows(flat.nodes().size());
  std::vector<bool> leads(flat.nodes().size());
  for (const Node* node : flat.nodes()) {
    follows[node->index()] =
        node == flat.inputs()[state.input] ||
        std::ranges::any_of(node->operands(), [&](const Node* x) -> bool {
          return follows[x->index()];
        });
  }
  leads[OutputOf(flat, state).index()] = true;
  std::vector<const Node*> cycle;
  for (const Node* node : std::views::reverse(flat.nodes())) {
    if (!leads[node->index()] || !follows[node->index()]) continue;
    cycle.push_back(node);
    for (const Node* x : node->operands()) leads[x->index()] = true;
  }
  return cycle;
}

class Planner {
 public:
  Planner(const Graph& graph, Plan& plan)
      : graph_(graph), plan_(plan), states_(StatesOf(graph)) {
    plan_.nodes.assign(graph_.nodes().size(), {.request = {plan_.base}});
  }

  absl::Status Ask(absl::Span<const Options> overrides) {
    for (const State& state : states_) WidenCycle(state);
    if (!overrides.empty()) IndexNames();
    for (const Options& entry : overrides) {
      QMILL_RETURN_IF_ERROR(Override(entry));
    }
    return absl::OkStatus();
  }

  void Decide() {
    for (NodePlan& node : plan_.nodes) node.scheme = node.request.scheme;
    for (const Node* node : graph_.nodes()) {
      for (const Node* operand : node->operands()) {
        Of(*operand).users.push_back(node);
      }
      Choose(*node);
    }
    KeepEndingsInFloat();
    KeepIdleMovesInFloat();
    for (const Node* node : graph_.nodes()) ChooseWeights(*node);
  }

 private:
  NodePlan& Of(const Node& node) { return plan_.nodes[node.index()]; }

  bool IsFloat32(const Node& node) {
    return Of(node).scheme.activations == ScalarType::kFloat32;
  }

  void LeaveInFloat(const Node& node, std::string why) {
    Of(node).scheme.activations = ScalarType::kFloat32;
    Of(node).rule = nullptr;
    Of(node).why_float = std::move(why);
  }

  // Errors in a state that is computed from itself add up over the steps. One
  // that only delays is copied exactly.
  void WidenCycle(const State& state) {
    const std::vector<const Node*> cycle = CycleOf(graph_, state);
    const auto only_moves = [](const Node* node) {
      return node->op().Has(kMovesData) || node->operands().empty();
    };
    if (plan_.base.activations != ScalarType::kInt8 ||
        std::ranges::all_of(cycle, only_moves))
      return;
    for (const Node* node : cycle) {
      if (node->op().Find<CountMacs>() == nullptr)
        Of(*node).request.scheme.activations = ScalarType::kInt16;
    }
  }

  bool IsState(const Node& node) const {
    return std::ranges::any_of(states_, [&](const State& state) {
      return &node == graph_.inputs()[state.input] ||
             &node == &OutputOf(graph_, state);
    });
  }

  bool IsOverridden(const Node& node) { return Of(node).request.is_overridden; }

  void IndexNames() {
    for (const Node* node : graph_.nodes()) {
      if (node->op().Has(kStructural) && !node->Is(Structure::kPlaceholder))
        continue;
      matchable_.push_back(node);
      by_name_[node->name()].push_back(node);
      for (const std::string& name : node->sources())
        by_name_[name].push_back(node);
    }
  }

  absl::Status Override(const Options& entry) {
    const std::string glob = entry.String("match");
    const std::string op = entry.String("op");
    QMILL_REQUIRE(!glob.empty() || !op.empty(),
                  "an override needs 'match' or 'op'");
    const bool is_pattern =
        glob.empty() || glob.find_first_of("*?[\\") != std::string::npos;
    const bool sets_type = entry.Has("activations");
    bool matched = false;
    for (const Node* node : is_pattern ? matchable_ : by_name_[glob]) {
      if ((!glob.empty() && !MatchesGlob(*node, glob)) ||
          (!op.empty() && !node->Is(op)))
        continue;
      Request& request = Of(*node).request;
      QMILL_ASSIGN_OR_RETURN(request.scheme, request.scheme.With(entry));
      request.is_overridden |= sets_type;
      matched = true;
    }
    if (matched) return absl::OkStatus();
    QMILL_REQUIRE(op.empty(), "an override matches nothing: there is no ", op,
                  glob.empty() ? "" : " named ", glob);
    std::vector<std::string> names;
    for (const Node* node : matchable_) {
      names.insert(names.end(), node->sources().begin(), node->sources().end());
      if (node->sources().empty()) names.push_back(node->name());
    }
    return InContext(UnknownName("layer", glob, names),
                     "an override matches nothing");
  }

  void Choose(const Node& node) {
    if (node.Is(Structure::kTupleItem) && Of(node.operand(0)).rule != nullptr) {
      Of(node).scheme.activations = kLoopType;
      return;
    }
    if (!IsFloatOperator(node)) {
      const bool integer_input =
          node.Is(Structure::kPlaceholder) && Of(node).scheme.is_integer() &&
          (plan_.integer_io || IsState(node)) && GivesFloat(node) &&
          node.Annotation<std::string>(annotation::kWhyFloat) == nullptr;
      if (!integer_input) LeaveInFloat(node, "");
      return;
    }
    // Moving data is no reason to change its precision.
    const bool follows = FollowsItsOperand(node) && !IsOverridden(node) &&
                         !IsFloat32(node.operand(0));
    const Scheme& own = Of(node).scheme;
    Of(node).ends_finely =
        (own.keeps_type && own.activations == ScalarType::kFloat32) ||
        (FollowsItsOperand(node) && !IsOverridden(node) &&
         Of(node.operand(0)).ends_finely);
    Adopt(node, Of(follows ? node.operand(0) : node).scheme);
  }

  void Adopt(const Node& node, const Scheme& scheme) {
    Of(node).scheme = scheme;
    Of(node).rule = scheme.is_integer() ? node.op().Find<QuantRule>() : nullptr;
    if (std::string why = Obstacle(node, scheme); !why.empty()) {
      LeaveInFloat(node, std::move(why));
    }
  }

  void ChooseWeights(const Node& node) {
    NodePlan& plan = Of(node);
    const Scheme& scheme = plan.scheme;
    if (!GivesFloat(node) || (plan.rule == nullptr && !scheme.weights_only))
      return;
    const auto can_round = [&](size_t i) {
      return i < node.operands().size() &&
             node.operand(i).constant() != nullptr &&
             GivesFloat(node.operand(i)) &&
             node.operand(i).tensor().elements() > 0 &&
             IsFinite(&node.operand(i));
    };
    const auto* rows = node.op().Find<RowScaled>();
    const auto* rule = node.op().Find<QuantRule>();
    if (scheme.row_scales && rows != nullptr && can_round(rows->weights) &&
        rows->suits(node, scheme.activations)) {
      plan.row_scaled = rows;
      plan.why_float.clear();
    } else {
      plan.stores_integers = scheme.weights_only && rule != nullptr &&
                             rule->kind == Kind::kAccumulate && can_round(1);
    }
  }

  void KeepEndingsInFloat() {
    // Whether only data movement lies between the node and the outputs.
    std::vector<bool> ends(graph_.nodes().size());
    for (const Node* node : std::views::reverse(graph_.nodes())) {
      ends[node->index()] =
          !IsState(*node) &&
          std::ranges::all_of(Of(*node).users, [&](const Node* user) {
            return ends[user->index()] &&
                   (user->Is(Structure::kTuple) || user->op().Has(kMovesData));
          });
      const auto* rule = node->op().Find<QuantRule>();
      if (!ends[node->index()] || rule == nullptr || IsFloat32(*node) ||
          IsOverridden(*node)) {
        continue;
      }
      if (plan_.integer_io) {
        if (rule->kind == Kind::kUnifyInputs && JoinsUnlikeRanges(*node, 16))
          plan_.lossy_joins.push_back(node);
      } else if (rule->float_at_output) {
        LeaveInFloat(*node, "it ends the model, and the outputs are float");
      } else if (Of(*node).rule != nullptr &&
                 rule->kind == Kind::kUnifyInputs &&
                 JoinsUnlikeRanges(*node, 4)) {
        LeaveInFloat(*node, "it joins outputs of unlike ranges");
      }
    }
  }

  // Quantizing only to move data from float to float would round for nothing.
  void KeepIdleMovesInFloat() {
    std::vector<bool> moves_float(graph_.nodes().size());
    for (const Node* node : graph_.nodes()) {
      moves_float[node->index()] =
          node->op().Has(kMovesData) && !IsFloat32(*node) &&
          !IsOverridden(*node) &&
          std::ranges::any_of(node->operands(), [&](const Node* operand) {
            return GivesFloat(*operand) && operand->constant() == nullptr &&
                   (IsFloat32(*operand) || moves_float[operand->index()]);
          });
    }
    for (const Node* node : std::views::reverse(graph_.nodes())) {
      if (!moves_float[node->index()]) continue;
      bool is_idle = true;
      for (const Node* user : Of(*node).users) {
        if (IsFloat32(*user)) continue;
        is_idle = false;
        // Nor should it round more than the layer that it moves the data for.
        if (FollowsItsOperand(*node) &&
            Of(*node).scheme.activations == ScalarType::kInt8 &&
            Of(*user).scheme.activations != ScalarType::kInt8) {
          Adopt(*node, Of(*user).scheme);
        }
      }
      if (is_idle)
        LeaveInFloat(*node, "it only moves data between float nodes");
    }
  }

  const Graph& graph_;
  Plan& plan_;
  std::vector<State> states_;
  std::vector<const Node*> matchable_;
  std::map<std::string, std::vector<const Node*>> by_name_;
};

}  // namespace

bool FollowsItsOperand(const Node& node) {
  return node.op().Has(kMovesData) && node.operands().size() == 1;
}

std::vector<OptionSpec> Plan::OverrideSpecs() {
  std::vector<OptionSpec> specs = Scheme::OptionSpecs(false);
  specs.insert(
      specs.begin(),
      {{"match", OptionKind::kString, "",
        "A shell pattern for names in the source model"},
       {"op", OptionKind::kString, "", "Only the layers of this operator"}});
  return specs;
}

absl::StatusOr<Options> Plan::MakeOverride(
    const std::vector<std::pair<std::string, std::string>>& fields) {
  OptionText text;
  for (const auto& [key, value] : fields)
    text.items.push_back(OptionText::Scalar(key, value));
  return Options::Parse(OverrideSpecs(), text);
}

absl::StatusOr<Plan> Plan::Make(const Graph& graph, const Options& options,
                                absl::Span<const Options> overrides) {
  Plan plan;
  QMILL_ASSIGN_OR_RETURN(plan.base, Scheme().With(options));
  plan.integer_io = options.String("io") == "integer";

  QMILL_REQUIRE(!plan.integer_io || plan.base.is_integer(),
                "io: integer needs int8 or int16 activations");
  std::vector<Options> all = options.Records("overrides");
  all.insert(all.begin(), overrides.begin(), overrides.end());
  Planner planner(graph, plan);
  QMILL_RETURN_IF_ERROR(planner.Ask(all));
  planner.Decide();
  return plan;
}

Plan Plan::Make(const Graph& graph, const Scheme& base, bool integer_io,
                const std::vector<Request>& requests) {
  Plan plan{.base = base, .integer_io = integer_io};
  Planner planner(graph, plan);
  for (size_t i = 0; i < requests.size(); ++i)
    plan.nodes[i].request = requests[i];
  planner.Decide();
  return plan;
}

}  // namespace qmill
