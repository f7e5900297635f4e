#include "qmill/ir/legalize.h"

#include <map>

#include "qmill/ir/executor.h"
#include "qmill/ir/facets.h"
#include "qmill/ir/registry.h"
#include "qmill/ir/requantization.h"

namespace qmill {
namespace {

// 16-bit floats are computed in float32 and rounded once, so their pieces are
// float32.
NodeOr Build(const Decompose& facet, const Node& node, GraphBuilder& builder) {
  if (!WidensHalfFloats(node) || node.type().is_tuple()) {
    return facet.build(node, builder);
  }
  NodeSpec spec = Rewriter::Like(node);
  for (const Node*& x : spec.operands) {
    if (!IsHalfFloat(x->scalar())) continue;
    QMILL_ASSIGN_OR_RETURN(
        x, Folded(builder.Cast(x, ScalarType::kFloat32), builder));
  }
  QMILL_ASSIGN_OR_RETURN(const Node* wide, builder.Add(std::move(spec)));
  QMILL_ASSIGN_OR_RETURN(const Node* pieces, facet.build(*wide, builder));
  if (pieces == nullptr || !IsHalfFloat(node.scalar())) return pieces;
  return builder.Cast(pieces, node.scalar());
}

NodeOr DecomposeAt(int depth, const Node& node, GraphBuilder& builder,
                   const NodeCheck& accepts);

// The pieces are the nodes from `first` on that `result` depends on.
NodeOr LegalPieces(int depth, int64_t first, const Node& result,
                   GraphBuilder& builder, const NodeCheck& accepts) {
  if (result.index() < first) return &result;
  // By index: each piece, and then what stands for it.
  std::map<int64_t, const Node*> pieces = {{result.index(), &result}};
  for (int64_t i = result.index(); i >= first; --i) {
    if (!pieces.contains(i)) continue;
    for (const Node* x : pieces[i]->operands()) {
      if (x->index() >= first) pieces[x->index()] = x;
    }
  }
  for (auto& [index, piece] : pieces) {
    const Node& original = *piece;
    std::vector<const Node*> operands = original.operands();
    for (const Node*& x : operands) {
      if (x->index() >= first) x = pieces.at(x->index());
    }
    if (operands != original.operands()) {
      QMILL_ASSIGN_OR_RETURN(piece, builder.Copy(original, operands));
    }
    if (!piece->op().Has(kStructural) && !accepts(*piece).ok()) {
      QMILL_ASSIGN_OR_RETURN(piece,
                             DecomposeAt(depth + 1, *piece, builder, accepts));
      if (piece == nullptr) return nullptr;
    }
    if (piece->index() > result.index()) builder.TakeOver(*piece, original);
  }
  return pieces.at(result.index());
}

NodeOr DecomposeAt(int depth, const Node& node, GraphBuilder& builder,
                   const NodeCheck& accepts) {
  QMILL_REQUIRE(depth < kMaxDecompositionDepth,
                "operators decompose into one another without end");
  for (const Decompose* facet : node.op().FindAll<Decompose>()) {
    const int64_t first = builder.size();
    QMILL_ASSIGN_OR_RETURN(const Node* result, Build(*facet, node, builder));
    if (result == nullptr) continue;
    QMILL_REQUIRE(
        std::ranges::equal(result->type().elements(), node.type().elements(),
                           {}, &TensorType::shape, &TensorType::shape),
        "its pieces give ", ToString(result->type()), ", not ",
        ToString(node.type()));
    NodeOr legal = LegalPieces(depth, first, *result, builder, accepts);
    if (!legal.ok() || *legal != nullptr) return legal;
  }
  return nullptr;
}

// What is left of an item once its node has become a tuple of pieces.
const Node* ItemOfPieces(const Node& node) {
  if (!node.Is(Structure::kTupleItem) || !node.operand(0).Is(Structure::kTuple))
    return nullptr;
  return &node.operand(0).operand(node.Int("index"));
}

// Most graphs need nothing, and a sweep would copy them to find that out.
bool HasAny(const Graph& graph, const std::function<bool(const Node&)>& is) {
  bool found = false;
  WalkNodes(graph, [&](const Node& node) { found = found || is(node); });
  return found;
}

}  // namespace

NodeOr Decomposed(const Node& node, GraphBuilder& builder,
                  const NodeCheck& accepts) {
  return Guarded([&] { return DecomposeAt(0, node, builder, accepts); });
}

absl::StatusOr<bool> Legalize(Graph& graph, const NodeCheck& accepts) {
  // Of the first piece that has none of its own, or else the last refused.
  absl::Status refusal;
  bool is_final = false;
  const NodeCheck recording = [&](const Node& node) {
    absl::Status answer = accepts(node);
    if (answer.ok() || is_final) return answer;
    refusal = InContext(answer, node.Describe());
    is_final = node.op().Find<Decompose>() == nullptr;
    return answer;
  };
  bool is_stuck = false;
  absl::StatusOr<bool> changed = Rewriter::Apply(
      graph, [&](const Node& node, Rewriter& rewriter) -> NodeOr {
        is_final = false;
        if (const Node* item = ItemOfPieces(node)) return item;
        if (recording(node).ok()) return nullptr;
        NodeOr pieces = Decomposed(node, rewriter, recording);
        is_stuck = pieces.ok() && *pieces == nullptr;
        return is_stuck ? refusal : pieces;
      });
  return is_stuck ? refusal : changed;
}

absl::StatusOr<bool> LegalizeWherePossible(Graph& graph,
                                           const NodeCheck& accepts) {
  const auto must_open = [&](const Node& node) {
    return node.op().Find<Decompose>() != nullptr && !accepts(node).ok();
  };
  if (!HasAny(graph, must_open)) return false;
  return Rewriter::Apply(graph, [&](const Node& node, Rewriter& rewriter) {
    return must_open(node) ? Decomposed(node, rewriter, accepts)
                           : ItemOfPieces(node);
  });
}

NodeOr InFloat(const Node& node, GraphBuilder& builder, Ties ties) {
  std::optional<NodeSpec> spec = FloatFormOf(node);
  if (!spec) return nullptr;
  for (const Node* x : node.operands()) {
    QMILL_ASSIGN_OR_RETURN(spec->operands.emplace_back(),
                           Folded(builder.Dequantize(x), builder));
  }
  NodeOr result = builder.Quantize(builder.Add(*std::move(spec)), node.scalar(),
                                   node.tensor().quantization, {.ties = ties});
  const std::optional<Requantization> stage = Requantization::Of(node);
  if (!stage || stage->clamp == IntegerRangeOf(stage->to)) return result;
  return builder.Op("clip", {result},
                    {{"min", stage->clamp.min}, {"max", stage->clamp.max}});
}

absl::StatusOr<bool> RecognizeOperators(
    Graph& graph, const std::function<bool(const OpDef&)>& wanted,
    const std::function<void(const std::string&)>& on_near_miss) {
  std::multimap<std::string, std::pair<const OpDef*, const Recognizer*>> by_end;
  for (const OpDef* op : graph.registry().ops()) {
    for (const Recognizer* facet : op->FindAll<Recognizer>()) {
      if (!wanted(*op)) continue;
      for (const std::string& end : facet->ends) {
        by_end.insert({end, {op, facet}});
      }
    }
  }
  if (!HasAny(graph, [&](const Node& node) {
        return by_end.contains(node.op().name());
      })) {
    return false;
  }
  return Rewriter::Apply(
      graph, [&](const Node& node, Rewriter& rewriter) -> NodeOr {
        auto [it, end] = by_end.equal_range(node.op().name());
        for (; it != end; ++it) {
          const auto [op, facet] = it->second;
          NodeOr found = facet->find(node, rewriter);
          if (!absl::IsAborted(found.status())) {
            if (!found.ok() || *found != nullptr) return found;
          } else if (on_near_miss) {
            on_near_miss(absl::StrCat(node.Describe(), " nearly ends ",
                                      op->name(), ", but ",
                                      found.status().message()));
          }
        }
        return nullptr;
      });
}

}  // namespace qmill
