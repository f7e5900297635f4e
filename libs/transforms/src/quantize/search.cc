#include "quantize/search.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>

#include "absl/strings/str_format.h"
#include "calibrate/statistics.h"
#include "internal/excerpt.h"
#include "qmill/analysis/counts.h"
#include "quantize/plan.h"
#include "quantize/quantize.h"

namespace qmill {
namespace {

// A precision that a layer can be raised to.
struct Level {
  std::string type;  // Of activations, as in the options.
  // Of a multiply-accumulate, relative to int8.
  double cost;
};

struct Layer {
  std::string glob;
  double work;
  // Its operator, if all nodes of that are layers of the search.
  std::string op;
  // Of its input, if that is rotated; else 0.
  double crest;
  bool is_input;
};

// For each layer, an index of the levels.
using Choice = std::vector<size_t>;

double WorkOf(const Node& node) {
  // Moving an element costs about as much as this many multiply-accumulates.
  constexpr double kMacsPerElement = 8;
  const auto* macs = node.op().Find<CountMacs>();
  return 1 + kMacsPerElement * node.tensor().elements() +
         (macs != nullptr ? macs->count(node) : 0);
}

// The largest value over the typical one: what a single scale has to span.
double CrestOfRotation(const Node& x) {
  const auto* range = x.Annotation<Floats>(annotation::kObserved);
  const std::optional<ChannelProfile> profile = ChannelProfile::Of(x);
  if (!x.Is("rotate") || range == nullptr || !profile) return 0;
  std::vector<float> deviations = profile->deviation;
  const auto median = deviations.begin() + std::ssize(deviations) / 2;
  std::ranges::nth_element(deviations, median);
  return (range->back() - range->front()) / (*median + 1e-30);
}

class Search {
 public:
  Search(const Graph& graph, const Options& options, const Goal& goal,
         Scorer& scorer, PassContext& context)
      : graph_(graph),
        options_(options),
        goal_(goal),
        scorer_(scorer),
        context_(context) {}

  absl::StatusOr<Raised> Run() {
    QMILL_RETURN_IF_ERROR(ListLayersAndLevels());
    QMILL_ASSIGN_OR_RETURN(Outcome best, Try(Choice(layers_.size(), 0)));
    scorer_.FocusOn(best.score);
    if (!goal_.IsMetBy(best.score)) {
      QMILL_ASSIGN_OR_RETURN(best, RaiseAll(std::move(best)));
      if (goal_.IsMetBy(best.score)) {
        QMILL_ASSIGN_OR_RETURN(best, LowerMost(std::move(best)));
        if (!goal_.returns_to_base) {
          QMILL_ASSIGN_OR_RETURN(best, LowerRotated(std::move(best)));
        }
      }
    }
    return Finish(std::move(best));
  }

 private:
  struct Outcome {
    Choice choice;
    Graph graph;
    Score score;
  };

  absl::Status ListLayersAndLevels() {
    QMILL_ASSIGN_OR_RETURN(const Plan plan, Plan::Make(graph_, options_));
    QMILL_REQUIRE(plan.base.is_integer(), "it starts from integer activations");
    std::vector<const Node*> nodes;
    std::ranges::copy_if(
        graph_.nodes(), std::back_inserter(nodes), [&](const Node* node) {
          if (node->Is(Structure::kPlaceholder))
            return goal_.raises_inputs && plan[*node].scheme.is_integer();
          return plan[*node].rule != nullptr && !FollowsItsOperand(*node);
        });
    // Layers of a kind tend to be alike, so they are measured together.
    std::ranges::sort(nodes, {}, [](const Node* node) {
      return std::pair(node->op().name(), node->index());
    });
    const std::vector<std::string> globs = GlobsOfNodes(graph_);
    std::map<std::string, int64_t> others = CountOps(graph_);
    for (const Node* node : nodes) --others[node->op().name()];
    for (const Node* node : nodes) {
      const std::string& op = node->op().name();
      layers_.push_back(
          {globs[node->index()], WorkOf(*node), others[op] == 0 ? op : "",
           node->operands().empty() ? 0 : CrestOfRotation(node->operand(0)),
           node->operands().empty()});
    }

    const bool is_int4 = plan.base.weights == ScalarType::kInt4;
    const bool is_int16 = plan.base.activations == ScalarType::kInt16;
    levels_ = {{std::string(NameOf(plan.base.activations)),
                (is_int16 ? 2 : 1) - (is_int4 ? 0.5 : 0)}};

    for (const Level& level : {Level{"int8", 1}, Level{"int16", 2},
                               Level{"bfloat16", 4}, Level{"float", 8}}) {
      if (level.cost > levels_[0].cost &&
          std::ranges::count(goal_.types, level.type) > 0) {
        levels_.push_back(level);
      }
    }
    names_weights_ = is_int4;
    return absl::OkStatus();
  }

  // With `as_kind`, for all the layers of its operator.
  absl::Status Assign(const Layer& layer, const Level& level,
                      std::vector<Options>& overrides,
                      bool as_kind = false) const {
    std::vector<std::pair<std::string, std::string>> fields = {
        {as_kind ? "op" : "match", as_kind ? layer.op : layer.glob},
        {"activations", layer.is_input && !level.type.starts_with("int")
                            ? "int16"
                            : level.type}};
    if (names_weights_ && &level != levels_.data() &&
        level.type.starts_with("int")) {
      fields.emplace_back("weights", "int8");
    }
    QMILL_ASSIGN_OR_RETURN(overrides.emplace_back(),
                           Plan::MakeOverride(fields));
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<Options>> OverridesOf(const Choice& choice) const {
    std::vector<Options> overrides;
    if (goal_.scales_rows &&
        std::ranges::count(choice, 0) < std::ssize(choice)) {
      QMILL_ASSIGN_OR_RETURN(
          overrides.emplace_back(),
          Plan::MakeOverride(
              {{"match", "*"},
               {"keep_type", goal_.keeps_types ? "true" : "false"},
               {"row_scales", "true"}}));
    }
    for (size_t first = 0, end = 0; first < choice.size(); first = end) {
      bool as_kind = !layers_[first].op.empty();
      for (; end < choice.size() && layers_[end].op == layers_[first].op; ++end)
        as_kind = as_kind && choice[end] == choice[first];
      as_kind = as_kind && end - first > 1;
      for (size_t i = first; i < (as_kind ? first + 1 : end); ++i) {
        if (choice[i] == 0) continue;
        QMILL_RETURN_IF_ERROR(
            Assign(layers_[i], levels_[choice[i]], overrides, as_kind));
      }
    }
    return overrides;
  }

  absl::StatusOr<Outcome> Try(Choice choice) {
    QMILL_ASSIGN_OR_RETURN(const auto overrides, OverridesOf(choice));
    QMILL_ASSIGN_OR_RETURN(
        Graph graph, QuantizeGraph(graph_, options_, overrides, context_));
    QMILL_ASSIGN_OR_RETURN(Score score, scorer_.Measure(graph));
    return Outcome{std::move(choice), std::move(graph), std::move(score)};
  }

  // Puts all layers on the lowest level that meets the target with ease, or
  // else on the best one.
  absl::StatusOr<Outcome> RaiseAll(Outcome best) {
    constexpr double kEaseDb = 2;
    for (size_t level = 1;
         level < levels_.size() && !goal_.IsMetBy(best.score, kEaseDb);
         ++level) {
      QMILL_ASSIGN_OR_RETURN(Outcome raised,
                             Try(Choice(layers_.size(), level)));
      if (std::pair(goal_.IsMetBy(raised.score), raised.score.db) >
          std::pair(goal_.IsMetBy(best.score), best.score.db)) {
        best = std::move(raised);
      }
    }
    return best;
  }

  // The noise at the outputs with these layers on `level`, and the others in
  // float.
  absl::StatusOr<double> Probe(size_t first, size_t end, const Level& level) {
    const Level exact{"float"};
    // Fitting the weights for each probe would take too long.
    std::vector<Options> overrides(1);
    QMILL_ASSIGN_OR_RETURN(
        overrides[0],
        Plan::MakeOverride(
            {{"match", "*"},
             {"keep_type", goal_.raises_inputs ? "true" : "false"},
             {"fit_weights", "false"},
             {"bias_correction", "plain"}}));
    for (size_t i = 0; i < layers_.size(); ++i) {
      QMILL_RETURN_IF_ERROR(
          Assign(layers_[i], i >= first && i < end ? level : exact, overrides));
    }
    QMILL_ASSIGN_OR_RETURN(
        const Graph graph,
        QuantizeGraph(graph_, options_, overrides, context_));
    return scorer_.Probe(graph);
  }

  // Each layer's noise on a level. It halves the group of layers that matters
  // most, again and again, so quiet and cheap ones share a measurement.
  absl::StatusOr<Floats> MeasureNoise(const Level& level) {
    struct Group {
      size_t first;
      size_t end;
      double priority;
    };
    QMILL_ASSIGN_OR_RETURN(const double floor, Probe(0, 0, level));
    Floats noise(layers_.size(), 1);
    std::vector<Group> groups = {{0, layers_.size(), 1}};
    const int64_t probes = goal_.probes;
    for (int64_t done = 0; done + 2 <= probes; done += 2) {
      context_.progress("probing layers", done, probes);
      const auto worst = std::ranges::max_element(groups, {}, &Group::priority);
      const auto [first, end, priority] = *worst;
      if (end - first < 2) break;
      groups.erase(worst);
      const size_t middle = std::midpoint(first, end);
      for (const auto& [from, to] :
           {std::pair(first, middle), std::pair(middle, end)}) {
        QMILL_ASSIGN_OR_RETURN(const double measured, Probe(from, to, level));
        // Never 0, so that the lowest price raises every layer.
        const double own = std::max(measured - floor, 1e-20 / level.cost);
        double work = 0;
        for (size_t i = from; i < to; ++i) {
          noise[i] = own / (to - from);
          work += layers_[i].work;
        }
        groups.push_back({from, to, to - from > 1 ? own * work : -1});
      }
    }
    context_.progress("probing layers", probes, probes);
    return noise;
  }

  // Puts a price on work, and gives each layer the level with the least noise
  // plus cost. Bisection finds the highest price that still meets the target.
  absl::StatusOr<Outcome> LowerMost(Outcome best) {
    const size_t top = best.choice[0];
    const size_t bottom = goal_.returns_to_base ? 0 : 1;
    std::vector<Floats> noise(top + 1, Floats(layers_.size()));
    for (size_t level = bottom; level < top; ++level) {
      QMILL_ASSIGN_OR_RETURN(noise[level], MeasureNoise(levels_[level]));
    }
    // The prices at which some layer changes its mind.
    Floats prices;
    for (size_t i = 0; i < layers_.size(); ++i) {
      for (size_t high = 1; high <= top; ++high) {
        for (size_t low = bottom; low < high; ++low) {
          prices.push_back((noise[low][i] - noise[high][i]) / layers_[i].work /
                           (levels_[high].cost - levels_[low].cost));
        }
      }
    }
    std::erase_if(prices, [](double price) { return !(price > 0); });
    std::ranges::sort(prices);
    const auto choice_at = [&](double price) {
      Choice choice(layers_.size(), bottom);
      for (size_t i = 0; i < choice.size(); ++i) {
        const auto total = [&](size_t level) {
          return noise[level][i] +
                 price * layers_[i].work * levels_[level].cost;
        };
        for (size_t level = bottom + 1; level <= top; ++level) {
          if (total(level) < total(choice[i])) choice[i] = level;
        }
      }
      return choice;
    };
    for (int64_t low = 0, high = std::ssize(prices), tries = 0; low < high;) {
      const int64_t middle = std::midpoint(low, high);
      Choice choice = choice_at(prices[middle] * (1 - 1e-6));
      context_.progress("trying choices", tries++,
                        std::bit_width(prices.size()) + 1);
      if (choice != best.choice) {
        QMILL_ASSIGN_OR_RETURN(Outcome tried, Try(std::move(choice)));
        if (!goal_.IsMetBy(tried.score)) {
          high = middle;
          continue;
        }
        best = std::move(tried);
      }
      low = middle + 1;
    }
    context_.progress("trying choices", 1, 1);
    return best;
  }

  // Puts the rotated layers with the calmest inputs back on the first level:
  // all, three quarters or half. Few batches judge a large model, hence the
  // ease.
  absl::StatusOr<Outcome> LowerRotated(Outcome best) {
    constexpr double kEaseDb = 3;
    std::vector<size_t> calmest;
    for (size_t i = 0; i < layers_.size(); ++i) {
      if (layers_[i].crest > 0) calmest.push_back(i);
    }
    std::ranges::sort(calmest, {},
                      [&](size_t i) { return std::pair(layers_[i].crest, i); });
    if (calmest.empty() || !goal_.IsMetBy(best.score, kEaseDb)) return best;
    for (const size_t quarters : {4, 3, 2}) {
      Choice choice = best.choice;
      for (size_t i = 0; i < calmest.size() * quarters / 4; ++i)
        choice[calmest[i]] = 0;
      QMILL_ASSIGN_OR_RETURN(Outcome tried, Try(std::move(choice)));
      if (goal_.IsMetBy(tried.score, kEaseDb)) return tried;
    }
    return best;
  }

  absl::StatusOr<Raised> Finish(Outcome outcome) const {
    double all_work = 0;
    double raised_work = 0;
    for (size_t i = 0; i < layers_.size(); ++i) {
      all_work += layers_[i].work;
      raised_work += outcome.choice[i] > 0 ? layers_[i].work : 0;
    }
    QMILL_ASSIGN_OR_RETURN(std::vector<Options> overrides,
                           OverridesOf(outcome.choice));
    return Raised{std::move(outcome.graph),
                  std::move(outcome.score),
                  std::move(overrides),
                  std::ssize(layers_) - std::ranges::count(outcome.choice, 0),
                  std::ssize(layers_),
                  raised_work / std::max(all_work, 1.0)};
  }

  const Graph& graph_;
  const Options& options_;
  const Goal& goal_;
  Scorer& scorer_;
  PassContext& context_;
  std::vector<Layer> layers_;
  std::vector<Level> levels_;
  bool names_weights_ = false;
};

}  // namespace

void Goal::KeepToIntegers() {
  std::erase_if(
      types, [](const std::string& type) { return !type.starts_with("int"); });
}

void Goal::KeepToTarget(const Options& options) {
  if (!options.Has("target_types")) return;
  std::erase_if(types, [&](const std::string& type) {
    return std::ranges::count(options.StringList("target_types"), type) == 0;
  });
}

bool Goal::IsMetBy(const Score& score, double spare_db) const {
  return (!target_db || score.assured_db >= *target_db + spare_db) &&
         (!max_top1_drop || score.top1_drop <= *max_top1_drop) &&
         (!target_metric || score.metric >= *target_metric);
}

std::string Raised::Summary() const {
  return absl::StrFormat("raised %d of %d layers, with %.0f%% of the work",
                         raised_layers, layers, 100 * share_of_work);
}

std::string Raised::Overrides(const Options& options) const {
  std::string yaml;
  for (const auto& list : {overrides, options.Records("overrides")}) {
    for (const Options& entry : list)
      absl::StrAppend(&yaml, "  - ", entry.ToString(), "\n");
  }
  return yaml.empty() ? "overrides: []\n" : "overrides:\n" + yaml;
}

absl::StatusOr<Raised> RaiseLayers(const Graph& prepared,
                                   const Options& options, const Goal& goal,
                                   Scorer& scorer, PassContext& context) {
  return Search(prepared, options, goal, scorer, context).Run();
}

}  // namespace qmill
