#include <algorithm>
#include <cmath>
#include <ranges>

#include "qmill/ir/executor.h"
#include "qmill/ir/facets.h"
#include "qmill/ir/lookup_table.h"
#include "qmill/ir/operators.h"
#include "qmill/ir/requantization.h"
#include "qmill/ir/rewriter.h"
#include "quantized/quantized.h"

namespace qmill::onnx_import {
namespace {

using Kind = QuantRule::Kind;

// The integers that a float value was made from, or null.
const Node* Stored(const Node& value) {
  return value.Is("dequantize") ? &value.operand(0) : nullptr;
}

bool SuitsActivations(const TensorType& type) {
  const Quantization& q = type.quantization;
  return !q.per_channel() &&
         (BitsOf(type.scalar) == 8 ||
          (type.scalar == ScalarType::kInt16 && q.zero_point() == 0));
}

// The same, if integer operators can take them as an activation.
const Node* StoredActivation(const Node& value) {
  const Node* stored = Stored(value);
  return stored != nullptr && SuitsActivations(stored->tensor()) ? stored
                                                                 : nullptr;
}

bool HasRule(const Node& node, Kind kind) {
  const auto* rule = node.op().Find<QuantRule>();
  return rule != nullptr && rule->kind == kind && !node.type().is_tuple();
}

bool HasFilters(const Node& node) {
  return node.op().Find<FilterTaps>() != nullptr;
}

// Whether it picks elements of operand 0, and so commutes with quantizing.
bool OnlyPicks(const Node& node) {
  if (node.Is("resize")) return node.String("mode") == "nearest";
  return (node.op().Has(kMovesData) || node.Is("max_pool")) &&
         HasRule(node, Kind::kKeepParameters);
}

NodeOr CopyOnto(const Node& node, const Node* x, Rewriter& rewriter) {
  NodeSpec spec = Rewriter::Like(node);
  spec.operands[0] = x;
  return Folded(rewriter.Add(std::move(spec)), rewriter);
}

// Moves weights with a scale for each channel. The number of each element's
// channel moves with it, and shows where the scales end up. Null if that is not
// along one axis.
NodeOr MoveChannels(const Node& node, const Tensor& weights,
                    Rewriter& rewriter) {
  const Quantization& from = weights.type().quantization;
  const auto run = [](const Shape& shape, int64_t axis) {
    return Product(absl::MakeSpan(shape).subspan(axis + 1));
  };
  Tensor channels({ScalarType::kInt32, weights.shape()});
  const int64_t step = run(weights.shape(), from.axis);
  for (int64_t i = 0; i < channels.size(); ++i) {
    channels.mutable_data<int32_t>()[i] = i / step % std::ssize(from.scales);
  }
  Tensor placed({ScalarType::kInt32, node.shape()});
  Tensor moved({weights.scalar(), node.shape()});
  QMILL_RETURN_IF_ERROR(EvaluateNode(node, {channels}, {&placed, 1}));
  QMILL_RETURN_IF_ERROR(EvaluateNode(node, {weights}, {&moved, 1}));
  const int32_t* channel = placed.data<int32_t>();
  for (int64_t axis = 0; moved.size() > 0 && axis < moved.type().rank();
       ++axis) {
    const int64_t size = node.shape()[axis];
    const int64_t inner = run(node.shape(), axis);
    int64_t i = 0;
    while (i < moved.size() &&
           channel[i] == channel[i / inner % size * inner]) {
      ++i;
    }
    if (i < moved.size()) continue;
    TensorType type{weights.scalar(), node.shape(), {.axis = axis}};
    for (int64_t c = 0; c < size; ++c) {
      const int64_t source = channel[c * inner];
      type.quantization.scales.push_back(from.scale(source));
      type.quantization.zero_points.push_back(from.zero_point(source));
    }
    return rewriter.Constant(moved.View(type));
  }
  return nullptr;
}

// Whether a clip or a pad brings in only values that integers of `type` hold.
bool StaysOnGrid(const Node& node, const TensorType& type) {
  const TensorType one{type.scalar, {}, type.quantization};
  const auto holds = [&](float value) {
    return Tensor::FromReal(one, {value}).Real()[0] == value;
  };
  if (node.Is("pad")) return holds(node.TensorAttr("fill").Real()[0]);
  const auto clipped = [&](int64_t stored) {
    return std::clamp<float>(Tensor::FromInts(one, {stored}).Real()[0],
                             node.Float("min"), node.Float("max"));
  };
  const IntegerRange range = IntegerRangeOf(type.scalar);
  return node.Is("clip") && holds(clipped(range.min)) &&
         holds(clipped(range.max));
}

// The node on the integers behind its operand, if that changes no value.
NodeOr BeforeDequantize(const Node& node, Rewriter& rewriter) {
  const Node* x = Stored(node.operand(0));
  if (x->tensor().quantization.per_channel() && !node.Is("transpose")) {
    const bool moves_weights = x->constant() != nullptr && OnlyPicks(node) &&
                               node.op().Has(kMovesData) &&
                               node.operands().size() == 1;
    return moves_weights ? MoveChannels(node, *x->constant(), rewriter)
                         : nullptr;
  }
  if (OnlyPicks(node) && (IsNarrow(x->scalar()) || node.op().Has(kMovesData))) {
    return CopyOnto(node, x, rewriter);
  }
  if (!StaysOnGrid(node, x->tensor())) return nullptr;
  return Folded(node.op().Find<QuantRule>()->lower(node, {x}, rewriter),
                rewriter);
}

// `value`, narrow or wide, in the type of `to` and within real bounds.
NodeOr Requantized(const Node* value, const TensorType& to, Range bounds,
                   Rewriter& rewriter, int64_t divisor = 1) {
  const IntegerRange clamp = QuantizeBounds(bounds, to);
  if (value->scalar() == to.scalar &&
      value->tensor().quantization == to.quantization) {
    if (clamp == IntegerRangeOf(to.scalar)) return value;
    return rewriter.Op("clip", {value},
                       {{"min", clamp.min}, {"max", clamp.max}});
  }
  QMILL_ASSIGN_OR_RETURN(
      Requantization stage,
      Requantization::Between(value->tensor(), to,
                              RequantizeMethod::kDoubleRound, divisor));
  stage.clamp = clamp;
  if (IsNarrow(value->scalar()) || !value->op().Has(kOutputStage)) {
    return Folded(rewriter.Requantize(value, stage), rewriter);
  }
  NodeSpec spec = Rewriter::Like(*value);
  stage.AttachTo(spec);
  return rewriter.Add(std::move(spec));
}

const Range kUnbounded = {-HUGE_VAL, HUGE_VAL};

// The real values of a constant, quantized or not; nothing for another node.
std::optional<Floats> ConstantValues(const Node& node) {
  const Tensor* value = (Stored(node) ? *Stored(node) : node).constant();
  if (value == nullptr || value->size() != value->type().channels()) {
    return std::nullopt;
  }
  const std::vector<float> floats = value->ToFloats();
  if (IsFloat(value->scalar())) return Floats(floats.begin(), floats.end());
  // In double, which holds every int32.
  const Quantization& q = value->type().quantization;
  const Ints stored = value->ToInts();
  Floats values;
  for (int64_t i = 0; i < value->size(); ++i) {
    const int64_t c = q.scales.size() > 1 ? i : 0;
    values.push_back((stored[i] - q.zero_point(c)) * q.scale(c));
  }
  return values;
}

// The wide sum of a conv2d or dense on integers, or null. `bias` is one real
// value, or one for each channel.
NodeOr Accumulate(NodeSpec layer, const Node* x, const Node* weights,
                  const Floats& bias, Rewriter& rewriter) {
  const Quantization& q = weights->tensor().quantization;
  const int64_t channels = weights->shape()[0];
  if (BitsOf(weights->scalar()) > 8 || q.axis > 0 ||
      q.zero_points != Ints(q.scales.size(), q.zero_point()) ||
      (bias.size() != 1 && std::ssize(bias) != channels)) {
    return nullptr;
  }
  Quantization sum{q.scales, Ints(q.scales.size()), q.axis};
  for (double& scale : sum.scales) scale *= x->tensor().quantization.scale();
  const TensorType type{AccumulatorOf(x->scalar()), {channels}, sum};
  Ints stored;
  for (int64_t c = 0; c < channels; ++c) {
    const double steps = bias[c % bias.size()] / sum.scale(c);
    if (!(std::fabs(steps) <= RangeOf(type.scalar).max)) return nullptr;
    stored.push_back(std::llround(steps));
  }
  QMILL_ASSIGN_OR_RETURN(const Node* offsets,
                         rewriter.Constant(Tensor::FromInts(type, stored)));
  layer.operands = {x, weights, offsets};
  if (const int64_t zero_point = x->tensor().quantization.zero_point()) {
    layer.attributes["input_zero_point"] = zero_point;
  }
  if (q.zero_point() != 0) {
    layer.attributes["weight_zero_point"] = q.zero_point();
  }
  if (sum.per_channel()) sum.axis = x->tensor().rank() - 1;
  layer.quantization = std::move(sum);
  return rewriter.Add(std::move(layer));
}

// What the node's own rule makes of it, or null.
NodeOr Lowered(const Node& node, Rewriter& rewriter) {
  Values operands;
  for (const Node* operand : node.operands()) {
    const Node* x = StoredActivation(*operand);
    if (x == nullptr) return nullptr;
    const ScalarType first = (operands.empty() ? x : operands[0])->scalar();
    if (BitsOf(x->scalar()) != BitsOf(first)) return nullptr;
    // int8 and uint8 differ by their zero points alone.
    TensorType type{first, x->shape(), x->tensor().quantization};
    type.quantization.zero_points[0] +=
        IntegerRangeOf(first).min - IntegerRangeOf(x->scalar()).min;
    QMILL_ASSIGN_OR_RETURN(operands.emplace_back(),
                           Requantized(x, type, kUnbounded, rewriter));
  }
  const QuantRule& rule = *node.op().Find<QuantRule>();
  if (rule.check && !rule.check(node, operands[0]->scalar()).ok()) {
    return nullptr;
  }
  return rule.lower(node, operands, rewriter);
}

// The wide sum of a float layer or matmul, or null. Only a matmul by a matrix
// can take a bias.
NodeOr SumOf(const Node& layer, const std::optional<Floats>& bias,
             Rewriter& rewriter) {
  if (!HasFilters(layer) && !layer.Is("matmul")) return nullptr;
  const Node* x = StoredActivation(layer.operand(0));
  const Node* weights = Stored(layer.operand(1));
  if (x == nullptr || weights == nullptr) return nullptr;
  if (HasFilters(layer)) {
    const std::optional<Floats> own = ConstantValues(layer.operand(2));
    if (!own || bias) return nullptr;
    return Accumulate(Rewriter::Like(layer), x, weights, *own, rewriter);
  }
  if (weights->tensor().rank() != 2 ||
      (weights->constant() == nullptr && StoredActivation(layer.operand(1)))) {
    return bias ? nullptr : Lowered(layer, rewriter);
  }
  QMILL_ASSIGN_OR_RETURN(weights,
                         Folded(rewriter.Transpose(weights, {1, 0}), rewriter));
  return Accumulate({.op = "dense"}, x, weights, bias.value_or(Floats{0}),
                    rewriter);
}

NodeOr SumWithBias(const Node& add, Rewriter& rewriter) {
  const int side = add.operand(0).Is("matmul") ? 0 : 1;
  const Node& layer = add.operand(side);
  const std::optional<Floats> bias = ConstantValues(add.operand(1 - side));
  if (!bias || !layer.Is("matmul") || layer.shape() != add.shape()) {
    return nullptr;
  }
  rewriter.Absorb(layer);
  return SumOf(layer, bias, rewriter);
}

// An integer pool keeps its scale. For another, the sum must be rounded once,
// which a depthwise convolution does.
NodeOr AveragePool(const Node& pool, const TensorType& to, Rewriter& rewriter) {
  const Node* x = StoredActivation(pool.operand(0));
  if (x == nullptr) return nullptr;
  if (x->tensor().quantization == to.quantization) {
    return CopyOnto(pool, x, rewriter);
  }
  if (pool.IntList("pads") != Ints(4)) return nullptr;
  const Window window = Window::Of(pool);
  const TensorType filter{
      ScalarType::kInt8,
      {x->tensor().channels(), window.rows.kernel, window.columns.kernel, 1},
      Quantization::PerTensor(1.0 / window.taps())};
  QMILL_ASSIGN_OR_RETURN(
      const Node* ones,
      rewriter.Constant(Tensor::FromInts(filter, Ints(filter.elements(), 1))));
  NodeSpec conv{.op = "conv2d", .attributes = pool.spec().attributes};
  conv.attributes.erase("window");
  conv.attributes["groups"] = x->tensor().channels();
  return Accumulate(std::move(conv), x, ones, {0}, rewriter);
}

NodeOr Tabulated(const Node& unary, const TensorType& to, Rewriter& rewriter) {
  const Node* x = StoredActivation(unary.operand(0));
  if (x == nullptr || BitsOf(x->scalar()) != 8) return nullptr;
  return BuildLookupTable(unary, x, to, rewriter);
}

// The node on operands that are all brought to the scale of `to`.
NodeOr Unified(const Node& node, const TensorType& to, Rewriter& rewriter) {
  NodeSpec spec = Rewriter::Like(node);
  for (const Node*& operand : spec.operands) {
    const Node* x = StoredActivation(*operand);
    if (x == nullptr && operand->constant() == nullptr) return nullptr;
    QMILL_ASSIGN_OR_RETURN(
        operand, x != nullptr ? Requantized(x, to, kUnbounded, rewriter)
                              : Folded(rewriter.Quantize(operand, to.scalar,
                                                         to.quantization),
                                       rewriter));
  }
  const QuantRule& rule = *node.op().Find<QuantRule>();
  return rule.lower ? rule.lower(node, spec.operands, rewriter)
                    : rewriter.Add(std::move(spec));
}

// The integer form of a float node whose value is wanted as `to`, or null.
NodeOr IntegerForm(const Node& node, const TensorType& to, Rewriter& rewriter) {
  if (Stored(node)) return StoredActivation(node);
  if (HasFilters(node) || node.Is("matmul")) return SumOf(node, {}, rewriter);
  if (node.Is("avg_pool")) return AveragePool(node, to, rewriter);
  if (node.Is("add")) {
    NodeOr sum = SumWithBias(node, rewriter);
    if (!sum.ok() || *sum != nullptr) return sum;
  }
  if (HasRule(node, Kind::kLookupTable)) return Tabulated(node, to, rewriter);
  if (HasRule(node, Kind::kUnifyInputs)) return Unified(node, to, rewriter);
  if (!HasRule(node, Kind::kCustom)) return nullptr;
  QMILL_ASSIGN_OR_RETURN(const Node* made, Lowered(node, rewriter));
  // Softmax has a fixed scale, which may be coarser than the model's.
  const bool too_coarse =
      made != nullptr && IsNarrow(made->scalar()) &&
      made->tensor().quantization.scale() > 1.01 * to.quantization.scale();
  return too_coarse ? nullptr : made;
}

// What lies between a value and the node that computed it.
struct Path {
  const Node* source;
  Values moves;  // From the value back.
  Range bounds = kUnbounded;

  explicit Path(const Node& value) : source(&value) {
    for (; OnlyPicks(*source) || source->Is("clip");
         source = &source->operand(0)) {
      if (OnlyPicks(*source)) {
        moves.push_back(source);
      } else {
        bounds = {std::clamp(source->Float("min"), bounds.min, bounds.max),
                  std::clamp(source->Float("max"), bounds.min, bounds.max)};
      }
    }
  }

  NodeOr Replay(const NodeOr& start, Rewriter& rewriter) const {
    QMILL_ASSIGN_OR_RETURN(const Node* value, start);
    for (const Node* move : std::views::reverse(moves)) {
      rewriter.Absorb(*move);
      QMILL_ASSIGN_OR_RETURN(value, CopyOnto(*move, value, rewriter));
    }
    return value;
  }
};

NodeOr RecoverQuantize(const Node& quantize, Rewriter& rewriter) {
  const TensorType& to = quantize.tensor();
  if (!SuitsActivations(to)) return nullptr;
  const Path path(quantize.operand(0));
  const Node& source = *path.source;
  rewriter.Absorb(source);
  QMILL_ASSIGN_OR_RETURN(const Node* made, IntegerForm(source, to, rewriter));
  if (made == nullptr) return nullptr;
  const auto* rule = source.op().Find<QuantRule>();
  const int64_t divisor =
      rule != nullptr && rule->divisor ? rule->divisor(source) : 1;
  return path.Replay(Requantized(made, to, path.bounds, rewriter, divisor),
                     rewriter);
}

// A sum at scale 1 that is cast to int32 is the accumulator itself.
NodeOr RecoverPlainSum(const Node& cast, Rewriter& rewriter) {
  const Path path(cast.operand(0));
  const Node& layer = *path.source;
  const auto has_unit_scale = [&](int i) {
    const Node* x = Stored(layer.operand(i));
    return x != nullptr && x->tensor().quantization.scales == Floats{1};
  };
  const bool is_product =
      layer.Is("matmul") ||
      (HasFilters(layer) &&
       ConstantValues(layer.operand(2)) == Floats(layer.tensor().channels()));
  if (!is_product || path.bounds != kUnbounded || !has_unit_scale(0) ||
      !has_unit_scale(1) ||
      !std::ranges::all_of(path.moves, [](const Node* move) {
        return move->op().Has(kMovesData);
      })) {
    return nullptr;
  }
  QMILL_ASSIGN_OR_RETURN(const Node* sum, SumOf(layer, {}, rewriter));
  if (sum == nullptr || sum->scalar() != cast.scalar()) return nullptr;
  NodeSpec plain = Rewriter::Like(*sum);
  plain.quantization = {};
  return path.Replay(rewriter.Add(std::move(plain)), rewriter);
}

// Quantization-aware training leaves a batch norm after its layer. Its factors
// go into the scales of the weights, whose integers change only their signs.
NodeOr FoldBatchNorm(const Node& norm, Rewriter& rewriter) {
  const Path path(norm.operand(0));
  const Node& layer = *path.source;
  const Node* weights = HasFilters(layer) ? Stored(layer.operand(1)) : nullptr;
  if (weights == nullptr || weights->constant() == nullptr) return nullptr;
  TensorType type = weights->tensor();
  const int64_t filters = type.shape[0];
  std::optional<Floats> bias = ConstantValues(layer.operand(2));
  std::vector<Floats> parameters;
  for (size_t i = 1; i < 5; ++i) {
    parameters.push_back(ConstantValues(norm.operand(i)).value_or(Floats()));
    if (std::ssize(parameters.back()) != filters) return nullptr;
  }
  const Quantization q = type.quantization;
  // Importers put the channels of a layer on axis 1.
  if (!bias || path.bounds != kUnbounded || norm.Int("axis") != 1 ||
      path.moves.empty() || !path.moves[0]->Is("transpose") ||
      path.moves.size() > (norm.tensor().rank() == 3 ? 2 : 1) ||
      path.moves[0]->IntList("permutation")[1] != norm.tensor().rank() - 1 ||
      q.axis > 0 || q.zero_points != Ints(q.scales.size()) ||
      IntegerRangeOf(type.scalar).min == 0) {
    return nullptr;
  }
  type.quantization = {Floats(filters), Ints(filters), 0};
  Ints stored = weights->constant()->ToInts();
  std::vector<float> offsets(filters);
  const int64_t taps = type.elements() / std::max<int64_t>(filters, 1);
  for (int64_t c = 0; c < filters; ++c) {
    const double factor =
        parameters[0][c] / std::sqrt(parameters[3][c] + norm.Float("epsilon"));
    const auto scale = static_cast<float>(q.scale(c) * std::fabs(factor));
    type.quantization.scales[c] = std::isnormal(scale) ? scale : q.scale(c);
    const int sign = !std::isnormal(scale) ? 0 : factor < 0 ? -1 : 1;
    for (int64_t& weight : absl::MakeSpan(stored).subspan(c * taps, taps))
      weight = IntegerRangeOf(type.scalar).Clamp(weight * sign);
    offsets[c] = ((*bias)[c] - parameters[2][c]) * factor + parameters[1][c];
  }
  rewriter.Absorb(layer);
  return path.Replay(rewriter.Op(layer.op().name(),
                                 {&layer.operand(0),
                                  rewriter.Dequantize(rewriter.Constant(
                                      Tensor::FromInts(type, stored))),
                                  rewriter.Constant(Tensor::FromFloats(
                                      {.shape = {filters}}, offsets))},
                                 layer.spec().attributes),
                     rewriter);
}

// Each dequantize sinks as far as it can, so that a quantize finds an operator
// between the two.
NodeOr Recover(const Node& node, Rewriter& rewriter) {
  if (node.Is("quantize")) return RecoverQuantize(node, rewriter);
  if (node.Is("batch_norm")) return FoldBatchNorm(node, rewriter);
  if (node.Is("cast")) return RecoverPlainSum(node, rewriter);
  if (node.operands().empty() || !Stored(node.operand(0))) return nullptr;
  QMILL_ASSIGN_OR_RETURN(const Node* moved, BeforeDequantize(node, rewriter));
  return moved != nullptr ? rewriter.Dequantize(moved) : nullptr;
}

// A layer whose result stays float still sums in integers.
NodeOr RecoverFloatEnding(const Node& node, Rewriter& rewriter) {
  QMILL_ASSIGN_OR_RETURN(const Node* sum, SumOf(node, {}, rewriter));
  return sum != nullptr ? rewriter.Dequantize(sum) : nullptr;
}

// ONNX gives an integer input its scale only where it is used. With the scale
// in its type, it can also be fed floats and images.
absl::Status ScaleInputs(Graph& graph) {
  const std::vector<int> uses = CountUses(graph);
  GraphBuilder builder(graph.registry());
  Values copies;
  for (const Node* node : graph.nodes()) {
    NodeSpec spec = node->spec();
    for (const Node*& operand : spec.operands) {
      operand = copies[operand->index()];
    }
    if (node->Is(Structure::kPlaceholder) && IsNarrow(node->scalar())) {
      std::vector<Type> views;
      for (const Node* user : graph.nodes()) {
        if (user->Is("reshape") && &user->operand(0) == node &&
            user->shape() == node->shape() &&
            !user->tensor().quantization.per_channel()) {
          views.push_back(user->type());
        }
      }
      if (!views.empty() &&
          std::ranges::count(views, views[0]) == uses[node->index()]) {
        spec.type = views[0];
      }
    }
    QMILL_ASSIGN_OR_RETURN(copies.emplace_back(), builder.Add(std::move(spec)));
  }
  QMILL_ASSIGN_OR_RETURN(graph, builder.Finish(copies[graph.result().index()],
                                               graph.output_names()));
  return absl::OkStatus();
}

}  // namespace

absl::Status RecoverIntegerOperators(Graph& graph) {
  bool dequantizes = false;
  WalkNodes(graph, [&](const Node& n) { dequantizes |= n.Is("dequantize"); });
  if (!dequantizes) return absl::OkStatus();
  QMILL_RETURN_IF_ERROR(ScaleInputs(graph));
  // Folding comes last, for the weights of layers that stay float.
  for (const Rewriter::Pattern& pattern : std::vector<Rewriter::Pattern>{
           Recover, RecoverFloatEnding, FoldConstant}) {
    QMILL_RETURN_IF_ERROR(Rewriter::Apply(graph, pattern).status());
  }
  return absl::OkStatus();
}

}  // namespace qmill::onnx_import
