#include <algorithm>
#include <cmath>
#include <map>

#include "passes.h"
#include "qmill/ir/executor.h"

namespace qmill {
namespace {

using Nodes = std::vector<const Node*>;

bool IsFloat32(const Node& node) {
  return !node.type().is_tuple() && node.scalar() == ScalarType::kFloat32;
}

std::optional<float> ScalarValue(const Node& node) {
  if (node.constant() == nullptr || node.constant()->size() != 1)
    return std::nullopt;
  return node.constant()->ToFloats()[0];
}

// Points that tell the activations from each other, and from their near misses.
Tensor Probes() {
  std::vector<float> points;
  for (int i = -128; i <= 128; ++i) points.push_back(i / 16.0F);
  for (const float far : {12.0F, 50.0F, 1e3F, 1e6F, 1e9F})
    points.insert(points.end(), {far, -far});
  return Tensor::FromFloats({.shape = {std::ssize(points)}}, points);
}

// What `pieces`, last first, make of the probes as values of `x`.
absl::StatusOr<Tensor> Probe(const Nodes& pieces, const Node* x) {
  std::map<const Node*, Tensor> values = {{x, Probes()}};
  for (auto piece = pieces.rbegin(); piece != pieces.rend(); ++piece) {
    std::vector<Tensor> inputs;
    for (const Node* operand : (*piece)->operands()) {
      inputs.push_back(operand->constant() != nullptr
                           ? operand->constant()->View({operand->scalar()})
                           : values.at(operand));
    }
    Tensor& result = values[*piece] = Tensor(values.at(x).type());
    QMILL_RETURN_IF_ERROR(EvaluateNode(**piece, inputs, {&result, 1}));
  }
  return values.at(pieces.front());
}

bool Agree(const Tensor& a, const Tensor& b) {
  return std::ranges::equal(a.ToFloats(), b.ToFloats(), [](float p, float q) {
    return std::fabs(p - q) <= 1e-5F * (1 + std::fabs(q));
  });
}

NodeOr NameActivation(const Nodes& pieces, const Node* x, Rewriter& rewriter) {
  QMILL_ASSIGN_OR_RETURN(const Tensor actual, Probe(pieces, x));
  GraphBuilder scratch(rewriter.registry());
  QMILL_ASSIGN_OR_RETURN(const Node* input,
                         scratch.Placeholder("x", actual.type()));
  for (const char* name : {"hard_swish", "silu", "gelu", "gelu_tanh"}) {
    QMILL_ASSIGN_OR_RETURN(const Node* candidate, scratch.Op(name, {input}));
    QMILL_ASSIGN_OR_RETURN(const Tensor expected, Probe({candidate}, input));
    if (!Agree(actual, expected)) continue;
    for (const Node* piece : pieces) rewriter.Absorb(*piece);
    return rewriter.Op(name, {x});
  }
  return nullptr;
}

// Exporters spell an activation in many orders, so it is known by its values:
// elementwise nodes that come down to one tensor are a function of that tensor.
NodeOr RecoverActivation(const Node& node, Rewriter& rewriter) {
  constexpr size_t kMostPieces = 12;
  if (!node.Is("mul") && !node.Is("div")) return nullptr;
  Nodes pieces;
  std::map<int64_t, const Node*> open = {{node.index(), &node}};
  while (pieces.size() < kMostPieces && !open.empty()) {
    const Node* piece = open.extract(std::prev(open.end())).mapped();
    if (!piece->op().Has(kElementwise) || !piece->op().Has(kPure) ||
        piece->op().Has(kConverts) || !IsFloat32(*piece) ||
        piece->shape() != node.shape()) {
      return nullptr;
    }
    pieces.push_back(piece);
    const size_t open_before = open.size();
    for (const Node* operand : piece->operands()) {
      if (!ScalarValue(*operand)) open[operand->index()] = operand;
    }
    if (std::ranges::all_of(piece->operands(),
                            [](const Node* x) { return x->Is("constant"); })) {
      return nullptr;
    }
    // Each of them reads its input twice, so two paths have just met.
    if (open_before == 1 && open.size() == 1 &&
        open.begin()->second->type() == node.type()) {
      NodeOr named = NameActivation(pieces, open.begin()->second, rewriter);
      if (!named.ok() || *named != nullptr) return named;
    }
  }
  return nullptr;
}

bool IsPlain(const Node& node, const char* op) {
  return node.Is(op) && !node.Has("clip");
}

bool IsRowMean(const Node& node) {
  return IsPlain(node, "mean") &&
         node.IntList("axes") == Ints{node.tensor().rank() - 1};
}

bool IsSquareOf(const Node& node, const Node& x) {
  return (IsPlain(node, "mul") && node.operands() == Nodes{&x, &x}) ||
         (node.Is("pow") && &node.operand(0) == &x &&
          ScalarValue(node.operand(1)) == 2);
}

// d / sqrt(mean(d * d) + epsilon), where d = x - mean(x). The gain and the bias
// that follow are folded in as they are into a convolution.
NodeOr RecoverLayerNorm(const Node& node, Rewriter& rewriter) {
  if (!node.Is("div") || !IsFloat32(node)) return nullptr;
  const Node& centered = node.operand(0);
  const Node& root = node.operand(1);
  if (!IsPlain(centered, "sub") || !root.Is("sqrt") ||
      !IsPlain(root.operand(0), "add")) {
    return nullptr;
  }
  const Node& x = centered.operand(0);
  const Node& mean = centered.operand(1);
  const Node& sum = root.operand(0);
  const int side = sum.operand(0).Is("constant") ? 1 : 0;
  const Node& variance = sum.operand(side);
  const std::optional<float> epsilon = ScalarValue(sum.operand(1 - side));
  if (!epsilon || !IsRowMean(mean) || &mean.operand(0) != &x ||
      !IsRowMean(variance) || !IsSquareOf(variance.operand(0), centered) ||
      x.shape() != node.shape() || x.tensor().elements() == 0) {
    return nullptr;
  }
  for (const Node* piece :
       {&root, &sum, &variance, &variance.operand(0), &centered, &mean}) {
    rewriter.Absorb(*piece);
  }
  const TensorType row{.shape = {x.tensor().channels()}};
  return rewriter.Op("layer_norm",
                     {&x,
                      rewriter.Constant(Tensor::FromFloats(
                          row, std::vector<float>(row.elements(), 1))),
                      rewriter.Constant(Tensor(row))},
                     {{"epsilon", double{*epsilon}}});
}

NodeOr Recover(const Node& node, Rewriter& rewriter) {
  NodeOr norm = RecoverLayerNorm(node, rewriter);
  return !norm.ok() || *norm != nullptr ? norm
                                        : RecoverActivation(node, rewriter);
}

}  // namespace

PassDef RecoverPatternsPass() {
  return PatternPass(
      "recover-patterns",
      "Finds layer norm, Gelu, SiLU and hard-swish in their pieces", {Recover});
}

}  // namespace qmill
