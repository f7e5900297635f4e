// Reductions, and the normalizations that are made of them.

#include <algorithm>

#include "source_node.h"

namespace qmill::onnx_import {
namespace {

// Reduces input 0 over `axes`, which stay with size 1.
using Reducer = std::function<NodeOr(SourceNode&, const Ints& axes)>;

NodeOr Over(SourceNode& node, const char* op, const NodeOr& x,
            const Ints& axes) {
  return node.Op(op, {x}, {{"axes", axes}});
}

NodeOr Squared(SourceNode& node, const NodeOr& x) {
  return node.Op("mul", {x, x});
}

NodeOr DropAxes(SourceNode& node, const NodeOr& reduced, const Ints& axes) {
  if (node.Int("keepdims", 1) != 0) return reduced;
  Shape shape;
  for (int64_t axis = 0; axis < node.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0)
      shape.push_back(node.shape()[axis]);
  }
  return node.Reshape(reduced, std::move(shape));
}

Converter Reduction(Reducer reduce) {
  return {1, [reduce = std::move(reduce)](SourceNode& node) -> NodeOr {
            QMILL_ASSIGN_OR_RETURN(Ints axes, node.ListFrom("axes", 1));
            if (node.Int("noop_with_empty_axes") == 0 && axes.empty()) {
              axes = Sequence(0, node.rank());
            }
            QMILL_ASSIGN_OR_RETURN(axes, NormalizeAxes(axes, node.rank()));
            return DropAxes(node, reduce(node, axes), axes);
          }};
}

Converter PlainReduction(const char* op) {
  return Reduction([op](SourceNode& node, const Ints& axes) {
    return Over(node, op, node.input(0), axes);
  });
}

NodeOr Mean(SourceNode& node, const Ints& axes) {
  const Node* x = node.input(0);
  if (IsFloat(x->scalar())) return Over(node, "mean", x, axes);
  QMILL_ASSIGN_OR_RETURN(
      const Node* sum,
      Over(node, "reduce_sum", node.Cast(x, ScalarType::kInt64), axes));
  const int64_t count =
      x->tensor().elements() / std::max<int64_t>(sum->tensor().elements(), 1);
  return node.Cast(
      node.Op("div", {sum, node.Reshape(node.IntList({count}), {})}),
      x->scalar());
}

NodeOr L1(SourceNode& node, const Ints& axes) {
  const Node* x = node.input(0);
  const NodeOr magnitudes =
      IsFloat(x->scalar())
          ? node.Op("abs", {x})
          : node.Op("maximum", {x, node.Op("sub", {node.ScalarLike(x, 0), x})});
  return Over(node, "reduce_sum", magnitudes, axes);
}

NodeOr SumSquare(SourceNode& node, const Ints& axes) {
  return Over(node, "reduce_sum", Squared(node, node.input(0)), axes);
}

NodeOr L2(SourceNode& node, const Ints& axes) {
  return node.Op("sqrt", {SumSquare(node, axes)});
}

NodeOr LogSum(SourceNode& node, const Ints& axes) {
  return node.Op("log", {Over(node, "reduce_sum", node.input(0), axes)});
}

NodeOr LogSumExp(SourceNode& node, const Ints& axes) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  // Less the largest value, e^x cannot overflow. An infinity would give NaN.
  const NodeOr shift =
      node.Op("clip", {Over(node, "reduce_max", node.input(0), axes)},
              {{"min", -kLargest}, {"max", kLargest}});
  const NodeOr powers =
      node.Op("exp", {node.Op("sub", {node.input(0), shift})});
  return node.Op(
      "add", {node.Op("log", {Over(node, "reduce_sum", powers, axes)}), shift});
}

NodeOr Arg(const char* op, SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const int64_t axis, node.Axis(0));
  return DropAxes(
      node,
      node.Op(op, {node.input(0)},
              {{"axis", axis}, {"last", node.Int("select_last_index")}}),
      {axis});
}

NodeOr TopK(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const int64_t axis, node.Axis(-1));
  QMILL_ASSIGN_OR_RETURN(const int64_t k,
                         node.opset() < 10 ? node.Int("k") : node.IntInput(1));
  const NodeOr indices =
      node.Op("arg_top_k", {node.input(0)},
              {{"axis", axis}, {"k", k}, {"largest", node.Int("largest", 1)}});
  return node.Tuple(
      {node.Op("gather_elements", {node.input(0), indices}, {{"axis", axis}}),
       indices});
}

NodeOr Cumulative(const char* op, SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(int64_t axis, node.IntInput(1));
  QMILL_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, node.rank()));
  return node.Op(op, {node.input(0)},
                 {{"axis", axis},
                  {"exclusive", node.Int("exclusive")},
                  {"reverse", node.Int("reverse")}});
}

NodeOr BatchNormalization(SourceNode& node) {
  // Before opset 14, more outputs than one ask for training.
  QMILL_REQUIRE(node.Int("training_mode") == 0 && node.extras().outputs == 1,
                "export the model in inference mode");
  return node.Add(
      {.op = "batch_norm",
       .operands = node.inputs(),
       .attributes = {{"axis", 1}, {"epsilon", node.Get("epsilon", 1e-5)}}});
}

// One of the IR's norms, with a gain of 1 and no bias.
NodeOr Norm(SourceNode& node, const char* op, const NodeOr& x,
            const Ints& axes) {
  return node.Op(op, {x, node.Scalar(1), node.Scalar(0)},
                 {{"axes", axes}, {"epsilon", node.Get("epsilon", 1e-5)}});
}

// In pieces, since two of them are outputs too.
NodeOr LayerNormalization(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const int64_t axis, node.Axis(-1));
  const Ints axes = Sequence(axis, node.rank());
  const NodeOr mean = Over(node, "mean", node.input(0), axes);
  const NodeOr centered = node.Op("sub", {node.input(0), mean});
  const NodeOr deviation = node.Op(
      "sqrt",
      {node.Op("add", {Over(node, "mean", Squared(node, centered), axes),
                       node.Scalar(node.Get("epsilon", 1e-5))})});
  NodeOr y =
      node.Op("mul", {node.Op("div", {centered, deviation}), node.input(1)});
  if (node.input(2) != nullptr) y = node.Op("add", {y, node.input(2)});
  return node.Tuple({y, mean, node.Op("reciprocal", {deviation})});
}

NodeOr RmsNormalization(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const int64_t axis, node.Axis(-1));
  return node.Op("mul", {Norm(node, "rms_norm", node.input(0),
                              Sequence(axis, node.rank())),
                         node.input(1)});
}

// ONNX Runtime's norm of x + skip + bias. That sum is its fourth output.
NodeOr SkipNormalization(bool centers, SourceNode& node) {
  const Node* bias = node.input(centers ? 4 : 3);
  NodeOr sum = node.Op("add", {node.input(0), node.input(1)});
  if (bias != nullptr) sum = node.Op("add", {sum, bias});
  QMILL_ASSIGN_OR_RETURN(const Node* x, sum);
  SourceNode norm = node.Inner(
      node.opset(), {x, node.input(2), centers ? node.input(3) : nullptr},
      {{"epsilon", node.Get("epsilon", 1e-12)}});
  QMILL_ASSIGN_OR_RETURN(const Node* moments, LayerNormalization(norm));
  return node.Tuple({centers ? &moments->operand(0) : RmsNormalization(norm),
                     &moments->operand(1), &moments->operand(2), x});
}

// From [.., 4] of centre and size to opposite corners.
NodeOr Corners(SourceNode& node, const Node* boxes) {
  const NodeOr centre = node.Slice(boxes, 2, 0, 2);
  const NodeOr half =
      node.Op("mul", {node.Slice(boxes, 2, 2, 2), node.Scalar(0.5)});
  return node.Op(
      "concat",
      {node.Op("sub", {centre, half}), node.Op("add", {centre, half})},
      {{"axis", 2}});
}

NodeOr NonMaxSuppression(SourceNode& node) {
  QMILL_REQUIRE(node.rank(1) == 3, "the scores must have 3 axes");
  Floats limits = {0, 0, -HUGE_VAL};
  for (size_t i = 0; i < limits.size(); ++i) {
    if (node.input(2 + i) == nullptr) continue;
    QMILL_ASSIGN_OR_RETURN(const Tensor limit, node.ConstantInput(2 + i));
    if (limit.size() > 0) limits[i] = limit.ToFloats()[0];
  }
  const Shape& scores = node.shape(1);
  const auto per_class = static_cast<int64_t>(
      limits[0] > 0 ? std::min<double>(limits[0], scores[2]) : 0);
  return node.Op(
      "non_max_suppression",
      {node.Int("center_point_box") != 0 ? Corners(node, node.input(0))
                                         : node.input(0),
       node.input(1)},
      {{"rows", std::min(scores[0] * scores[1] * per_class,
                         node.extras().max_detections)},
       {"per_class", per_class},
       {"overlap", limits[1]},
       {"floor", limits[2]}});
}

// x times input 1 plus input 2, which both lie along axis 1.
NodeOr ScaleChannels(SourceNode& node, const NodeOr& x) {
  if (!x.ok()) return x;
  Shape shape((*x)->tensor().rank(), 1);
  shape[1] = (*x)->shape()[1];
  return node.Op("add",
                 {node.Op("mul", {x, node.Reshape(node.input(1), shape)}),
                  node.Reshape(node.input(2), shape)});
}

NodeOr InstanceNormalization(SourceNode& node) {
  QMILL_REQUIRE(node.rank() >= 2, "expected an axis of channels");
  return ScaleChannels(node, Norm(node, "instance_norm", node.input(0),
                                  Sequence(2, node.rank())));
}

NodeOr GroupNormalization(SourceNode& node) {
  const Shape& shape = node.shape();
  const int64_t groups = node.Int("num_groups");
  QMILL_REQUIRE(node.rank() >= 2 && groups > 0 && shape[1] % groups == 0,
                "shape ", ToString(shape), " does not suit ", groups,
                " groups");
  const NodeOr grouped = node.Reshape(
      node.input(0),
      {shape[0], groups, Product(absl::MakeSpan(shape).subspan(1)) / groups});
  const NodeOr value = Norm(node, "instance_norm", grouped, {2});
  // Before opset 21, scale and bias are by group.
  return Product(node.shape(1)) == shape[1]
             ? ScaleChannels(node, node.Reshape(value, shape))
             : node.Reshape(ScaleChannels(node, value), shape);
}

NodeOr MeanVarianceNormalization(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(
      Ints axes, NormalizeAxes(node.Get("axes", Ints{0, 2, 3}), node.rank()));
  if (axes.empty()) axes = Sequence(0, node.rank());
  const NodeOr centered =
      node.Op("sub", {node.input(0), Over(node, "mean", node.input(0), axes)});
  const NodeOr deviation =
      node.Op("sqrt", {Over(node, "mean", Squared(node, centered), axes)});
  return node.Op(
      "div",
      {centered,
       node.Op("add", {deviation, node.Scalar(node.Get("epsilon", 1e-9))})});
}

NodeOr LpNormalization(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const int64_t axis, node.Axis(-1));
  const int64_t p = node.Int("p", 2);
  QMILL_REQUIRE(p == 1 || p == 2, "p must be 1 or 2");
  // A line of zeros stays zero.
  constexpr double kFloor = std::numeric_limits<float>::min();
  if (p == 2) {
    return node.Op("l2_norm", {node.input(0)},
                   {{"axes", Ints{axis}}, {"floor", kFloor}});
  }
  const NodeOr norm = node.Op("clip", {L1(node, {axis})}, {{"min", kFloor}});
  return node.Op("div", {node.input(0), norm});
}

}  // namespace

void AddReductionConverters(Converters& converters) {
  converters.insert({
      {"ArgMax", {1, std::bind_front(Arg, "arg_max")}},
      {"ArgMin", {1, std::bind_front(Arg, "arg_min")}},
      {"BatchNormalization", {5, BatchNormalization}},
      {"CumProd", {2, std::bind_front(Cumulative, "cumulative_product")}},
      {"CumSum", {2, std::bind_front(Cumulative, "cumulative_sum")}},
      {"GroupNormalization", {3, GroupNormalization}},
      {"InstanceNormalization", {3, InstanceNormalization}},
      {"LayerNormalization", {2, LayerNormalization}},
      {"LpNormalization", {1, LpNormalization}},
      {"MeanVarianceNormalization", {1, MeanVarianceNormalization}},
      {"NonMaxSuppression", {2, NonMaxSuppression}},
      {"RMSNormalization", {2, RmsNormalization}},
      {"ReduceL1", Reduction(L1)},
      {"ReduceL2", Reduction(L2)},
      {"ReduceLogSum", Reduction(LogSum)},
      {"ReduceLogSumExp", Reduction(LogSumExp)},
      {"ReduceMax", PlainReduction("reduce_max")},
      {"ReduceMean", Reduction(Mean)},
      {"ReduceMin", PlainReduction("reduce_min")},
      {"ReduceProd", PlainReduction("reduce_product")},
      {"ReduceSum", PlainReduction("reduce_sum")},
      {"ReduceSumSquare", Reduction(SumSquare)},
      {"SimplifiedLayerNormalization", {2, RmsNormalization}},
      {"TopK", {1, TopK}},
      {"com.microsoft::SkipLayerNormalization",
       {3, std::bind_front(SkipNormalization, true)}},
      {"com.microsoft::SkipSimplifiedLayerNormalization",
       {3, std::bind_front(SkipNormalization, false)}},
  });
}

}  // namespace qmill::onnx_import
