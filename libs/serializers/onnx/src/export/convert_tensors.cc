// Operators that move or select elements, or work along an axis.

#include "export/converters.h"

namespace qmill::onnx_export {
namespace {

// Its attributes have ONNX's names, but for one.
Converter Same(const char* op) {
  return [op](const Node& node, GraphWriter& writer) {
    Attributes attributes = node.spec().attributes;
    if (node.String("reduction") == "none") attributes.erase("reduction");
    if (attributes.erase("batch_axes") > 0)
      attributes["batch_dims"] = node.Int("batch_axes");
    return InOrder(op, node, writer, std::move(attributes));
  };
}

Result Gather(const Node& node, GraphWriter& writer) {
  const Node& x = node.operand(0);
  if (node.operand(1).tensor().rank() != 1) return Same("Gather")(node, writer);
  const Layout& layout = writer.LayoutOf(x);
  return Value{writer.Op("Gather",
                         {writer.Real(x, layout), writer.Real(node.operand(1))},
                         {{"axis", AxisIn(layout, node.Int("axis"))}}),
               layout};
}

Result AlongAxis(const char* op, const Node& node, GraphWriter& writer) {
  const Operands x(node, writer);
  Attributes attributes = {{"axis", AxisIn(x.layout, node.Int("axis"))}};
  if (node.Int("last") != 0) attributes["select_last_index"] = 1;
  return Value{writer.Op(op, x.tensors, std::move(attributes)), x.layout};
}

Result TopK(const Node& node, GraphWriter& writer) {
  const Operands x(node, writer);
  TargetOp op{.type = "TopK",
              .inputs = {x.tensors[0], writer.Int64s({node.Int("k")})},
              .attributes = {{"axis", AxisIn(x.layout, node.Int("axis"))},
                             {"largest", node.Int("largest")}}};
  return Value{writer.Op(std::move(op), 2)[1], x.layout};
}

Result CumulativeSum(const Node& node, GraphWriter& writer) {
  const Operands x(node, writer);
  const TensorId axis = writer.Constant(Tensor::FromInts(
      {ScalarType::kInt64}, {AxisIn(x.layout, node.Int("axis"))}));
  return Value{writer.Op("CumSum", {x.tensors[0], axis},
                         {{"exclusive", node.Int("exclusive")},
                          {"reverse", node.Int("reverse")}}),
               x.layout};
}

Result Reduce(const char* op, const Node& node, GraphWriter& writer) {
  const Operands x(node, writer);
  Ints axes;
  for (const int64_t axis : node.IntList("axes"))
    axes.push_back(AxisIn(x.layout, axis));
  std::ranges::sort(axes);
  if (axes.empty()) return Value{x.tensors[0], x.layout};
  if (node.Is("mean") && DivisorOf(node) == 1) {
    op = "ReduceSum";
  } else if (node.Is("mean") && x.layout.size() == 4 && axes == Ints{2, 3}) {
    // Runtimes have an integer kernel for this one.
    return Value{writer.Op("GlobalAveragePool", x.tensors), x.layout};
  }
  return Value{writer.Op(op, {x.tensors[0], writer.Int64s(axes)}), x.layout};
}

Result Reshape(const Node& node, GraphWriter& writer) {
  const Node& x = node.operand(0);
  const Layout& layout = writer.LayoutOf(x);
  const bool in_order = TransposeKeepsOrder(x.shape(), layout);
  // Between NCHW and NHWC of one channel, nothing need be done.
  for (const Layout& to : {ChannelsFirst(), Plain(node)}) {
    if (in_order && to.size() == node.shape().size() &&
        TransposeKeepsOrder(node.shape(), to) &&
        InLayout(node.shape(), to) == InLayout(x.shape(), layout)) {
      return Value{writer.Real(x, layout), to};
    }
  }
  return Value{
      writer.Reshape(in_order ? writer.Real(x, layout) : writer.Real(x),
                     node.shape()),
      Plain(node)};
}

Result Broadcast(const Node& node, GraphWriter& writer) {
  const Operands x(node, writer);
  const TensorId shape = writer.Int64s(InLayout(node.shape(), x.layout));
  return Value{writer.Op("Expand", {x.tensors[0], shape}), x.layout};
}

Result Slice(const Node& node, GraphWriter& writer) {
  const Operands x(node, writer);
  const Ints sizes = InLayout(node.shape(), x.layout);
  Ints begin = InLayout(node.IntList("begin"), x.layout);
  Ints steps = InLayout(node.IntList("steps"), x.layout);
  Ints end;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] <= 1) steps[i] = 1;
    if (sizes[i] == 0) begin[i] = 0;
    QMILL_REQUIRE(steps[i] != 0,
                  "ONNX has no slice with a step of 0; cut the model before it "
                  "with --outputs");
    // A small negative end would count from the other side.
    end.push_back(begin[i] + sizes[i] * steps[i]);
    if (end[i] < 0) end[i] = INT64_MIN;
  }
  return Value{
      writer.Op("Slice",
                {x.tensors[0], writer.Int64s(begin), writer.Int64s(end),
                 writer.Int64s(Plain(node)), writer.Int64s(steps)}),
      x.layout};
}

Result Pad(const Node& node, GraphWriter& writer) {
  const Operands x(node, writer);
  Ints pads = InLayout(node.IntList("before"), x.layout);
  for (const int64_t axis : x.layout)
    pads.push_back(node.IntList("after")[axis]);
  const Tensor& fill = node.TensorAttr("fill");
  const TensorId value = Number(
      node,
      IsFloat(fill.scalar()) ? double{fill.ToFloats()[0]} : fill.ToInts()[0],
      writer);
  return Value{writer.Op("Pad", {x.tensors[0], writer.Int64s(pads), value}),
               x.layout};
}

Result NonMaxSuppression(const Node& node, GraphWriter& writer) {
  const int64_t rows = node.shape()[0];
  const TensorId kept =
      writer.Op("NonMaxSuppression",
                {writer.Real(node.operand(0)), writer.Real(node.operand(1)),
                 writer.Int64s({node.Int("per_class")}),
                 writer.Reshape(writer.Float(node.Float("overlap")), {1}),
                 writer.Reshape(writer.Float(node.Float("floor")), {1})});
  const TensorId padded = writer.Op(
      "Concat",
      {kept,
       writer.Constant(Tensor::FromInts(node.tensor(), Ints(3 * rows, -1)))},
      {{"axis", 0}});
  return Value{
      writer.Op("Slice", {padded, writer.Int64s({0}), writer.Int64s({rows})}),
      Plain(node)};
}

}  // namespace

void AddTensorOperators(Converters& converters) {
  converters.insert({
      {"arg_max", As(AlongAxis, "ArgMax")},
      {"arg_min", As(AlongAxis, "ArgMin")},
      {"arg_top_k", TopK},
      {"broadcast", Broadcast},
      {"concat", As(AlongAxis, "Concat")},
      {"cumulative_sum", CumulativeSum},
      {"gather", Gather},
      {"gather_elements", Same("GatherElements")},
      {"gather_nd", Same("GatherND")},
      {"log_softmax", As(AlongAxis, "LogSoftmax")},
      {"mean", As(Reduce, "ReduceMean")},
      {"non_max_suppression", NonMaxSuppression},
      {"pad", Pad},
      {"reduce_max", As(Reduce, "ReduceMax")},
      {"reduce_min", As(Reduce, "ReduceMin")},
      {"reduce_product", As(Reduce, "ReduceProd")},
      {"reduce_sum", As(Reduce, "ReduceSum")},
      {"reshape", Reshape},
      {"scatter_elements", Same("ScatterElements")},
      {"scatter_nd", Same("ScatterND")},
      {"slice", Slice},
      {"softmax", As(AlongAxis, "Softmax")},
  });
}

}  // namespace qmill::onnx_export
