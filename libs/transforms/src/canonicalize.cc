#include "passes.h"
#include "qmill/ir/facets.h"

namespace qmill {
namespace {

NodeOr Canonicalize(const Node& node, Rewriter& rewriter) {
  for (const Simplification* facet : node.op().FindAll<Simplification>()) {
    NodeOr replacement = facet->apply(node, rewriter);
    if (!replacement.ok() || *replacement != nullptr) return replacement;
  }
  return nullptr;
}

}  // namespace

PassDef CanonicalizePass() {
  return PatternPass(
      "canonicalize",
      "Drops identities, and picks the operators that quantize best",
      {Canonicalize});
}

}  // namespace qmill
