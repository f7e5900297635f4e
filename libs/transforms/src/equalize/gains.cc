#include "equalize/gains.h"

#include <algorithm>

#include "calibrate/statistics.h"
#include "equalize/channel_classes.h"
#include "qmill/ir/operators.h"

namespace qmill {

WeightLayout::WeightLayout(const Node& layer)
    : filters(layer.operand(1).shape()[0]),
      depth(layer.operand(1).tensor().rank() == 1
                ? 1
                : layer.operand(1).tensor().channels()),
      group_filters(filters * depth / layer.operand(0).tensor().channels()),
      taps(layer.operand(1).tensor().elements() / filters / depth) {}

absl::Status ApplyGains(const Node& layer, const Gains& inputs,
                        const Gains& outputs, GraphBuilder& builder,
                        NodeSpec& spec) {
  if (inputs.empty() && outputs.empty()) return absl::OkStatus();
  const WeightLayout layout(layer);
  Gains undo(layer.operand(0).tensor().channels(), 1);
  for (size_t c = 0; c < inputs.size(); ++c) undo[c] = 1 / inputs[c];
  // New constants, as another layer may share the old ones.
  Tensor weights = layer.operand(1).constant()->Clone();
  std::vector<float> bias = layer.operand(2).constant()->ToFloats();
  for (int64_t f = 0; f < layout.filters; ++f) {
    const float gain = outputs.empty() ? 1 : outputs[f];
    bias[f] *= gain;
    const float* factors = &undo[layout.FirstInput(f)];
    for (int64_t tap = 0; tap < layout.taps; ++tap) {
      float* row = weights.mutable_data<float>() + layout.Offset(f, tap);
      for (int64_t c = 0; c < layout.depth; ++c) row[c] *= gain * factors[c];
    }
  }
  QMILL_ASSIGN_OR_RETURN(spec.operands[1], builder.Constant(weights));
  QMILL_ASSIGN_OR_RETURN(
      spec.operands[2],
      builder.Constant(Tensor::FromFloats(layer.operand(2).tensor(), bias)));
  return absl::OkStatus();
}

void NoteGains(const Node& node, const Gains& gains, Range range,
               Range observed, Attributes& annotations) {
  const auto* earlier = node.Annotation<Floats>(annotation::kChannelGains);
  Floats all = earlier != nullptr ? *earlier : Floats(gains.size(), 1);
  all.resize(all.size() == gains.size() ? all.size() : 0);
  for (size_t c = 0; c < all.size(); ++c) {
    all[c] = static_cast<float>(all[c] * gains[c]);
  }
  annotations[annotation::kChannelGains] = std::move(all);

  annotations.erase(kChannelsAnnotation);
  if (auto profile = ChannelProfile::Of(node); profile && !gains.empty()) {
    for (size_t c = 0; c < gains.size(); ++c) {
      if (gains[c] == 1) continue;
      profile->mean[c] *= gains[c];
      profile->deviation[c] *= gains[c];
      const double min = profile->min[c] *= gains[c];
      const double max = profile->max[c] *= gains[c];
      for (Range* whole : {&range, &observed}) {
        *whole = {std::min(whole->min, min), std::max(whole->max, max)};
      }
    }
    annotations[kChannelsAnnotation] = profile->ToAnnotation();
  }
  annotations[annotation::kRange] = Floats{range.min, range.max};
  annotations[annotation::kObserved] = Floats{observed.min, observed.max};
}

Range NotedRange(const Node& node, const char* key) {
  const auto* range = node.Annotation<Floats>(key);
  return range != nullptr && range->size() == 2
             ? Range{(*range)[0], (*range)[1]}
             : Range{};
}

absl::Status RequireCalibration(const Graph& graph) {
  for (const Node* node : graph.nodes()) {
    QMILL_REQUIRE(
        !HasScalableWeights(*node) || node->status() == NodeStatus::kCalibrated,
        node->Describe(), " has no range; run calibrate first");
  }
  return absl::OkStatus();
}

NodeOr FoldChannelLimits(const Node& node, Rewriter& rewriter) {
  if (!node.Is("minimum") || !HasScalableWeights(node.operand(0)) ||
      node.Annotation<Floats>(annotation::kChannelGains) == nullptr ||
      node.operand(1).constant() == nullptr || node.tensor().elements() == 0 ||
      node.shape() != node.operand(0).shape()) {
    return nullptr;
  }
  const double lowest =
      std::ranges::min(node.operand(1).constant()->ToFloats());
  if (NotedRange(node, annotation::kObserved).max > lowest) return nullptr;
  const Range clip = ClipOf(node.operand(0));
  NodeSpec spec = Rewriter::Like(node.operand(0));
  spec.attributes["clip"] = Floats{clip.min, std::min(clip.max, lowest)};
  return rewriter.Add(std::move(spec));
}

}  // namespace qmill
