#include <algorithm>
#include <cmath>
#include <ranges>

#include "calibrate/statistics.h"
#include "equalize/channel_classes.h"
#include "equalize/gains.h"
#include "passes.h"
#include "qmill/analysis/counts.h"
#include "qmill/ir/facets.h"
#include "qmill/ir/operators.h"

namespace qmill {
namespace {

// A smaller gain is not worth a copy of the weights.
constexpr double kLeastGain = 1.05;

double Squared(double x) { return x * x; }

double StepOf(const Node& node) {
  const Range range = NotedRange(node, annotation::kRange);
  return (range.max - range.min) / 255;
}

bool HasRule(const Node& node, QuantRule::Kind kind) {
  const auto* rule = node.op().Find<QuantRule>();
  return rule != nullptr && rule->kind == kind;
}

// Raises the quiet channels of each tensor toward the range that its loud ones
// set. No range grows, so no channel gets coarser steps than it had.
class Equalizer {
 public:
  Equalizer(const Graph& graph, ChannelClasses classes)
      : graph_(graph),
        layouts_(std::move(classes.layouts)),
        claims_(classes.count),
        builder_(graph.registry()) {}

  // Whether any class has a gain.
  bool ChooseGains() {
    LimitByRanges();
    for (const Node* node : graph_.nodes()) {
      if (HasScalableWeights(*node)) WeighInputs(*node);
    }
    claims_[ChannelClasses::kFixed].room = 1;
    for (const Claim& claim : claims_) {
      // The least of input_noise / gain^2 + weight_noise * gain^2.
      const double best =
          std::pow(claim.input_noise / claim.weight_noise, 0.25);
      const double gain = std::min(best, claim.room);
      gains_.push_back(gain >= kLeastGain && std::isfinite(gain) ? gain : 1);
    }
    return std::ranges::max(gains_) > 1;
  }

  absl::StatusOr<Graph> Rebuild() {
    for (const Node* node : graph_.nodes()) builder_.ReserveName(node->name());
    for (const Node* node : graph_.nodes()) {
      QMILL_ASSIGN_OR_RETURN(const Node* copy, Copy(*node));
      copies_.push_back(copy);
    }
    return builder_.Finish(copies_[graph_.result().index()],
                           graph_.output_names());
  }

 private:
  // What speaks for and against raising a class.
  struct Claim {
    double room = HUGE_VAL;
    // At a gain of 1, in the layers that read it, in their output steps.
    double input_noise = 0;
    double weight_noise = 0;
  };

  const ChannelClasses::Layout& Of(const Node& node) const {
    return layouts_[node.index()];
  }

  void LimitByRanges() {
    const std::vector<int> uses = CountUses(graph_);
    // A sum that only a concat reads is rounded in the range of that.
    std::vector<std::optional<Range>> shared(uses.size());
    for (const Node* node : std::views::reverse(graph_.nodes())) {
      if (Of(*node).classes.empty() || Of(*node).scattered ||
          HasRule(*node, QuantRule::Kind::kKeepParameters)) {
        continue;
      }
      Range range =
          shared[node->index()].value_or(NotedRange(*node, annotation::kRange));
      range.max = std::min(range.max, ClipOf(*node).max);
      Limit(*node, range);
      for (const Node* x : node->operands()) {
        if (HasRule(*node, QuantRule::Kind::kUnifyInputs) &&
            node->op().variadic() && uses[x->index()] == 1 &&
            x->op().Has(kOutputStage)) {
          shared[x->index()] = range;
        }
      }
    }
  }

  void Limit(const Node& node, Range range) {
    const std::vector<int>& classes = Of(node).classes;
    const std::optional<ChannelProfile> seen = ChannelProfile::Of(node);
    if (!seen) {
      for (const int id : classes) claims_[id].room = 1;
      return;
    }
    // New data goes further than calibration did: in proportion, and by a share
    // of the range that matters for channels that are seldom active.
    const double values =
        seen->batches * node.tensor().elements() / classes.size();
    const double factor = 1 + 3 / std::sqrt(seen->batches);
    for (size_t c = 0; c < classes.size(); ++c) {
      const double filled =
          std::max(seen->max[c] > 0 ? seen->max[c] / range.max : 0,
                   seen->min[c] < 0 ? -seen->min[c] / std::fabs(range.min) : 0);
      // How many values of the largest size would have the channel's energy.
      const double events =
          values * (Squared(seen->mean[c]) + Squared(seen->deviation[c])) /
          Squared(std::max(seen->max[c], -seen->min[c]));
      const double slack = std::max(0.02, 1.5 / std::sqrt(events));
      double& room = claims_[classes[c]].room;
      room = std::min(room, filled > 0 ? 1 / (filled * factor + slack) : 1);
    }
  }

  // Raising an input lowers its weights, whose rounding then counts for more.
  void WeighInputs(const Node& layer) {
    const Node& x = layer.operand(0);
    const std::vector<int>& classes = Of(x).classes;
    const std::optional<ChannelProfile> seen = ChannelProfile::Of(x);
    if (classes.empty() || Of(x).scattered) return;
    if (!seen) {
      for (const int id : classes) claims_[id].room = 1;
      return;
    }
    const WeightLayout layout(layer);
    const float* weights = layer.operand(1).constant()->data<float>();
    std::vector<float> energies(classes.size());
    // By the first input of each group.
    Floats squared_steps(classes.size());
    std::vector<float> largest;
    for (int64_t f = 0; f < layout.filters; ++f) {
      float* energy = &energies[layout.FirstInput(f)];
      largest.assign(layout.depth, 0);
      for (int64_t tap = 0; tap < layout.taps; ++tap) {
        const float* row = weights + layout.Offset(f, tap);
        for (int64_t c = 0; c < layout.depth; ++c) {
          energy[c] += row[c] * row[c];
          largest[c] = std::max(largest[c], std::fabs(row[c]));
        }
      }
      squared_steps[layout.FirstInput(f)] +=
          Squared(std::ranges::max(largest) / 127);
    }
    const double unit = Squared(StepOf(layer));
    for (size_t c = 0; unit > 0 && c < classes.size(); ++c) {
      Claim& claim = claims_[classes[c]];
      claim.input_noise += Squared(StepOf(x)) * energies[c] / unit;
      // The scale of a depthwise filter follows its one input.
      if (layout.depth == 1) continue;
      claim.weight_noise += layout.taps * squared_steps[c - c % layout.depth] *
                            Squared(seen->deviation[c]) / unit;
    }
  }

  Gains GainsOf(const Node& node) const {
    Gains gains;
    for (const int id : Of(node).classes) gains.push_back(gains_[id]);
    return gains.empty() || std::ranges::max(gains) == 1 ? Gains() : gains;
  }

  void Annotate(const Node& node, const Gains& gains, NodeSpec& spec) const {
    Range range = NotedRange(node, annotation::kRange);
    Range observed = NotedRange(node, annotation::kObserved);
    if (!Of(node).scattered) {
      return NoteGains(node, gains, range, observed, spec.annotations);
    }
    for (const Node* x : spec.operands) {
      for (const auto& [own, key] :
           {std::pair(&range, annotation::kRange),
            std::pair(&observed, annotation::kObserved)}) {
        const Range other = NotedRange(*x, key);
        *own = {std::min(own->min, other.min), std::max(own->max, other.max)};
      }
    }
    NoteGains(node, {}, range, observed, spec.annotations);
  }

  NodeOr Copy(const Node& node) {
    NodeSpec spec = node.spec();
    for (const Node*& x : spec.operands) x = copies_[x->index()];
    const Gains gains = GainsOf(node);
    if (!gains.empty()) Annotate(node, gains, spec);
    if (!HasScalableWeights(node)) return builder_.Add(std::move(spec));
    QMILL_RETURN_IF_ERROR(
        ApplyGains(node, GainsOf(node.operand(0)), gains, builder_, spec));
    const Range clip = ClipOf(node);
    if (gains.empty() || clip.max >= RangeOf(ScalarType::kFloat32).max) {
      return builder_.Add(std::move(spec));
    }

    Gains limits = gains;
    for (float& limit : limits) limit *= clip.max;
    spec.attributes["clip"] = Floats{clip.min, std::ranges::max(limits)};
    NodeSpec limited{.op = "minimum",
                     .name = std::exchange(spec.name, ""),
                     .sources = spec.sources,
                     .annotations = spec.annotations};
    for (const NodeOr& operand :
         {builder_.Add(std::move(spec)),
          builder_.Constant(
              Tensor::FromFloats({.shape = {std::ssize(limits)}}, limits))}) {
      QMILL_ASSIGN_OR_RETURN(limited.operands.emplace_back(), operand);
    }
    return builder_.Add(std::move(limited));
  }

  const Graph& graph_;
  const std::vector<ChannelClasses::Layout> layouts_;
  std::vector<Claim> claims_;
  Gains gains_;  // By class.
  GraphBuilder builder_;
  std::vector<const Node*> copies_;
};

absl::StatusOr<bool> Equalize(Graph& graph, const Options&, PassContext&) {
  if (IsQuantized(graph)) return false;
  QMILL_RETURN_IF_ERROR(RequireCalibration(graph));
  QMILL_ASSIGN_OR_RETURN(ChannelClasses classes, ChannelClasses::Find(graph));
  Equalizer equalizer(graph, std::move(classes));
  if (!equalizer.ChooseGains()) return false;
  QMILL_ASSIGN_OR_RETURN(graph, equalizer.Rebuild());
  graph.RemoveDeadNodes();
  return true;
}

// SmoothQuant's gains for a layer norm that these layers read.
Gains SmoothingGains(const Node& norm, const std::vector<const Node*>& readers,
                     double alpha) {
  const std::optional<ChannelProfile> seen = ChannelProfile::Of(norm);
  if (!seen || readers.empty()) return {};
  const size_t channels = seen->max.size();
  std::vector<float> weights(channels);
  std::vector<float> inputs(channels);
  for (const Node* reader : readers) {
    const Tensor& all = *reader->operand(1).constant();
    for (int64_t row = 0; row < all.size(); row += channels) {
      for (size_t c = 0; c < channels; ++c) {
        weights[c] =
            std::max(weights[c], std::fabs(all.data<float>()[row + c]));
      }
    }
  }
  for (size_t c = 0; c < channels; ++c) {
    inputs[c] = std::max(seen->max[c], -seen->min[c]);
  }
  // Relative to the largest, with a floor for channels that are nearly dead.
  constexpr double kFloor = 1e-3;
  const double largest_weight = std::ranges::max(weights);
  const double largest_input = std::ranges::max(inputs);
  if (!std::isnormal(largest_weight * largest_input)) return {};
  Gains gains(channels);
  for (size_t c = 0; c < channels; ++c) {
    gains[c] =
        std::pow(std::max(weights[c] / largest_weight, kFloor), 1 - alpha) /
        std::pow(std::max(inputs[c] / largest_input, kFloor), alpha);
  }
  return gains;
}

// The smoothed copy of a layer norm; `spec` is a plain copy.
NodeOr AddSmoothed(const Node& norm, const Gains& gains, NodeSpec spec,
                   GraphBuilder& builder) {
  QMILL_RETURN_IF_ERROR(ApplyGains(norm, {}, gains, builder, spec));
  const ChannelProfile seen = *ChannelProfile::Of(norm);
  Range range;
  for (size_t c = 0; c < gains.size(); ++c) {
    range = {std::min<double>(range.min, seen.min[c] * gains[c]),
             std::max<double>(range.max, seen.max[c] * gains[c])};
  }
  NoteGains(norm, gains, range, range, spec.annotations);
  return builder.Add(std::move(spec));
}

absl::StatusOr<bool> SmoothQuant(Graph& graph, const Options& options,
                                 PassContext&) {
  if (IsQuantized(graph)) return false;
  const double alpha = options.Float("alpha");
  QMILL_REQUIRE(alpha >= 0 && alpha <= 1, "'alpha' must be from 0 to 1");
  QMILL_RETURN_IF_ERROR(RequireCalibration(graph));
  const auto reads_norm = [](const Node& node) {
    if (!node.Is("dense") || !HasScalableWeights(node)) return false;
    const Node& x = node.operand(0);
    return x.Is("layer_norm") && !x.Has("clip") &&
           x.operand(1).constant() != nullptr &&
           x.operand(2).constant() != nullptr;
  };
  const std::vector<int> uses = CountUses(graph);
  std::vector<std::vector<const Node*>> readers(uses.size());
  GraphBuilder builder(graph.registry());
  for (const Node* node : graph.nodes()) {
    builder.ReserveName(node->name());
    if (reads_norm(*node)) readers[node->operand(0).index()].push_back(node);
  }

  std::vector<Gains> gains(uses.size());
  std::vector<const Node*> copies(uses.size());
  std::vector<const Node*> smoothed(uses.size());
  for (const Node* node : graph.nodes()) {
    const int64_t i = node->index();
    NodeSpec spec = node->spec();
    for (const Node*& x : spec.operands) x = copies[x->index()];
    if (reads_norm(*node) && smoothed[node->operand(0).index()] != nullptr) {
      spec.operands[0] = smoothed[node->operand(0).index()];
      QMILL_RETURN_IF_ERROR(ApplyGains(*node, gains[node->operand(0).index()],
                                       {}, builder, spec));
    }
    gains[i] = SmoothingGains(*node, readers[i], alpha);
    // Other readers, such as a residual sum, keep a layer norm of their own.
    if (gains[i].empty() || std::ssize(readers[i]) < uses[i]) {
      QMILL_ASSIGN_OR_RETURN(copies[i], builder.Add(spec));
    }
    if (gains[i].empty()) continue;
    QMILL_ASSIGN_OR_RETURN(
        smoothed[i], AddSmoothed(*node, gains[i], std::move(spec), builder));
  }
  if (std::ranges::all_of(gains, &Gains::empty)) return false;
  QMILL_ASSIGN_OR_RETURN(graph, builder.Finish(copies[graph.result().index()],
                                               graph.output_names()));
  graph.RemoveDeadNodes();
  return true;
}

}  // namespace

PassDef EqualizePass() {
  return {"equalize",
          "Raises quiet channels to fill their tensor's range, and lowers the "
          "weights that read them",
          Equalize};
}

PassDef SmoothQuantPass() {
  return {"smooth-quant",
          "Moves the outliers of a layer norm into the weights that read it",
          SmoothQuant,
          {{"alpha", OptionKind::kFloat, "0.5",
            "From 0, which evens the weights, to 1, which evens the inputs"}}};
}

}  // namespace qmill
