// Turns dense layers and embeddings into those on Panels. Their rows are
// rotated, which spreads the huge channels of inputs and weights over the
// others.

#include <algorithm>
#include <cmath>
#include <map>
#include <string_view>

#include "decoder/rounding.h"
#include "passes.h"
#include "quantize/replay.h"

namespace qmill {
namespace {

// By the hash and the shape of float weights. A table that is tied to a layer,
// and each layer of a later entry point, finds its own here.
using Packed = std::map<std::pair<size_t, Shape>, Panels>;

Packed::key_type KeyOf(const Tensor& weights) {
  return {std::hash<std::string_view>()(
              {weights.data<char>(), weights.bytes().size()}),
          weights.shape()};
}

bool CanPack(const Node& weights) {
  const Tensor* value = weights.constant();
  return value != nullptr && value->scalar() == ScalarType::kFloat32 &&
         value->shape().size() == 2 && value->size() > 0 &&
         value->shape()[1] % Panels::kBlock == 0 &&
         value->shape()[1] <= 1 << 16 &&
         std::all_of(value->data<float>(), value->data<float>() + value->size(),
                     [](float x) { return std::fabs(x) < 1e30F; });
}

bool IsLayer(const Node& node) {
  return node.Is("dense") && node.operand(2).constant() != nullptr &&
         CanPack(node.operand(1));
}

// Smaller tables tend to hold angles, and cost little.
bool IsEmbedding(const Node& node) {
  constexpr int64_t kLeastElements = 1 << 16;
  return node.Is("gather") && node.Int("axis") == 0 &&
         !node.operand(1).Is("positions") &&
         node.operand(0).tensor().elements() >= kLeastElements &&
         CanPack(node.operand(0));
}

// Runs the float graph on the data, up to one layer after another.
class LayerFeeder {
 public:
  LayerFeeder(const Graph& flat, int64_t batches, PassContext& context)
      : graph_(flat),
        context_(context),
        replay_(flat.registry(), batches, context),
        last_uses_(flat.nodes().size()) {
    for (const Node* node : flat.nodes()) {
      if (node == &flat.result() && node->Is(Structure::kTuple)) continue;
      for (const Node* x : node->operands())
        last_uses_[x->index()] = node->index();
    }
  }

  absl::Status Start() { return replay_.FeedInputs(graph_); }

  absl::Status AdvanceTo(const Node& layer) {
    if (input_ == &layer.operand(0)) return absl::OkStatus();
    input_ = &layer.operand(0);
    std::vector<const Node*> live;
    for (const Node* node : graph_.nodes()) {
      if ((node->index() < layer.index() ||
           node->Is(Structure::kPlaceholder)) &&
          last_uses_[node->index()] >= layer.index() &&
          !node->type().is_tuple() &&
          (node == input_ || node->constant() == nullptr))
        live.push_back(node);
    }
    QMILL_RETURN_IF_ERROR(replay_.AdvanceTo(live));
    QMILL_ASSIGN_OR_RETURN(feedback_,
                           FeedbackFor(replay_.Of(*input_), context_.threads));
    return absl::OkStatus();
  }

  const std::optional<Matrix>& feedback() const { return feedback_; }

 private:
  const Graph& graph_;
  PassContext& context_;
  Replay replay_;
  Ints last_uses_;
  const Node* input_ = nullptr;
  std::optional<Matrix> feedback_;
};

// The panels of each layer and embedding.
absl::StatusOr<std::map<const Node*, Panels>> RoundAll(const Graph& flat,
                                                       const Options& options,
                                                       Packed& packed,
                                                       PassContext& context) {
  const int bits = options.String("weights") == "int4" ? 4 : 8;
  std::optional<LayerFeeder> feeder;
  if (packed.empty() && context.data != nullptr && context.data->size() > 0) {
    QMILL_REQUIRE(options.Int("fit_samples") > 0,
                  "'fit_samples' must be at least 1");
    feeder.emplace(flat,
                   std::min(options.Int("fit_samples"), context.data->size()),
                   context);
    QMILL_RETURN_IF_ERROR(feeder->Start());
  } else if (packed.empty() && bits == 4) {
    context.warn(
        "int4 loses much more without data to fit it to; pass some with -c");
  }
  std::map<const Node*, Panels> panels;
  for (const Node* node : flat.nodes()) {
    if (context.cancelled()) return absl::CancelledError("cancelled");
    context.progress("packing weights", node->index() + 1,
                     std::ssize(flat.nodes()));
    if (!IsLayer(*node)) continue;
    const Tensor& weights = *node->operand(1).constant();
    const auto [entry, is_new] = packed.try_emplace(KeyOf(weights));
    if (is_new) {
      const std::optional<Matrix> none;
      if (feeder) QMILL_RETURN_IF_ERROR(feeder->AdvanceTo(*node));
      QMILL_ASSIGN_OR_RETURN(
          entry->second,
          RoundToPanels(weights, bits, feeder ? feeder->feedback() : none,
                        context.threads));
    }
    panels[node] = entry->second;
  }
  for (const Node* node : flat.nodes()) {
    if (!IsEmbedding(*node)) continue;
    const Tensor& table = *node->operand(0).constant();
    const auto [entry, is_new] = packed.try_emplace(KeyOf(table));
    if (is_new) {
      QMILL_ASSIGN_OR_RETURN(
          entry->second,
          RoundToPanels(table, bits, std::nullopt, context.threads));
    }
    panels[node] = entry->second;
  }
  return panels;
}

NodeOr Rotated(const NodeOr& x, const Panels& panels, GraphBuilder& builder) {
  return builder.Op("rotate", {x}, {{"block", RotationFor(panels.depth())}});
}

// `spec` has its first operand, and `bias` may be null.
NodeOr OnPanels(NodeSpec spec, const Panels& panels, const Node* bias,
                GraphBuilder& builder) {
  QMILL_ASSIGN_OR_RETURN(spec.operands.emplace_back(),
                         builder.Constant(panels.weights));
  QMILL_ASSIGN_OR_RETURN(spec.operands.emplace_back(),
                         builder.Constant(panels.scales));
  if (bias != nullptr) spec.operands.push_back(bias);
  if (panels.has_steps()) {
    QMILL_ASSIGN_OR_RETURN(spec.operands.emplace_back(),
                           builder.Constant(panels.steps));
  }
  return builder.Add(std::move(spec));
}

absl::StatusOr<bool> PackWeights(Graph& graph, const Options& options,
                                 PassContext& context) {
  QMILL_ASSIGN_OR_RETURN(const Graph flat, InlineRegions(graph));
  Packed own;
  Packed& packed = context.precedents != nullptr
                       ? context.precedents->Of<Packed>("pack-weights")
                       : own;
  QMILL_ASSIGN_OR_RETURN(const auto panels,
                         RoundAll(flat, options, packed, context));
  if (panels.empty()) return false;
  std::map<const Node*, const Node*> rotations;
  const auto build = [&](const Node& node, std::vector<const Node*> operands,
                         GraphBuilder& builder) -> NodeOr {
    const auto found = panels.find(&node);
    if (found == panels.end()) return builder.Copy(node, std::move(operands));
    if (node.Is("gather")) {
      const NodeOr rows = OnPanels({"panel_gather", {operands[1]}},
                                   found->second, nullptr, builder);
      QMILL_ASSIGN_OR_RETURN(const Node* restored,
                             Rotated(rows, found->second, builder));
      builder.Label(*restored, node.name(), {});
      return restored;
    }
    const Node*& rotated = rotations[operands[0]];
    if (rotated == nullptr) {
      QMILL_ASSIGN_OR_RETURN(rotated,
                             Rotated(operands[0], found->second, builder));
    }
    NodeSpec spec{
        .op = "panel_dense", .operands = {rotated}, .name = node.name()};
    if (node.Has("clip")) spec.attributes["clip"] = node.FloatList("clip");
    return OnPanels(std::move(spec), found->second, operands[2], builder);
  };
  QMILL_ASSIGN_OR_RETURN(graph, Rebuild(flat, {.node = build}));
  return true;
}

}  // namespace

PassDef PackWeightsPass() {
  return {
      "pack-weights",
      "Rounds the weights of dense layers and embeddings into the form that "
      "kernels read, "
      "fitted to the data if there is any",
      PackWeights,
      {{"weights",
        OptionKind::kString,
        "int8",
        "int4 has a step for each block of 32",
        {"int8", "int4"}},
       {"fit_samples", OptionKind::kInt, "128", "The most batches to fit to"}}};
}

}  // namespace qmill
