#include "integer_forms.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernel_rules.h"
#include "qmill/ir/facets.h"
#include "qmill/ir/lookup_table.h"
#include "qmill/ir/operators.h"
#include "qmill/ir/requantization.h"
#include "qmill/ir/rewriter.h"

namespace qmill::tflite_import {
namespace {

float ScaleOf(const TensorType& type) {
  return static_cast<float>(type.quantization.scale());
}

// Takes input 0 to the output by `ratio`, within real bounds.
NodeOr Rescaled(SourceNode& node, double ratio, Range bounds) {
  TensorType from = node.input(0)->tensor();
  from.quantization.scales = {ratio * ScaleOf(node.output())};
  QMILL_ASSIGN_OR_RETURN(Requantization stage,
                         Requantization::Between(from, node.output()));
  stage.clamp = QuantizeBounds(bounds, node.output(), Ties::kAwayFromZero);
  return Folded(node.builder().Requantize(node.input(0), stage),
                node.builder());
}

// Of each pair one is 0, and both have the output's scale, so the sum is exact.
NodeOr JoinHalves(SourceNode& node, const NodeOr& positive,
                  const NodeOr& negative) {
  QMILL_RETURN_IF_ERROR(positive.status());
  QMILL_RETURN_IF_ERROR(negative.status());
  return Lowered(node, "add", {*positive, *negative}, {});
}

// `entries` start at the least number that input 0 can store.
NodeOr WithTable(SourceNode& node, const Ints& entries,
                 const NodeSpec& function) {
  const int64_t least = IntegerRangeOf(node.input(0)->scalar()).min;
  return Tabulated(
      node, 0, [&](int64_t x) { return entries[x - least]; },
      FunctionNotes(function));
}

// The bias in the type and scales of the sum.
NodeOr IntegerBias(SourceNode& node, const Node* bias, const TensorType& type) {
  QMILL_RETURN_IF_ERROR(type.Validate());
  if (bias == nullptr) return node.Constant(Tensor(type));
  QMILL_REQUIRE(bias->constant() != nullptr && !IsFloat(bias->scalar()) &&
                    bias->tensor().elements() == type.elements(),
                "the bias must be ", type.elements(), " constant integers");
  const Ints values = bias->constant()->ToInts();
  for (const int64_t value : values) {
    QMILL_REQUIRE(IntegerRangeOf(type.scalar).Contains(value), "bias ", value,
                  " does not fit ", NameOf(type.scalar));
  }
  return node.Constant(Tensor::FromInts(type, values));
}

}  // namespace

NodeOr Narrowed(SourceNode& node, const NodeOr& sum,
                schema::Activation activation, int64_t divisor) {
  if (!sum.ok()) return sum;
  QMILL_ASSIGN_OR_RETURN(const Range bounds, FusedBounds(activation));
  QMILL_ASSIGN_OR_RETURN(
      Requantization stage,
      Requantization::Between((*sum)->tensor(), node.output(),
                              RequantizeMethod::kDoubleRound, divisor));
  stage.clamp = QuantizeBounds(bounds, node.output(), Ties::kAwayFromZero);
  NodeSpec spec = Rewriter::Like(**sum);
  stage.AttachTo(spec);
  return node.Add(std::move(spec));
}

NodeOr Lowered(SourceNode& node, const std::string& op,
               const std::vector<const Node*>& operands, Attributes attributes,
               schema::Activation activation) {
  GraphBuilder& builder = node.builder();
  NodeSpec spec{.op = op, .attributes = std::move(attributes)};
  for (const Node* operand : operands) {
    QMILL_ASSIGN_OR_RETURN(spec.operands.emplace_back(),
                           builder.Dequantize(operand));
  }
  QMILL_ASSIGN_OR_RETURN(const Node* real, builder.Add(std::move(spec)));
  const QuantRule& rule = *real->op().Find<QuantRule>();
  if (rule.check) {
    QMILL_RETURN_IF_ERROR(rule.check(*real, operands[0]->scalar()));
  }
  QMILL_ASSIGN_OR_RETURN(const Node* made,
                         rule.lower(*real, operands, builder));
  if (!IsWide(made->scalar())) return Folded(made, builder);
  return Narrowed(node, made, activation,
                  rule.divisor ? rule.divisor(*real) : 1);
}

NodeOr IntegerLayer(SourceNode& node, NodeSpec layer,
                    schema::Activation activation, bool float_product) {
  const TensorType& x = layer.operands[0]->tensor();
  const TensorType& weights = layer.operands[1]->tensor();
  const Quantization& q = weights.quantization;
  QMILL_REQUIRE(HasScale(weights) && q.axis <= 0,
                "the weights need one scale, or one for each output channel");
  QMILL_REQUIRE(q.zero_points == Ints(q.scales.size(), q.zero_point()),
                "the weights need one zero point for all channels");
  if (const int64_t zero_point = x.quantization.zero_point()) {
    layer.attributes["input_zero_point"] = zero_point;
  }
  if (q.zero_point() != 0) {
    layer.attributes["weight_zero_point"] = q.zero_point();
  }
  Quantization sum{q.scales, Ints(q.scales.size()), q.axis};
  for (double& scale : sum.scales) {
    scale *= ScaleOf(x);
    if (float_product) scale = static_cast<float>(scale);
  }
  QMILL_ASSIGN_OR_RETURN(
      layer.operands[2],
      IntegerBias(node, layer.operands[2],
                  {AccumulatorOf(x.scalar), {weights.shape[0]}, sum}));
  if (sum.per_channel()) sum.axis = x.rank() - 1;
  layer.quantization = std::move(sum);
  return Narrowed(node, node.builder().Add(std::move(layer)), activation);
}

NodeOr Tabulated(SourceNode& node, size_t i,
                 const std::function<int64_t(int64_t)>& entry,
                 Attributes notes) {
  const ScalarType to = node.output().scalar;
  Ints entries(256);
  std::iota(entries.begin(), entries.end(),
            IntegerRangeOf(node.input(i)->scalar()).min);
  for (int64_t& value : entries) value = IntegerRangeOf(to).Clamp(entry(value));
  return node.Add(
      {.op = "table",
       .operands = {node.input(i)},
       .attributes = {{"table", Tensor::FromInts({to, {256}}, entries)}},
       .quantization = node.output().quantization,
       .annotations = std::move(notes)});
}

bool SuitsMicro(const SourceNode& node, size_t count) {
  return node.IsQuantized(count) && node.output().scalar != ScalarType::kUint8;
}

NodeOr Micro(SourceNode& node, const char* op,
             std::vector<const Node*> operands, Attributes attributes,
             const Quantization& to) {
  QMILL_ASSIGN_OR_RETURN(
      const Shape shape,
      BroadcastShapes(operands.front()->shape(), operands.back()->shape()));
  const Shape lines = shape.empty() ? Shape{1} : shape;
  for (const Node*& x : operands) {
    if (x->shape() == lines) continue;
    QMILL_ASSIGN_OR_RETURN(x, node.Op("broadcast", {x}, {{"shape", lines}}));
  }
  return node.Reshape(node.Add({op, std::move(operands), std::move(attributes),
                                to.empty() ? node.output().quantization : to}),
                      shape);
}

NodeOr IntegerClip(SourceNode& node, Range bounds) {
  if (node.quantization() != node.output().quantization) {
    return Rescaled(node,
                    ScaleOf(node.input(0)->tensor()) / ScaleOf(node.output()),
                    bounds);
  }
  const IntegerRange clamp =
      QuantizeBounds(bounds, node.output(), Ties::kAwayFromZero);
  return node.Op("clip", {node.input(0)},
                 {{"min", clamp.min}, {"max", clamp.max}});
}

NodeOr IntegerLeakyRelu(SourceNode& node, float alpha) {
  const float from = ScaleOf(node.input(0)->tensor());
  const float above = from / ScaleOf(node.output());
  const float below = from * alpha / ScaleOf(node.output());
  if (node.output().scalar == ScalarType::kInt16) {
    return JoinHalves(node, Rescaled(node, above, {0, INFINITY}),
                      Rescaled(node, below, {-INFINITY, 0}));
  }
  return WithTable(node,
                   tflite_rules::LeakyReluTable(node.input(0)->tensor(),
                                                node.output(), alpha),
                   {"leaky_relu", {}, {{"alpha", double{alpha}}}});
}

NodeOr IntegerPrelu(SourceNode& node) {
  const Quantization& x = node.quantization();
  const Node* slopes = node.input(1);
  if (slopes->scalar() != node.output().scalar) {
    const TensorType type{
        node.output().scalar, slopes->shape(),
        Quantization::PerTensor(node.quantization(1).scale())};
    QMILL_ASSIGN_OR_RETURN(slopes, node.Constant(Tensor::FromReal(
                                       type, slopes->constant()->Real())));
  }
  QMILL_ASSIGN_OR_RETURN(
      const Node* negative,
      node.Op("clip", {node.input(0)}, {{"max", x.zero_point()}}));
  return JoinHalves(
      node, Rescaled(node, x.scale() / ScaleOf(node.output()), {0, INFINITY}),
      Lowered(node, "mul", {negative, slopes}, {}));
}

NodeOr IntegerHardSwish(SourceNode& node) {
  const auto entries =
      tflite_rules::HardSwishTable(node.input(0)->tensor(), node.output());
  return entries ? WithTable(node, *entries, {"hard_swish"}) : nullptr;
}

}  // namespace qmill::tflite_import
