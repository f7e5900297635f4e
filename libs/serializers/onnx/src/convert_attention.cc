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

// Which keys each query sees by its place: [batch or 1, 1, queries, keys]. Null
// if nothing but `attention`'s own causality limits that.
NodeOr Reach(SourceNode& node, int64_t queries, int64_t keys, int64_t past) {
  const int64_t left = node.Int("left_window_size", -1);
  int64_t right = node.Int("right_window_size", -1);
  const Node* filled = node.input(6);
  if (filled == nullptr && left < 0 && right < 0) return nullptr;
  if (node.Int("is_causal") != 0) right = 0;
  const NodeOr key = node.Iota(keys, 3, 4);
  const NodeOr end = filled
                         ? node.Reshape(node.Cast(filled, ScalarType::kInt64),
                                        {filled->tensor().elements(), 1, 1, 1})
                         : node.IntList({past + queries});
  // The last query is at the last place that is filled.
  const NodeOr ahead = node.Op(
      "sub",
      {key, node.Op("add", {node.Iota(queries, 2, 4),
                            node.Op("sub", {end, node.IntList({queries})})})});
  NodeOr sees = node.Op("less", {key, filled ? end : node.IntList({keys})});
  const auto within = [&](const NodeOr& low, const NodeOr& high) {
    sees = node.Op("bitwise_and", {sees, node.Op("less_equal", {low, high})});
  };
  if (left >= 0) within(node.IntList({-left}), ahead);
  if (right >= 0) within(ahead, node.IntList({right}));
  return sees;
}

NodeOr AsTerm(SourceNode& node, const Node* mask) {
  if (mask->scalar() != ScalarType::kBool) return mask;
  return node.Op("where", {mask, node.Scalar(0), node.Scalar(-INFINITY)});
}

// Input 3 and the reach as one mask over all keys, or null.
NodeOr WholeMask(SourceNode& node, int64_t keys, const Node* reach) {
  const Node* mask = node.input(3);
  if (mask == nullptr) return reach;
  QMILL_REQUIRE(mask->tensor().rank() > 0, "the mask needs an axis of keys");
  const bool is_bool = mask->scalar() == ScalarType::kBool;
  Ints after(mask->tensor().rank());
  after.back() = keys - mask->tensor().channels();
  const Tensor hidden = Tensor::FromFloats({}, {is_bool ? 0 : -INFINITY});
  NodeOr padded = node.Pad(mask, Ints(after.size()), after, &hidden);
  if (reach == nullptr) return padded;
  return is_bool ? node.Op("bitwise_and", {padded, reach})
                 : node.Op("where", {reach, padded, node.Scalar(-INFINITY)});
}

// The fourth output: the scores as they are after one of four steps.
NodeOr Scores(SourceNode& node, const NodeSpec& attention, int64_t step) {
  const Node* queries = attention.operands[0];
  const Shape& q = queries->shape();
  const Shape& k = attention.operands[1]->shape();
  QMILL_REQUIRE(k[1] > 0, "there are no heads");
  const auto attribute = [&](const char* name) {
    return node.Scalar(std::get<double>(attention.attributes.at(name)));
  };
  NodeOr scores = node.Reshape(
      node.Op("matmul",
              {node.Reshape(queries, {q[0], k[1], q[1] / k[1] * q[2], q[3]}),
               node.Transpose(attention.operands[1], {0, 1, 3, 2})}),
      {q[0], q[1], q[2], k[2]});
  scores = node.Op("mul", {scores, attribute("scale")});
  if (step >= 1 && attention.attributes.contains("soft_cap")) {
    const NodeOr cap = attribute("soft_cap");
    scores =
        node.Op("mul", {node.Op("tanh", {node.Op("div", {scores, cap})}), cap});
  }
  if (step >= 2 && attention.operands.size() > 3)
    scores = node.Op("add", {scores, AsTerm(node, attention.operands[3])});
  if (step >= 2 && attention.attributes.contains("causal")) {
    const int64_t past =
        std::get<int64_t>(attention.attributes.at("past_keys"));
    const NodeOr sees = node.Op(
        "less_equal",
        {node.Iota(k[2], 1, 2),
         node.Op("add", {node.Iota(q[2], 0, 2), node.IntList({past})})});
    scores = node.Op("where", {sees, scores, node.Scalar(-INFINITY)});
  }
  if (step < 3) return scores;
  const NodeOr weights = node.Op("softmax", {scores}, {{"axis", 3}});
  return node.Op(
      "where", {node.Op("equal", {weights, weights}), weights, node.Scalar(0)});
}

NodeOr Attention(SourceNode& node) {
  QMILL_ASSIGN_OR_RETURN(const Node* queries, ByHead(node, 0, "q_num_heads"));
  QMILL_ASSIGN_OR_RETURN(const Node* keys, ByHead(node, 1, "kv_num_heads"));
  QMILL_ASSIGN_OR_RETURN(const Node* values, ByHead(node, 2, "kv_num_heads"));
  const int64_t fresh = keys->shape()[2];
  if (node.input(4) != nullptr) {
    QMILL_REQUIRE(node.input(5) != nullptr, "past keys need past values");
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
  QMILL_ASSIGN_OR_RETURN(const Node* reach, Reach(node, queries->shape()[2],
                                                  steps, steps - fresh));
  if (node.Int("is_causal") != 0 && reach == nullptr) {
    spec.attributes.insert({{"causal", 1}, {"past_keys", steps - fresh}});
  }
  QMILL_ASSIGN_OR_RETURN(const Node* mask, WholeMask(node, steps, reach));
  if (mask != nullptr) {
    spec.operands.push_back(mask);
    spec.attributes["guarded"] = 1;
  }
  const int64_t step = node.Int("qk_matmul_output_mode");
  const NodeOr y = JoinHeads(node, node.Add(spec));
  if (!y.ok() || node.extras().outputs < 4)
    return node.Tuple({y, keys, values});
  return node.Tuple({y, keys, values, Scores(node, spec, step)});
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
