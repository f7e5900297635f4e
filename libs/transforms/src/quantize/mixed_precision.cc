#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_format.h"
#include "internal/excerpt.h"
#include "passes.h"
#include "qmill/analysis/counts.h"
#include "qmill/ir/file.h"
#include "quantize/plan.h"
#include "quantize/quantize.h"
#include "quantize/scorer.h"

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

absl::StatusOr<Options> MakeOverride(
    const std::vector<std::pair<std::string, std::string>>& fields) {
  OptionText text;
  for (const auto& [key, value] : fields) {
    text.items.push_back(OptionText::Scalar(key, value));
  }
  return Options::Parse(Plan::OverrideSpecs(), text);
}

class Search {
 public:
  Search(const Graph& graph, const Options& options, Scorer& scorer,
         PassContext& context)
      : graph_(graph), options_(options), scorer_(scorer), context_(context) {}

  absl::StatusOr<Graph> Run() {
    QMILL_RETURN_IF_ERROR(ListLayersAndLevels());
    QMILL_ASSIGN_OR_RETURN(Outcome best, Try(Choice(layers_.size(), 0)));
    scorer_.FocusOn(best.score);
    if (!Meets(best.score)) {
      QMILL_ASSIGN_OR_RETURN(best, RaiseAll(std::move(best)));
      if (Meets(best.score)) {
        QMILL_ASSIGN_OR_RETURN(best, LowerMost(std::move(best)));
      }
    }
    QMILL_RETURN_IF_ERROR(Tell(best));
    return std::move(best.graph);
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
          return plan[*node].rule != nullptr && !FollowsItsOperand(*node);
        });
    // Layers of a kind tend to be alike, so they are measured together.
    std::ranges::sort(nodes, {}, [](const Node* node) {
      return std::pair(node->op().name(), node->index());
    });
    const std::vector<std::string> globs = GlobsOfNodes(graph_);
    for (const Node* node : nodes) {
      layers_.push_back({globs[node->index()], WorkOf(*node)});
    }

    const bool is_int4 = plan.base.weights == ScalarType::kInt4;
    const bool is_int16 = plan.base.activations == ScalarType::kInt16;
    levels_ = {{std::string(NameOf(plan.base.activations)),
                (is_int16 ? 2 : 1) - (is_int4 ? 0.5 : 0)}};
    const std::vector<std::string> allowed = options_.StringList("types");
    for (const Level& level : {Level{"int8", 1}, Level{"int16", 2},
                               Level{"bfloat16", 4}, Level{"float", 8}}) {
      if (level.cost > levels_[0].cost &&
          std::ranges::count(allowed, level.type) > 0) {
        levels_.push_back(level);
      }
    }
    names_weights_ = is_int4;
    return absl::OkStatus();
  }

  bool Meets(const Score& score, double spare_db = 0) const {
    return (!options_.Has("target_db") ||
            score.assured_db >= options_.Float("target_db") + spare_db) &&
           (!options_.Has("max_top1_drop") ||
            score.top1_drop <= options_.Float("max_top1_drop"));
  }

  absl::Status Assign(const Layer& layer, const Level& level,
                      std::vector<Options>& overrides) const {
    std::vector<std::pair<std::string, std::string>> fields = {
        {"match", layer.glob}, {"activations", level.type}};
    if (names_weights_ && &level != levels_.data() &&
        level.type.starts_with("int")) {
      fields.emplace_back("weights", "int8");
    }
    QMILL_ASSIGN_OR_RETURN(overrides.emplace_back(), MakeOverride(fields));
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<Options>> OverridesOf(const Choice& choice) const {
    std::vector<Options> overrides;
    for (size_t i = 0; i < choice.size(); ++i) {
      if (choice[i] == 0) continue;
      QMILL_RETURN_IF_ERROR(Assign(layers_[i], levels_[choice[i]], overrides));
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
         level < levels_.size() && !Meets(best.score, kEaseDb); ++level) {
      QMILL_ASSIGN_OR_RETURN(Outcome raised,
                             Try(Choice(layers_.size(), level)));
      if (std::pair(Meets(raised.score), raised.score.db) >
          std::pair(Meets(best.score), best.score.db)) {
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
    QMILL_ASSIGN_OR_RETURN(overrides[0],
                           MakeOverride({{"match", "*"},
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
    const int64_t probes = options_.Int("probes");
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
    std::vector<Floats> noise(top + 1, Floats(layers_.size()));
    for (size_t level = 0; level < top; ++level) {
      QMILL_ASSIGN_OR_RETURN(noise[level], MeasureNoise(levels_[level]));
    }
    // The prices at which some layer changes its mind.
    Floats prices;
    for (size_t i = 0; i < layers_.size(); ++i) {
      for (size_t high = 1; high <= top; ++high) {
        for (size_t low = 0; low < high; ++low) {
          prices.push_back((noise[low][i] - noise[high][i]) / layers_[i].work /
                           (levels_[high].cost - levels_[low].cost));
        }
      }
    }
    std::erase_if(prices, [](double price) { return !(price > 0); });
    std::ranges::sort(prices);
    const auto choice_at = [&](double price) {
      Choice choice(layers_.size());
      for (size_t i = 0; i < choice.size(); ++i) {
        const auto total = [&](size_t level) {
          return noise[level][i] +
                 price * layers_[i].work * levels_[level].cost;
        };
        for (size_t level = 1; level <= top; ++level) {
          if (total(level) < total(choice[i])) choice[i] = level;
        }
      }
      return choice;
    };
    for (int64_t low = 0, high = std::ssize(prices); low < high;) {
      const int64_t middle = std::midpoint(low, high);
      Choice choice = choice_at(prices[middle] * (1 - 1e-6));
      if (choice != best.choice) {
        QMILL_ASSIGN_OR_RETURN(Outcome tried, Try(std::move(choice)));
        if (!Meets(tried.score)) {
          high = middle;
          continue;
        }
        best = std::move(tried);
      }
      low = middle + 1;
    }
    return best;
  }

  absl::Status Tell(const Outcome& outcome) const {
    const Score& score = outcome.score;
    std::string figures = absl::StrFormat("%.1f dB", score.db);
    if (options_.Has("max_top1_drop")) {
      absl::StrAppendFormat(&figures, " and a top-1 drop of %.2f points",
                            score.top1_drop);
    }
    if (!Meets(score)) {
      context_.warn(absl::StrFormat(
          "the target is out of reach: the best that mixed-precision found is "
          "%s (%.1f dB with its margin for new data). Allow more 'types', or "
          "loosen the overrides or 'io' that hold it back",
          figures, score.assured_db));
    }
    double all_work = 0;
    double raised_work = 0;
    for (size_t i = 0; i < layers_.size(); ++i) {
      all_work += layers_[i].work;
      raised_work += outcome.choice[i] > 0 ? layers_[i].work : 0;
    }
    QMILL_ASSIGN_OR_RETURN(std::vector<Options> overrides,
                           OverridesOf(outcome.choice));
    const std::string summary = absl::StrFormat(
        "raised %d of %d layers, with %.0f%% of the work, for %s\n",
        overrides.size(), layers_.size(),
        100 * raised_work / std::max(all_work, 1.0), figures);
    for (Options& own : options_.Records("overrides")) {
      overrides.push_back(std::move(own));
    }
    std::string yaml = overrides.empty() ? "overrides: []\n" : "overrides:\n";
    for (const Options& entry : overrides) {
      absl::StrAppend(&yaml, "  - ", entry.ToString(), "\n");
    }
    context_.print(absl::StrCat("mixed-precision ", summary,
                                options_.Has("save") ? "" : yaml));
    return options_.Has("save")
               ? WriteFile(options_.String("save"), "# qmill " + summary + yaml)
               : absl::OkStatus();
  }

  const Graph& graph_;
  const Options& options_;
  Scorer& scorer_;
  PassContext& context_;
  std::vector<Layer> layers_;
  std::vector<Level> levels_;
  bool names_weights_ = false;
};

absl::StatusOr<bool> MixPrecisions(Graph& graph, const Options& options,
                                   PassContext& context) {
  QMILL_REQUIRE(options.Has("target_db") || options.Has("max_top1_drop"),
                "give 'target_db' or 'max_top1_drop'");
  QMILL_REQUIRE(!IsQuantized(graph),
                "the model is quantized already; give the float model, and use "
                "this pass in place of quantize");
  QMILL_REQUIRE(options.Int("samples") > 0, "'samples' must be at least 1");
  QMILL_ASSIGN_OR_RETURN(const Graph prepared, PrepareToQuantize(graph));
  QMILL_ASSIGN_OR_RETURN(
      Scorer scorer, Scorer::Make(prepared, options.Int("samples"), context));
  QMILL_REQUIRE(!options.Has("max_top1_drop") || scorer.has_labels(),
                "'max_top1_drop' needs labelled data; add an array 'y'");
  QMILL_ASSIGN_OR_RETURN(graph,
                         Search(prepared, options, scorer, context).Run());
  return true;
}

}  // namespace

PassDef MixedPrecisionPass() {
  std::vector<OptionSpec> options = {
      {"target_db", OptionKind::kFloat, "", "The least SQNR of any output"},
      {"max_top1_drop", OptionKind::kFloat, "",
       "The most points of top-1 to lose, on labelled data"},
      {"types",
       OptionKind::kStrings,
       "int8, int16, bfloat16, float",
       "What layers may be raised to",
       {"int8", "int16", "bfloat16", "float"}},
      {"samples", OptionKind::kInt, "256", "The most batches to judge by"},
      {"probes", OptionKind::kInt, "64",
       "The most measurements of groups of layers, for each type"},
      {"save", OptionKind::kString, "",
       "A file for the chosen overrides, which are else printed"}};
  for (OptionSpec& spec : QuantizePass().options) {
    options.push_back(std::move(spec));
  }
  return {"mixed-precision",
          "Quantizes, and raises the cheapest layers that reach a target",
          MixPrecisions, std::move(options)};
}

}  // namespace qmill
