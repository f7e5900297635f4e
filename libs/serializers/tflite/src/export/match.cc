// The pass match-tflite.

#include <numeric>

#include "export/likeness.h"
#include "kernel_rules.h"
#include "qmill/ir/lookup_table.h"

namespace qmill::tflite_export {
namespace {

NodeOr WithAttributes(const Node& node, const Attributes& changes,
                      Rewriter& rewriter) {
  NodeSpec spec = Rewriter::Like(node);
  for (const auto& [name, value] : changes) spec.attributes[name] = value;
  return rewriter.Add(std::move(spec));
}

// `sum` has the scale of its wide result.
NodeOr Narrowed(NodeSpec sum, ScalarType wide, const TensorType& to,
                IntegerRange clamp, Rewriter& rewriter) {
  QMILL_ASSIGN_OR_RETURN(
      Requantization stage,
      Requantization::Between({wide, {}, sum.quantization}, to));
  stage.clamp = clamp;
  stage.AttachTo(sum);
  return rewriter.Add(std::move(sum));
}

// Resizes the last axis. It picks both neighbours of each place, and a
// depthwise layer with a channel for each place weighs them.
NodeOr BlendLastAxis(const NodeOr& input, const ResizeSampling& axis,
                     Rewriter& rewriter) {
  QMILL_ASSIGN_OR_RETURN(const Node* x, input);
  const int64_t whole = std::min<int64_t>(
      axis.denominator /
          std::gcd(std::gcd(axis.step, axis.offset), axis.denominator),
      INT8_MAX);
  Ints pixels = axis.Pixels();
  for (const int64_t pixel : axis.Pixels(1)) pixels.push_back(pixel);
  Ints weights;
  for (const double position : axis.Positions()) {
    const int64_t next =
        std::llround((position - std::floor(position)) * whole);
    weights.insert(weights.end(), {whole - next, next});
  }
  const TensorType& type = x->tensor();
  const float step = 1.0F / whole;
  const Quantization sum = Quantization::PerTensor(Stored(*x) * step);
  const ScalarType wide = AccumulatorOf(type.scalar);
  const NodeOr pairs =
      rewriter.Op("gather",
                  {x, rewriter.Constant(Tensor::FromInts(
                          {ScalarType::kInt32, {2 * axis.size}}, pixels))},
                  {{"axis", 3}});
  NodeSpec layer{.op = "conv2d",
                 .attributes = {{"groups", axis.size},
                                {"input_zero_point", ZeroPointOf(*x)}},
                 .quantization = sum};
  for (const NodeOr& operand :
       {rewriter.Reshape(pairs,
                         {1, type.elements() / axis.input, 2, axis.size}),
        rewriter.Constant(Tensor::FromInts({ScalarType::kInt8,
                                            {axis.size, 1, 2, 1},
                                            Quantization::PerTensor(step)},
                                           weights)),
        rewriter.Constant(Tensor({wide, {axis.size}, sum}))}) {
    QMILL_ASSIGN_OR_RETURN(layer.operands.emplace_back(), operand);
  }
  Shape shape = type.shape;
  shape.back() = axis.size;
  return rewriter.Reshape(Narrowed(std::move(layer), wide, type,
                                   IntegerRangeOf(type.scalar), rewriter),
                          shape);
}

bool DriftsLittle(const ResizeSampling& ours,
                  const std::optional<ResizeSampling>& theirs) {
  // The weights of a blend are as far off.
  constexpr double kMostDrift = 1.0 / 256;
  return theirs && std::ranges::equal(ours.Positions(), theirs->Positions(),
                                      [](double a, double b) {
                                        return std::fabs(a - b) <= kMostDrift;
                                      });
}

// TFLite Micro's kernel takes only int8, and drifts across a large image.
NodeOr MatchResize(const Node& node, Rewriter& rewriter) {
  const bool is_int8 = node.scalar() == ScalarType::kInt8;
  if (node.String("mode") == "nearest" || node.tensor().elements() == 0 ||
      node.tensor().quantization.scales.size() != 1 ||
      !node.spec().quantization.empty() ||
      (is_int8 ? FindResizeRule(node, node.scalar()).has_value()
               : node.scalar() != ScalarType::kInt16))
    return nullptr;
  const ResizeSampling rows = ResizeSampling::Of(node, 0);
  const ResizeSampling columns = ResizeSampling::Of(node, 1);
  if (const auto rule = FindResizeRule(node, ScalarType::kFloat32);
      rule && is_int8) {
    const auto down = InFixedPoint(rows, *rule);
    const auto across = InFixedPoint(columns, *rule);
    if (DriftsLittle(rows, down) && DriftsLittle(columns, across)) {
      return WithAttributes(
          node,
          {{"steps", Ints{down->step, across->step}},
           {"offsets", Ints{down->offset, across->offset}},
           {"denominators", Ints{down->denominator, across->denominator}}},
          rewriter);
    }
  }
  NodeOr x = BlendLastAxis(rewriter.Transpose(&node.operand(0), {0, 3, 1, 2}),
                           columns, rewriter);
  x = BlendLastAxis(rewriter.Transpose(x, {0, 1, 3, 2}), rows, rewriter);
  return rewriter.Transpose(x, {0, 3, 2, 1});
}

// A table of 8 bits may have been rescaled, which moves entries by a step.
bool Tabulates(const Node& table, const std::string& function,
               Rewriter& rewriter) {
  if (FloatFormOf(table)) return true;
  if (table.Has("to")) return false;
  const NodeOr real =
      rewriter.Op(function, {rewriter.Dequantize(&table.operand(0))});
  const NodeOr fresh = real.ok() ? BuildLookupTable(**real, &table.operand(0),
                                                    table.tensor(), rewriter)
                                 : real;
  return fresh.ok() &&
         std::ranges::equal(
             table.TensorAttr("table").ToInts(),
             (*fresh)->TensorAttr("table").ToInts(),
             [](int64_t a, int64_t b) { return std::abs(a - b) <= 1; });
}

// LOGISTIC or TANH, with the one scale that its result can have.
NodeOr SigmoidKernel(const std::string& function, const Node& x,
                     Rewriter& rewriter) {
  const char* op = function == "tanh" ? "micro.tanh" : "micro.logistic";
  const TensorType to = tflite_rules::SigmoidResult(function, x.scalar());
  const auto entries =
      tflite_rules::MicroTable(op, x.tensor(), to, rewriter.registry());
  if (!entries) return rewriter.Op(op, {&x}, {}, to.quantization);
  return rewriter.Add(
      {.op = "table",
       .operands = {&x},
       .attributes = {{"table",
                       Tensor::FromInts({to.scalar, {256}}, *entries)}},
       .quantization = to.quantization,
       .annotations = FunctionNotes({function})});
}

NodeOr MatchSigmoid(const Node& node, Rewriter& rewriter) {
  const std::string function = FunctionOf(node).value_or(NodeSpec()).op;
  const Node& x = node.operand(0);
  // The kernels overflow on coarser steps.
  constexpr double kCoarsest = 2;
  if ((function != "sigmoid" && function != "tanh" && function != "silu") ||
      x.scalar() != node.scalar() || x.scalar() == ScalarType::kUint8 ||
      x.shape().empty() || x.tensor().quantization.scales.size() != 1 ||
      ScaleOf(x) > kCoarsest || node.tensor().quantization.scales.size() != 1 ||
      !Tabulates(node, function, rewriter))
    return nullptr;
  QMILL_ASSIGN_OR_RETURN(
      const Node* y,
      SigmoidKernel(function == "tanh" ? function : "sigmoid", x, rewriter));
  const std::optional<Requantization> own = Requantization::Of(node);
  const IntegerRange all = IntegerRangeOf(node.scalar());
  const IntegerRange clamp = own ? own->clamp : all;
  if (function == "silu") {
    return Narrowed(
        {"mul",
         {&x, y},
         {{"input_zero_points", Ints{ZeroPointOf(x), ZeroPointOf(*y)}}},
         Quantization::PerTensor(Stored(x) * Stored(*y))},
        ScalarType::kInt32, node.tensor(), clamp, rewriter);
  }
  if (y->type() == node.type() && clamp == all) return y;
  QMILL_ASSIGN_OR_RETURN(Requantization stage,
                         Requantization::Between(y->tensor(), node.tensor()));
  stage.clamp = clamp;
  return rewriter.Requantize(y, stage);
}

NodeOr MatchTable(const Node& node, Rewriter& rewriter) {
  // More would mean another function, which a coarse scale brings near.
  constexpr int kMostDifferences = 32;
  const std::optional<NamedActivation> named = NamedActivationOf(node);
  if (!named) return MatchSigmoid(node, rewriter);
  if (named->differences == 0 || named->differences > kMostDifferences)
    return nullptr;
  const TensorType& type = node.TensorAttr("table").type();
  return WithAttributes(
      node, {{"table", Tensor::FromInts(type, named->entries)}}, rewriter);
}

NodeOr Match(const Node& node, Rewriter& rewriter) {
  if (node.Is("quantize") && node.String("ties") != "away") {
    return WithAttributes(node, {{"ties", "away"}}, rewriter);
  }
  if (node.Is("table")) return MatchTable(node, rewriter);
  return node.Is("resize") ? MatchResize(node, rewriter) : nullptr;
}

}  // namespace

PassDef MatchTflitePass() {
  return {"match-tflite",
          "Adopts TFLite's kernels for quantize, linear resize and activations",
          [](Graph& graph, const Options&, PassContext&) {
            return Rewriter::Apply(graph, Match);
          }};
}

}  // namespace qmill::tflite_export
