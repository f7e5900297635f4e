#include "ops/elementwise/probe.h"

#include <algorithm>
#include <functional>
#include <map>

#include "qmill/ir/executor.h"

namespace qmill {
namespace {

// Points that tell the activations from each other, and from their near misses.
Tensor Probes() {
  std::vector<float> points;
  for (int i = -128; i <= 128; ++i) points.push_back(i / 16.0F);
  for (const float far : {12.0F, 50.0F, 1e3F, 1e6F, 1e9F})
    points.insert(points.end(), {far, -far});
  return Tensor::FromFloats({.shape = {std::ssize(points)}}, points);
}

// What `pieces`, last first, make of the probes as values of `x`.
absl::StatusOr<Tensor> Probe(const Operands& pieces, const Node* x) {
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

NodeOr NameActivation(const char* op, const Operands& pieces, const Node* x,
                      Rewriter& rewriter) {
  QMILL_ASSIGN_OR_RETURN(const Tensor actual, Probe(pieces, x));
  GraphBuilder scratch(rewriter.registry());
  QMILL_ASSIGN_OR_RETURN(
      const Node* candidate,
      scratch.Op(op, {scratch.Placeholder("x", actual.type())}));
  QMILL_ASSIGN_OR_RETURN(const Tensor expected,
                         Probe({candidate}, &candidate->operand(0)));
  if (!Agree(actual, expected)) return nullptr;
  for (const Node* piece : pieces) rewriter.Absorb(*piece);
  return rewriter.Op(op, {x});
}

NodeOr FindActivation(const char* op, const Node& node, Rewriter& rewriter) {
  constexpr size_t kMostPieces = 12;
  Operands pieces;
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
    if (std::ranges::all_of(piece->operands(), [](const Node* x) {
          return x->constant() != nullptr;
        })) {
      return nullptr;
    }
    // Each of them reads its input twice, so two paths have just met.
    if (open_before == 1 && open.size() == 1 &&
        open.begin()->second->type() == node.type()) {
      NodeOr named = NameActivation(op, pieces, open.begin()->second, rewriter);
      if (!named.ok() || *named != nullptr) return named;
    }
  }
  return nullptr;
}

}  // namespace

Recognizer RecognizeByValues(const char* op) {
  return {{"mul", "div"}, std::bind_front(FindActivation, op)};
}

}  // namespace qmill
