#include "calibrate/released_form.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "qmill/ir/facets.h"
#include "qmill/ir/registry.h"
#include "qmill/ir/version.h"

namespace qmill {
namespace {

// Of the first release's operators, those that can be decomposed, and those
// that it recognized.
constexpr char kComposites[] =
    " batch_norm celu cosh elu expm1 gelu gelu_tanh hard_sigmoid hard_swish "
    "layer_norm leaky_relu log1p log_softmax mish prelu reciprocal resize selu "
    "shrink sign silu sinh softmax softplus softsign tan thresholded_relu "
    "avg_pool max_pool gather_elements gather_nd scatter_elements scatter_nd ";
constexpr char kRecognized[] = " gelu gelu_tanh hard_swish layer_norm silu ";

bool IsListed(const char* list, const OpDef& op) {
  return absl::StrContains(list, absl::StrCat(" ", op.name(), " "));
}

bool IsNewer(const OpDef& op) {
  return op.owner() == kIrLibrary.name && op.Find<Decompose>() != nullptr &&
         !IsListed(kComposites, op);
}

// A bias that an importer made up comes just before its node, and so it did
// before the last piece.
NodeOr WithOwnBiasLast(const Node& whole, const Node& last,
                       Rewriter& rewriter) {
  std::vector<const Node*> operands = last.operands();
  if (operands.empty() || operands.back()->constant() == nullptr ||
      operands.back()->index() != whole.index() - 1) {
    return &last;
  }
  QMILL_ASSIGN_OR_RETURN(operands.back(),
                         rewriter.Constant(*operands.back()->constant()));
  return rewriter.Copy(last, std::move(operands));
}

// A newer operator in pieces, as the release's importers wrote it. They did not
// all use one form, so `skipped` forms are passed over.
NodeOr Open(const Node& node, size_t skipped, Rewriter& rewriter) {
  if (!IsNewer(node.op())) return nullptr;
  if (node.Has("guarded")) {
    // The release's attention gave NaN for a query that sees no key.
    NodeSpec spec = Rewriter::Like(node);
    spec.attributes.erase("guarded");
    QMILL_ASSIGN_OR_RETURN(const Node* plain, rewriter.Add(std::move(spec)));
    return Open(*plain, skipped, rewriter);
  }
  const std::vector<const Decompose*> forms = node.op().FindAll<Decompose>();
  for (size_t i = std::min(skipped, forms.size() - 1); i < forms.size(); ++i) {
    NodeOr pieces = forms[i]->build(node, rewriter);
    if (!pieces.ok()) return pieces;
    if (*pieces != nullptr) return WithOwnBiasLast(node, **pieces, rewriter);
  }
  return nullptr;
}

absl::StatusOr<Graph> Replay(const PassHistory& history, size_t skipped) {
  Graph graph = history.origin->Clone();
  QMILL_RETURN_IF_ERROR(
      Rewriter::Apply(graph, [&](const Node& node, Rewriter& rewriter) {
        return Open(node, skipped, rewriter);
      }).status());
  PassContext quiet;
  quiet.recognizes = [](const OpDef& op) { return IsListed(kRecognized, op); };
  for (const auto& [name, options] : history.passes) {
    QMILL_ASSIGN_OR_RETURN(const PassDef* pass,
                           graph.registry().Find<PassDef>(name));
    QMILL_RETURN_IF_ERROR(RunPass(*pass, graph, options, quiet).status());
  }
  return InlineRegions(graph);
}

}  // namespace

std::optional<Graph> FindReleasedForm(
    const Graph& graph, const std::function<bool(const Graph&)>& suits) {
  if (graph.history() == nullptr) return std::nullopt;
  size_t forms = 1;
  WalkNodes(*graph.history()->origin, [&](const Node& node) {
    if (!IsNewer(node.op())) return;
    forms = std::max(forms, node.op().FindAll<Decompose>().size());
  });
  for (size_t skipped = 0; skipped < forms; ++skipped) {
    absl::StatusOr<Graph> form = Replay(*graph.history(), skipped);
    if (form.ok() && suits(*form)) return *std::move(form);
  }
  return std::nullopt;
}

absl::Status CatchUp(const PassHistory& history, Graph& graph,
                     PassContext& context) {
  if (std::ranges::none_of(history.passes, [](const auto& pass) {
        return pass.first == "simplify" || pass.first == "recover-patterns";
      })) {
    return absl::OkStatus();
  }
  // These passes make no tensor that lacks a range.
  for (const char* name :
       {"recover-patterns", "fold-batch-norm", "fuse-activations"}) {
    QMILL_RETURN_IF_ERROR(RunPass(name, graph, context).status());
  }
  return absl::OkStatus();
}

}  // namespace qmill
