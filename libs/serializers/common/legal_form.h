#ifndef QMILL_SERIALIZERS_COMMON_LEGAL_FORM_H_
#define QMILL_SERIALIZERS_COMMON_LEGAL_FORM_H_

#include <functional>
#include <map>
#include <string>
#include <utility>

#include "common/real_meaning.h"
#include "qmill/ir/legalize.h"
#include "qmill/ir/upgrade.h"

// Brings a graph to the operators that a format has.
namespace qmill {

inline const ExportAs* FindExportAs(const Node& node,
                                    absl::string_view format) {
  for (const ExportAs* facet : node.op().FindAll<ExportAs>()) {
    if (facet->format == format) return facet;
  }
  return nullptr;
}

// By operator: whether its converter takes a node, if it does not take them
// all.
using Limits = std::map<std::string, std::function<bool(const Node&)>>;

inline bool IsWithin(const Limits& limits, const Node& node) {
  const auto limit = limits.find(node.op().name());
  return limit == limits.end() || limit->second(node);
}

// A pattern that computes a wide sum again for each of its needs.
inline NodeOr FuseRequantize(const Node& node, Rewriter& rewriter) {
  if (!node.Is("requantize") || !SumsIntegers(node.operand(0))) return nullptr;
  rewriter.Absorb(node.operand(0));
  NodeSpec spec = Rewriter::Like(node.operand(0));
  Requantization::Of(node)->AttachTo(spec);
  return rewriter.Add(std::move(spec));
}

// What becomes of an integer node that has no exact pieces in a format.
struct FloatFallback {
  Ties ties = Ties::kToEven;
  std::function<void(const Node&)> report = [](const Node&) {};
};

// A node that `accepts` refuses becomes its pieces, or else its float form.
inline absl::Status LegalizeForFormat(Graph& graph, const NodeCheck& accepts,
                                      const FloatFallback& fallback) {
  QMILL_RETURN_IF_ERROR(UpgradeGraph(graph));
  const auto fuse = [&](const Node& node, Rewriter& rewriter) -> NodeOr {
    if (node.operands().empty() || accepts(node.operand(0)).ok())
      return nullptr;
    return FuseRequantize(node, rewriter);
  };
  const auto accepts_piece = [&](const Node& node) -> absl::Status {
    QMILL_REQUIRE(!node.op().Has(kMovesData) || !IsWide(node.scalar()),
                  "a wide sum cannot be moved");
    return accepts(node);
  };
  const auto in_float = [&](const Node& node, Rewriter& rewriter) -> NodeOr {
    if (!IsNarrow(node.scalar()) || accepts(node).ok() || !FloatFormOf(node))
      return nullptr;
    QMILL_RETURN_IF_ERROR(CheckScales(node));
    fallback.report(node);
    return InFloat(node, rewriter, fallback.ties);
  };
  QMILL_RETURN_IF_ERROR(Rewriter::Apply(graph, fuse).status());
  QMILL_RETURN_IF_ERROR(LegalizeWherePossible(graph, accepts_piece).status());
  QMILL_RETURN_IF_ERROR(Rewriter::Apply(graph, in_float).status());
  return Legalize(graph, accepts).status();
}

// The graph without regions, in operators that a format has or is told to take.
inline absl::StatusOr<Graph> InOperatorsOf(
    absl::string_view format, const Graph& graph,
    const std::function<bool(const Node&)>& has,
    const FloatFallback& fallback = {}) {
  QMILL_ASSIGN_OR_RETURN(Graph flat, InlineRegions(graph));
  const auto accepts = [&](const Node& node) -> absl::Status {
    const bool is_tuple_input =
        node.Is(Structure::kPlaceholder) && node.type().is_tuple();
    if ((has(node) && !is_tuple_input) || FindExportAs(node, format)) {
      return absl::OkStatus();
    }
    return Invalid("-f ", format, " has no form for it; ",
                   node.Is("ev.tessellate") || node.Is("ev.detessellate")
                       ? "compile with --set partition.mla.tessellate=false"
                   : node.Is("ev.preprocess")
                       ? "compile without the pass add-preprocessing"
                       : "cut the model before it with --outputs");
  };
  QMILL_RETURN_IF_ERROR(LegalizeForFormat(flat, accepts, fallback));
  return flat;
}

}  // namespace qmill

#endif  // QMILL_SERIALIZERS_COMMON_LEGAL_FORM_H_
