#include "quantize/entry_points.h"

#include <algorithm>
#include <utility>

#include "calibrate/shared_ranges.h"
#include "qmill/analysis/counts.h"
#include "qmill/ir/model_notes.h"
#include "quantize/quantize.h"
#include "quantize/quantizer.h"

namespace qmill {
namespace {

// Maps are by KeysOfNodes.
struct Precedent {
  bool is_set = false;
  bool rotates = false;
  SharedRanges ranges;
  std::map<std::string, Request> requests;
  std::map<std::string, GivenLayer> layers;
};

Precedent& PrecedentIn(const PassContext& context) {
  return context.precedents->Of<Precedent>("quantize");
}

bool Rotates(const Graph& graph) { return CountOps(graph).contains("rotate"); }

void NoteLayers(const Graph& quantized, Precedent& precedent) {
  const std::vector<std::string> keys = KeysOfNodes(quantized);
  for (const Node* node : quantized.nodes()) {
    const auto* rule = node->op().Find<QuantRule>();
    if (rule == nullptr || rule->kind != QuantRule::Kind::kAccumulate ||
        !IsWide(node->scalar()) || node->operand(1).constant() == nullptr ||
        node->operand(2).constant() == nullptr)
      continue;
    precedent.layers[keys[node->index()]] = {
        node->operand(0).tensor().quantization,
        {*node->operand(1).constant(), *node->operand(2).constant(),
         node->tensor().quantization}};
  }
}

absl::StatusOr<Graph> Follow(Graph graph, const Options& options,
                             const Precedent& precedent, PassContext& context) {
  if (precedent.rotates && !Rotates(graph))
    QMILL_RETURN_IF_ERROR(RotateCalibrated(graph, context));
  QMILL_ASSIGN_OR_RETURN(Graph prepared, PrepareToQuantize(graph));
  precedent.ranges.ApplyTo(prepared);
  QMILL_ASSIGN_OR_RETURN(const Scheme base, Scheme().With(options));
  const std::vector<std::string> keys = KeysOfNodes(prepared);
  std::vector<Request> requests;
  Givens givens{options.Int("fit_samples")};
  for (const Node* node : prepared.nodes()) {
    const std::string& key = keys[node->index()];
    const auto request = precedent.requests.find(key);
    requests.push_back(request != precedent.requests.end() ? request->second
                                                           : Request{base});
    const auto layer = precedent.layers.find(key);
    if (layer == precedent.layers.end() ||
        layer->second.parts.weights.shape() != node->operand(1).shape())
      continue;
    Quantization& sum = (givens.layers[node] = layer->second).parts.sum;
    if (sum.per_channel()) sum.axis = node->tensor().rank() - 1;
  }
  const Plan plan =
      Plan::Make(prepared, base, options.String("io") == "integer", requests);
  return BuildQuantized(prepared, plan, givens, context);
}

}  // namespace

absl::Status SetPrecedent(const Graph& prepared, const Options& options,
                          absl::Span<const Options> overrides,
                          const PassContext& context) {
  if (context.precedents == nullptr) return absl::OkStatus();
  QMILL_ASSIGN_OR_RETURN(const Plan plan,
                         Plan::Make(prepared, options, overrides));
  Precedent& precedent =
      PrecedentIn(context) = {true, Rotates(prepared), SharedRanges(prepared)};
  const std::vector<std::string> keys = KeysOfNodes(prepared);
  for (const Node* node : prepared.nodes())
    precedent.requests[keys[node->index()]] = plan[*node].request;
  return absl::OkStatus();
}

decltype(PassDef::run) ForEntryPoints(decltype(PassDef::run) quantize) {
  return [quantize = std::move(quantize)](
             Graph& graph, const Options& options,
             PassContext& context) -> absl::StatusOr<bool> {
    // What needs no data comes out alike by itself.
    if (context.precedents == nullptr || IsQuantized(graph) ||
        std::ranges::count(graph.nodes(), NodeStatus::kCalibrated,
                           &Node::status) == 0)
      return quantize(graph, options, context);
    Precedent& precedent = PrecedentIn(context);
    if (context.precedents->are_settled && precedent.is_set) {
      QMILL_ASSIGN_OR_RETURN(
          graph, Follow(graph.Clone(), options, precedent, context));
      return true;
    }
    Graph given = graph.Clone();
    QMILL_RETURN_IF_ERROR(quantize(graph, options, context).status());
    if (!precedent.is_set) {
      if (options.Bool("rotate"))
        QMILL_RETURN_IF_ERROR(RotateCalibrated(given, context));
      QMILL_ASSIGN_OR_RETURN(given, PrepareToQuantize(given));
      QMILL_RETURN_IF_ERROR(SetPrecedent(given, options, {}, context));
    }
    NoteLayers(graph, precedent);
    return true;
  };
}

}  // namespace qmill
