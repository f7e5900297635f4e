#include "qmill/ir/rewriter.h"

#include <algorithm>
#include <utility>

#include "capped_product.h"
#include "qmill/ir/executor.h"
#include "qmill/ir/facets.h"
#include "qmill/ir/operators.h"

namespace qmill {
namespace {

// Layers on broadcast constants could otherwise keep a reader busy for days.
bool IsQuickToCompute(const Node& node) {
  constexpr int64_t kMaxSteps = int64_t{1} << 32;
  const auto* macs = node.op().Find<CountMacs>();
  if (node.Is("max_pool") || node.Is("avg_pool")) {
    return CappedProduct(node.tensor().elements(), Window::Of(node).taps()) <=
           kMaxSteps;
  }
  return macs == nullptr || macs->count(node) <= kMaxSteps;
}

}  // namespace

void DropProgram(NodeSpec& region) {
  if (region.attributes.erase("program") == 0) return;
  std::erase_if(region.annotations, [](const auto& note) {
    return std::holds_alternative<int64_t>(note.second);
  });
}

absl::StatusOr<bool> TransformNestedGraphs(
    NodeSpec& spec,
    const std::function<absl::StatusOr<bool>(Graph&)>& transform) {
  bool any = false;
  for (auto& nested : spec.graphs) {
    Graph copy = nested->Clone();
    QMILL_ASSIGN_OR_RETURN(const bool changed, transform(copy));
    if (changed) nested = std::make_shared<const Graph>(std::move(copy));
    any |= changed;
  }
  if (any) DropProgram(spec);
  return any;
}

absl::StatusOr<bool> Rewriter::Apply(Graph& graph, const Pattern& pattern) {
  Rewriter rewriter(graph.registry());
  rewriter.lender_ = &graph;
  const std::vector<int> uses = CountUses(graph);
  std::vector<const Node*> mapped(graph.nodes().size());
  bool changed = false;
  for (const Node* old : graph.nodes()) {
    rewriter.absorbed_ = old->sources();
    rewriter.sources_ = old->sources();
    NodeOr copy = old;
    bool nested_changed = false;
    // A replacement that is an earlier node adds nothing, but ends the loan.
    if (changed) rewriter.StopBorrowing();
    if (!old->spec().graphs.empty() || !rewriter.Borrow(*old)) {
      NodeSpec spec = old->spec();
      for (const Node*& operand : spec.operands)
        operand = mapped[operand->index()];
      QMILL_ASSIGN_OR_RETURN(nested_changed,
                             TransformNestedGraphs(spec, [&](Graph& nested) {
                               return Apply(nested, pattern);
                             }));
      if (nested_changed || !rewriter.Borrow(*old))
        copy = rewriter.Add(std::move(spec));
    }
    const NodeOr replacement = copy.ok() ? pattern(**copy, rewriter) : copy;
    if (!replacement.ok()) {
      return InContext(replacement.status(), old->Describe());
    }
    const Node* node = *replacement != nullptr ? *replacement : *copy;
    if (node->index() > (*copy)->index()) rewriter.TakeOver(*node, **copy);
    changed |= nested_changed || node != *copy;
    mapped[old->index()] = node;
    rewriter.uses_.resize(rewriter.size());
    rewriter.uses_[node->index()] += uses[old->index()];
  }
  if (!changed) return false;
  QMILL_ASSIGN_OR_RETURN(graph, rewriter.Finish(mapped[graph.result().index()],
                                                graph.output_names()));
  graph.RemoveDeadNodes();
  return true;
}

bool Rewriter::HasOneUse(const Node& operand) const {
  return operand.index() >= std::ssize(uses_) || uses_[operand.index()] <= 1;
}

void Rewriter::Absorb(const Node& node) {
  std::vector<std::string> merged = node.sources();
  for (std::string& name : absorbed_) {
    if (std::ranges::find(merged, name) == merged.end()) {
      merged.push_back(std::move(name));
    }
  }
  absorbed_ = std::move(merged);
  SetSources(absorbed_);
}

void Rewriter::Discard(const Node& node) { DropAttributes(node); }

NodeSpec Rewriter::Like(const Node& node) {
  NodeSpec spec = node.spec();
  spec.name.clear();
  spec.sources.clear();
  spec.annotations = MeaningOf(node);
  return spec;
}

NodeOr FoldConstant(const Node& node, GraphBuilder& builder) {
  if (!node.op().Has(kPure) || node.op().Has(kStructural) ||
      node.type().is_tuple() || !CanEvaluate(node.op())) {
    return nullptr;
  }
  std::vector<Tensor> inputs;
  int64_t input_elements = 0;
  for (const Node* operand : node.operands()) {
    if (operand->constant() == nullptr) return nullptr;
    inputs.push_back(*operand->constant());
    input_elements += inputs.back().size();
  }
  if (node.op().Has(kView)) {
    return builder.Constant(inputs.front().View(node.tensor()));
  }
  // A broadcast could otherwise turn a few bytes of a file into gigabytes.
  if (node.tensor().elements() > input_elements + kMaxConstantGrowth ||
      builder.constant_bytes() + node.tensor().bytes() > kMaxConstantBytes ||
      !IsQuickToCompute(node)) {
    return nullptr;
  }
  Tensor value(node.tensor());
  QMILL_RETURN_IF_ERROR(EvaluateNode(node, inputs, {&value, 1}));
  return builder.Constant(std::move(value));
}

NodeOr Folded(const NodeOr& node, GraphBuilder& builder) {
  if (!node.ok()) return node;
  QMILL_ASSIGN_OR_RETURN(const Node* constant, FoldConstant(**node, builder));
  return constant != nullptr ? constant : *node;
}

}  // namespace qmill
