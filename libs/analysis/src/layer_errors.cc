#include "qmill/analysis/layer_errors.h"

#include <algorithm>
#include <map>

#include "absl/strings/strip.h"
#include "internal/excerpt.h"
#include "internal/histogram.h"
#include "internal/stream.h"
#include "qmill/analysis/counts.h"
#include "qmill/analysis/evaluation.h"
#include "qmill/analysis/liveness.h"
#include "qmill/ir/facets.h"
#include "qmill/ir/rewriter.h"

namespace qmill {
namespace {

// A node of the float model whose values a quantized node stands for.
struct Twin {
  const Node* node = nullptr;
  const Floats* gains = nullptr;
};

bool Converts(const Node& node) { return node.op().Has(kConverts); }

// The node that computed a value, before it was converted.
const Node& ProducerOf(const Node& node) {
  const Node* producer = &node;
  while (Converts(*producer)) producer = &producer->operand(0);
  return *producer;
}

// A name that a pass made up may be that of another node in the float model.
bool ShareASource(const Node& a, const Node& b) {
  return a.sources().empty() || b.sources().empty() ||
         std::ranges::find_first_of(a.sources(), b.sources()) !=
             a.sources().end();
}

Distribution Summarize(const Histogram& values, std::optional<Range> kept) {
  constexpr int kParts = 75;
  Range span = values.extremes();
  if (kept)
    span = {std::min(span.min, kept->min), std::max(span.max, kept->max)};
  if (span.min == span.max) span = {span.min - 1, span.max + 1};
  return {span, values.Counts(span, kParts)};
}

class Analyzer {
 public:
  Analyzer(const Graph& quantized, const Graph& reference, PassContext& context)
      : quantized_(quantized),
        reference_(reference),
        context_(context),
        twins_(quantized.nodes().size()) {}

  absl::StatusOr<std::vector<LayerError>> Run() {
    QMILL_RETURN_IF_ERROR(FindLayers());
    QMILL_REQUIRE(!layers_.empty(),
                  "the two models have no layer in common; compare with the "
                  "float model that this one was compiled from");
    QMILL_ASSIGN_OR_RETURN(const auto exact,
                           context_.make_executor(reference_));
    QMILL_ASSIGN_OR_RETURN(const auto whole,
                           context_.make_executor(quantized_));
    Stream exact_stream(reference_, *exact);
    Stream whole_stream(quantized_, *whole);
    DataSource& data = *context_.data;
    for (int64_t i = 0; i < data.size(); ++i) {
      QMILL_ASSIGN_OR_RETURN(const Batch batch, data.Read(i));
      QMILL_RETURN_IF_ERROR(exact_stream.Run(
          batch, i > 0, [&](const Node& node, const Tensor& value) {
            floats_[node.name()] = value.ToFloats();
          }));
      QMILL_RETURN_IF_ERROR(whole_stream.Run(
          batch, i > 0, [&](const Node& node, const Tensor& value) {
            const auto it = by_name_.find(node.name());
            if (it == by_name_.end()) return;
            Layer& layer = layers_[it->second];
            layer.accumulated.Add(Expected(*layer.node), value.Real());
          }));
      for (Layer& layer : layers_) QMILL_RETURN_IF_ERROR(RunAlone(layer));
      context_.progress("comparing layers", i + 1, data.size());
    }
    std::vector<LayerError> errors;
    for (Layer& layer : layers_) {
      layer.error.clipped /=
          static_cast<double>(data.size()) * layer.node->tensor().elements();
      layer.error.accumulated = layer.accumulated.Figures();
      layer.error.isolated = layer.isolated.Figures();
      layer.error.float_values =
          Summarize(layer.float_values, layer.error.range);
      errors.push_back(std::move(layer.error));
    }
    return errors;
  }

 private:
  struct Layer {
    const Node* node;
    std::vector<const Node*> inputs;
    std::unique_ptr<Executor> alone;
    LayerError error;
    ErrorSum accumulated;
    ErrorSum isolated;
    Histogram float_values;
  };

  // Rewrites keep the name of a value; a wide sum has "/sum" after it.
  Twin FindTwin(const Node& node,
                const std::map<absl::string_view, const Node*>& floats) const {
    if (node.type().is_tuple() || node.Is(Structure::kConstant)) return {};
    if (Converts(node) && twins_[node.operand(0).index()].node != nullptr) {
      return twins_[node.operand(0).index()];
    }
    const auto it = floats.find(IsWide(node.scalar())
                                    ? absl::StripSuffix(node.name(), "/sum")
                                    : node.name());
    const auto* gains =
        ProducerOf(node).Annotation<Floats>(annotation::kChannelGains);
    if (it == floats.end() || it->second->shape() != node.shape() ||
        !ShareASource(*it->second, node) ||
        (gains != nullptr && std::ssize(*gains) != node.tensor().channels())) {
      return {};
    }
    return {it->second, gains};
  }

  bool IsComparable(const Node& node) const {
    return twins_[node.index()].node != nullptr && !IsWide(node.scalar());
  }

  absl::Status FindLayers() {
    std::map<absl::string_view, const Node*> floats;
    for (const Node* node : reference_.nodes()) {
      if (!node->type().is_tuple() && !node->Is(Structure::kConstant) &&
          node->tensor().elements() > 0) {
        floats[node->name()] = node;
      }
    }
    const std::vector<std::string> globs = GlobsOfNodes(reference_);
    std::vector<bool> is_listed(reference_.nodes().size());
    for (const Node* node : quantized_.nodes()) {
      const Twin twin = twins_[node->index()] = FindTwin(*node, floats);
      const Node& producer = ProducerOf(*node);
      if (!IsComparable(*node) || twin.node->scalar() != ScalarType::kFloat32 ||
          producer.operands().empty() || producer.op().Has(kStructural) ||
          (producer.op().Has(kMovesData) && !producer.Is("concat")) ||
          is_listed[twin.node->index()]) {
        continue;
      }
      is_listed[twin.node->index()] = true;
      QMILL_RETURN_IF_ERROR(AddLayer(*node, globs[twin.node->index()]));
    }
    return absl::OkStatus();
  }

  absl::Status AddLayer(const Node& node, const std::string& glob) {
    QMILL_ASSIGN_OR_RETURN(
        Excerpt excerpt,
        Excerpt::Cut(quantized_.registry(), {&node},
                     [&](const Node& x) { return IsComparable(x); }));
    for (const Node* input : excerpt.inputs) {
      QMILL_REQUIRE(IsComparable(*input), "input '", input->name(),
                    "' is not in the float model; compare a model that was "
                    "compiled without pre-processing or another batch size");
    }
    const Node& producer = ProducerOf(node);
    LayerError error{.name = node.name(),
                     .op = twins_[node.index()].node->op().name(),
                     .backend = producer.backend(),
                     .glob = glob,
                     .precision = producer.operand(0).scalar()};
    if (producer.op().Find<FilterTaps>() != nullptr) {
      error.weights = producer.operand(1).scalar();
    }
    if (const Quantization& q = node.tensor().quantization; !q.empty()) {
      const Range steps = RangeOf(node.scalar());
      error.range = {q.scale() * (steps.min - q.zero_point()),
                     q.scale() * (steps.max - q.zero_point())};
    }
    QMILL_ASSIGN_OR_RETURN(auto alone, context_.make_executor(excerpt.graph));
    by_name_[node.name()] = layers_.size();
    layers_.push_back(
        {&node, std::move(excerpt.inputs), std::move(alone), std::move(error)});
    return absl::OkStatus();
  }

  // The float model's values for a quantized node, in the batch in hand.
  std::vector<float> Expected(const Node& node) {
    const Twin& twin = twins_[node.index()];
    std::vector<float> values = floats_[twin.node->name()];
    for (size_t i = 0; twin.gains != nullptr && i < values.size();) {
      for (const double gain : *twin.gains) values[i++] *= gain;
    }
    return values;
  }

  absl::Status RunAlone(Layer& layer) {
    std::vector<Tensor> inputs;
    inputs.reserve(layer.inputs.size());
    for (const Node* x : layer.inputs) {
      inputs.push_back(Tensor::FromReal(x->tensor(), Expected(*x)));
    }
    QMILL_RETURN_IF_ERROR(layer.alone->Run(inputs));
    const std::vector<float> expected = Expected(*layer.node);
    LayerError& error = layer.error;
    layer.isolated.Add(expected, layer.alone->outputs()[0].Real());
    layer.float_values.Add(expected);
    if (!error.range) return absl::OkStatus();
    const double rounding = layer.node->tensor().quantization.scale() / 2;
    error.clipped += std::ranges::count_if(expected, [&](float x) {
      return x < error.range->min - rounding || x > error.range->max + rounding;
    });
    return absl::OkStatus();
  }

  const Graph& quantized_;
  const Graph& reference_;
  PassContext& context_;
  std::vector<Twin> twins_;
  std::vector<Layer> layers_;
  std::map<std::string, size_t> by_name_;
  // The float model's tensors for the batch in hand, by name.
  std::map<std::string, std::vector<float>> floats_;
};

absl::StatusOr<Graph> WithErrors(
    const Graph& graph,
    const std::map<std::string, const LayerError*>& errors) {
  GraphBuilder builder(graph.registry());
  std::vector<const Node*> copies;
  for (const Node* node : graph.nodes()) {
    NodeSpec spec = node->spec();
    for (const Node*& x : spec.operands) x = copies[x->index()];
    if (node->Is(Structure::kRegion)) {
      QMILL_ASSIGN_OR_RETURN(Graph body, WithErrors(node->graph(), errors));
      spec.graphs = {std::make_shared<const Graph>(std::move(body))};
    }
    const auto it = errors.find(node->name());
    if (it != errors.end() && !node->op().Has(kStructural)) {
      for (const auto& [prefix, figures] :
           {std::pair("error.", &it->second->accumulated),
            std::pair("error.isolated_", &it->second->isolated)}) {
        spec.annotations[absl::StrCat(prefix, "sqnr_db")] = figures->sqnr_db;
        spec.annotations[absl::StrCat(prefix, "mse")] = figures->mse;
        spec.annotations[absl::StrCat(prefix, "mae")] = figures->mae;
      }
      spec.annotations["error.clipped"] = it->second->clipped;
    }
    QMILL_ASSIGN_OR_RETURN(copies.emplace_back(), builder.Add(std::move(spec)));
  }
  return builder.Finish(copies[graph.result().index()], graph.output_names());
}

}  // namespace

absl::StatusOr<Findings> AnalyzeLayers(const Graph& quantized,
                                       const Graph& reference,
                                       PassContext& context) {
  QMILL_REQUIRE(context.data != nullptr && context.data->size() > 0,
                "there is no data to compare the models on");
  QMILL_ASSIGN_OR_RETURN(const Graph flat, InlineRegions(quantized));
  QMILL_ASSIGN_OR_RETURN(const Graph flat_reference, InlineRegions(reference));
  Findings findings{.live_bytes = LiveBytes(flat),
                    .weight_bytes = CountGraph(flat).weight_bytes};
  QMILL_ASSIGN_OR_RETURN(findings.layers, Guarded([&] {
                           return Analyzer(flat, flat_reference, context).Run();
                         }));
  return findings;
}

absl::StatusOr<Graph> AttachLayerErrors(const Graph& quantized,
                                        absl::Span<const LayerError> errors) {
  std::map<std::string, const LayerError*> by_name;
  for (const LayerError& error : errors) by_name[error.name] = &error;
  return WithErrors(quantized, by_name);
}

}  // namespace qmill
