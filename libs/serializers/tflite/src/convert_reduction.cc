// Operators that look along whole axes.

#include <numeric>

#include "integer_forms.h"

namespace qmill::tflite_import {
namespace {

bool TakesInt8(const SourceNode& node, ScalarType gives = ScalarType::kInt8) {
  return node.input(0)->scalar() == ScalarType::kInt8 &&
         node.quantization().scales.size() == 1 &&
         node.output().scalar == gives && HasScale(node.output());
}

NodeOr Softmax(SourceNode& node) {
  const float beta = node.options<schema::Softmax>().beta();
  const Attributes attributes = {{"axis", node.rank() - 1}};
  const bool widens = TakesInt8(node, ScalarType::kInt16);
  if (!node.IsQuantized() && !widens) {
    const NodeOr x = node.Real(0);
    return node.Op("softmax",
                   {beta == 1 ? x : node.Op("mul", {x, node.Scalar(beta)})},
                   attributes);
  }
  Quantization scaled = node.quantization();
  scaled.scales[0] *= beta;
  QMILL_ASSIGN_OR_RETURN(const Node* x, node.Relabel(node.input(0), scaled));
  return widens ? Micro(node, "micro.softmax", {x})
                : Lowered(node, "softmax", {x}, attributes);
}

using Reducer = std::function<NodeOr(SourceNode&, const Ints& axes)>;

// `reducer` keeps the axes, with size 1.
NodeOr Reduce(const Reducer& reducer, SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const Ints listed, node.List(1));
  std::vector<bool> reduces(node.rank());
  for (int64_t axis : listed) {
    if (node.rank() == 0) break;
    QMILL_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, node.rank()));
    reduces[axis] = true;
  }
  Ints axes;
  Shape rest;
  for (int64_t axis = 0; axis < node.rank(); ++axis) {
    if (reduces[axis]) axes.push_back(axis);
    if (!reduces[axis]) rest.push_back(node.shape()[axis]);
  }
  const NodeOr reduced = reducer(node, axes);
  return node.options<schema::Reducer>().keep_rank()
             ? reduced
             : node.Reshape(reduced, std::move(rest));
}

Converter Reduction(const Reducer& reducer) {
  return {2, std::bind_front(Reduce, reducer)};
}

NodeOr Mean(SourceNode& node, const Ints& axes) {
  if (node.IsQuantized()) {
    return Lowered(node, "mean", {node.input(0)}, {{"axes", axes}});
  }
  QMILL_ASSIGN_OR_RETURN(const Node* x, node.Real(0));
  QMILL_REQUIRE(IsFloat(x->scalar()), "an integer input needs a scale");
  return node.Op("mean", {x}, {{"axes", axes}});
}

NodeOr Sum(SourceNode& node, const Ints& axes) {
  if (node.IsQuantized()) {
    return Lowered(node, "reduce_sum", {node.input(0)}, {{"axes", axes}});
  }
  return node.Op("reduce_sum", {node.Real(0)}, {{"axes", axes}});
}

NodeOr Multiply(SourceNode& node, const Ints& axes) {
  return node.Op("reduce_product", {node.Real(0)}, {{"axes", axes}});
}

NodeOr Extreme(const char* op, SourceNode& node, const Ints& axes) {
  return node.Op(op, {node.input(0)}, {{"axes", axes}});
}

NodeOr IndexOfExtreme(const char* op, SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const int64_t axis, node.Axis(1, node.rank()));
  Shape shape = node.shape();
  shape.erase(shape.begin() + axis);
  const NodeOr index = node.Op(op, {node.input(0)}, {{"axis", axis}});
  return node.Cast(node.Reshape(index, std::move(shape)), node.output().scalar);
}

NodeOr TopK(SourceNode& node) {
  QMILL_REQUIRE(node.output_count() == 2, "expected two outputs");
  QMILL_ASSIGN_OR_RETURN(const Ints k, node.List(1, 1));
  const int64_t axis = node.rank() - 1;
  const NodeOr indices =
      node.Op("arg_top_k", {node.input(0)}, {{"axis", axis}, {"k", k[0]}});
  return node.builder().Op(
      "tuple",
      {node.Op("gather_elements", {node.input(0), indices}, {{"axis", axis}}),
       node.Cast(indices, node.output(1).scalar)});
}

NodeOr CumulativeSum(SourceNode& node) {
  const auto& options = node.options<schema::CumulativeSum>();
  QMILL_ASSIGN_OR_RETURN(const int64_t axis, node.Axis(1, node.rank()));
  Attributes attributes = {{"exclusive", options.exclusive() ? 1 : 0},
                           {"reverse", options.reverse() ? 1 : 0}};
  if (!TakesInt8(node)) {
    attributes["axis"] = axis;
    return node.Op("cumulative_sum", {node.Real(0)}, attributes);
  }
  Ints swap(node.rank());
  std::iota(swap.begin(), swap.end(), 0);
  std::swap(swap[axis], swap.back());
  QMILL_ASSIGN_OR_RETURN(const Node* x, node.Transpose(node.input(0), swap));
  return node.Transpose(Micro(node, "micro.cumulative_sum", {x}, attributes),
                        swap);
}

NodeOr LogSoftmax(SourceNode& node) {
  if (TakesInt8(node)) return Micro(node, "micro.log_softmax", {node.input(0)});
  return node.Op("log_softmax", {node.Real(0)}, {{"axis", node.rank() - 1}});
}

NodeOr L2Normalization(SourceNode& node) {
  if (TakesInt8(node)) return Micro(node, "micro.l2_norm", {node.input(0)});
  constexpr double kLeastNorm = 1e-6;
  return node.Op("l2_norm", {node.Real(0)},
                 {{"axes", Ints{node.rank() - 1}}, {"floor", kLeastNorm}});
}

}  // namespace

void AddReductionConverters(Converters& converters) {
  const Converter largest = Reduction(std::bind_front(Extreme, "reduce_max"));
  const Converter smallest = Reduction(std::bind_front(Extreme, "reduce_min"));
  converters.insert({
      {"ARG_MAX", {2, std::bind_front(IndexOfExtreme, "arg_max")}},
      {"ARG_MIN", {2, std::bind_front(IndexOfExtreme, "arg_min")}},
      {"CUMSUM", {2, CumulativeSum}},
      {"L2_NORMALIZATION", {1, L2Normalization}},
      {"LOG_SOFTMAX", {1, LogSoftmax}},
      {"MEAN", Reduction(Mean)},
      {"REDUCE_ALL", smallest},
      {"REDUCE_ANY", largest},
      {"REDUCE_MAX", largest},
      {"REDUCE_MIN", smallest},
      {"REDUCE_PROD", Reduction(Multiply)},
      {"SOFTMAX", {1, Softmax}},
      {"SUM", Reduction(Sum)},
      {"TOPK_V2", {2, TopK}},
  });
}

}  // namespace qmill::tflite_import
