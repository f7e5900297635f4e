// Attention and RotaryEmbedding.

#include <cmath>

#include "source_node.h"

namespace qmill::onnx_import {
namespace {

// From [batch, steps, heads * size] to [batch, heads, steps, size], unless it
// has that form already.
NodeOr ByHead(SourceNode& node, size_t input, const char* attribute) {
  if (node.rank(input) == 4) return node.input(input);
  const Shape& shape = node.shape(input);
  const int64_t heads = node.Int(attribute);
  QMILL_REQUIRE(shape.size() == 3 && heads > 0, "input ", input,
                " must have 4 axes, or 3 and a positive ", attribute);
  return node.Transpose(
      node.Reshape(node.input(input),
                   {shape[0], shape[1], heads, shape[2] / heads}),
      {0, 2, 1, 3});
}

// Back to the rank of input 0.
NodeOr JoinHeads(SourceNode& node, const NodeOr& x) {
  if (!x.ok() || node.rank() == 4) return x;
  const Shape& shape = (*x)->shape();
  QMILL_REQUIRE(shape.size() == 4, "an input has too many axes");
  return node.Reshape(node.Transpose(x, {0, 2, 1, 3}),
                      {shape[0], shape[2], shape[1] * shape[3]});
}

NodeOr Attention(SourceNode& node) {
  QMILL_REQUIRE(node.input(6) == nullptr &&
                    node.Int("left_window_size", -1) == -1 &&
                    node.Int("right_window_size", -1) == -1,
                "nonpad_kv_seqlen and windows are not supported");
  QMILL_ASSIGN_OR_RETURN(const Node* queries, ByHead(node, 0, "q_num_heads"));
  QMILL_ASSIGN_OR_RETURN(const Node* keys, ByHead(node, 1, "kv_num_heads"));
  QMILL_ASSIGN_OR_RETURN(const Node* values, ByHead(node, 2, "kv_num_heads"));
  const int64_t fresh = keys->shape()[2];
  if (node.input(4) != nullptr) {
    QMILL_ASSIGN_OR_RETURN(keys, node.Concat({node.input(4), keys}, 2));
    QMILL_ASSIGN_OR_RETURN(values, node.Concat({node.input(5), values}, 2));
  }
  const int64_t steps = keys->shape()[2];
  NodeSpec spec{
      "attention",
      {queries, keys, values},
      {{"scale", node.Get("scale", 1 / std::sqrt(queries->shape()[3]))}}};
  if (const double cap = node.Get("softcap", 0.0); cap > 0) {
    spec.attributes["soft_cap"] = cap;
  }
  if (node.Int("is_causal") != 0) {
    spec.attributes.insert({{"causal", 1}, {"past_keys", steps - fresh}});
  }
  if (const Node* mask = node.input(3)) {
    QMILL_REQUIRE(mask->tensor().channels() == steps,
                  "a mask that is shorter than the keys is not supported");
    spec.operands.push_back(mask);
    spec.attributes["guarded"] = 1;
  }
  return node.Tuple({JoinHeads(node, node.Add(std::move(spec))), keys, values});
}

NodeOr RotaryEmbedding(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const Node* x, ByHead(node, 0, "num_heads"));
  const Shape& shape = x->shape();
  const int64_t given = node.Int("rotary_embedding_dim");
  const int64_t turned = given == 0 ? shape[3] : given;
  QMILL_REQUIRE(turned > 0 && turned <= shape[3] && turned % 2 == 0,
                "cannot rotate ", turned, " of ", shape[3], " channels");
  const int64_t half = turned / 2;
  const auto table = [&](size_t input) -> NodeOr {
    QMILL_ASSIGN_OR_RETURN(
        const Node* rows,
        node.input(3) == nullptr
            ? node.input(input)
            : node.Op("gather", {node.input(input), node.input(3)},
                      {{"axis", 0}}));
    QMILL_REQUIRE(rows->tensor().rank() == 3,
                  "the caches do not suit the positions");
    return node.Reshape(rows, {rows->shape()[0], 1, rows->shape()[1], half});
  };
  const NodeOr cosines = table(1);
  const NodeOr sines = table(2);
  const bool interleaved = node.Int("interleaved") != 0;
  const int64_t step = interleaved ? 2 : 1;
  const NodeOr real = node.Slice(x, 3, 0, half, step);
  const NodeOr imaginary = node.Slice(x, 3, interleaved ? 1 : half, half, step);
  const auto blend = [&](const char* op, const NodeOr& a, const NodeOr& b) {
    return node.Op(op,
                   {node.Op("mul", {a, cosines}), node.Op("mul", {b, sines})});
  };
  Values halves(2);
  QMILL_ASSIGN_OR_RETURN(halves[0], blend("sub", real, imaginary));
  QMILL_ASSIGN_OR_RETURN(halves[1], blend("add", imaginary, real));
  Values parts(1);
  QMILL_ASSIGN_OR_RETURN(parts[0],
                         node.Reshape(node.Stack(halves, interleaved ? 4 : 3),
                                      {shape[0], shape[1], shape[2], turned}));
  if (turned < shape[3]) {
    QMILL_ASSIGN_OR_RETURN(parts.emplace_back(),
                           node.Slice(x, 3, turned, shape[3] - turned));
  }
  return JoinHeads(node, node.Concat(parts, 3));
}

}  // namespace

void AddAttentionConverters(Converters& converters) {
  converters.insert({{"Attention", {3, Attention}},
                     {"RotaryEmbedding", {3, RotaryEmbedding}}});
}

}  // namespace qmill::onnx_import
