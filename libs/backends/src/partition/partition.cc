#include "partition/partition.h"

#include <algorithm>
#include <functional>
#include <ranges>

#include "absl/strings/str_join.h"
#include "qmill/ir/facets.h"
#include "qmill/ir/legalize.h"
#include "qmill/ir/registry.h"
#include "qmill/ir/rewriter.h"

namespace qmill {
namespace {

absl::StatusOr<Backends> Configure(const Registry& registry,
                                   const Options& options) {
  std::vector<std::string> names = options.StringList("backends");
  if (!options.Has("backends")) {
    for (const BackendDef* def : registry.All<BackendDef>()) {
      if (def->name != kHostBackend) names.push_back(def->name);
    }
    names.emplace_back(kHostBackend);
  }
  Backends backends;
  for (const std::string& name : names) {
    const auto def = registry.Find<BackendDef>(name);
    QMILL_REQUIRE(def.ok(), def.status().message(),
                  " A plugin's backend needs that plugin under 'plugins'");
    QMILL_REQUIRE((*def)->accepts, "backend '", name, "' accepts nothing");
    backends.push_back({*def, options.Record(name)});
  }
  return backends;
}

// The backend that a node goes to if that takes it, whatever the priorities.
std::string Preference(const Node& node) {
  // A wide sum must not cross a boundary to be narrowed.
  if (node.Is("requantize") && !IsLeaf(node.operand(0))) {
    return node.operand(0).backend();
  }
  return node.backend();
}

absl::Status Place(Graph& graph, const Node& node, const Backends& backends) {
  if (node.Is(Structure::kTuple) || node.Is(Structure::kTupleItem)) {
    const bool follows =
        node.Is(Structure::kTupleItem) && !IsLeaf(node.operand(0));
    graph.SetBackend(node, follows ? node.operand(0).backend() : kHostBackend);
    return absl::OkStatus();
  }
  const auto ask = [&](const ConfiguredBackend& backend) {
    return backend.def->accepts(node, backend.options);
  };
  const ConfiguredBackend* chosen = FindBackend(backends, Preference(node));
  if (chosen != nullptr && !ask(*chosen).ok()) chosen = nullptr;
  std::vector<std::string> reasons;
  for (const ConfiguredBackend& backend : backends) {
    const absl::Status answer = ask(backend);
    if (answer.ok() && chosen == nullptr) chosen = &backend;
    if (chosen == &backend) break;
    reasons.push_back(absl::StrCat(
        backend.def->name, ": ",
        answer.ok() ? absl::StrCat("the node is tied to ", chosen->def->name)
                    : answer.message()));
  }
  const std::string why = absl::StrJoin(reasons, "; ");
  QMILL_REQUIRE(chosen != nullptr, "no backend takes ", node.Describe(), " (",
                why, "); add cpu to the backends");
  graph.SetBackend(node, chosen->def->name);
  if (!why.empty()) graph.Annotate(node, annotation::kWhyFallback, why);
  return absl::OkStatus();
}

// Work before or after the accelerator's, on a backend made for it, is no
// fallback. Work on the host is, and so is work that splits the accelerator's.
absl::Status RefuseFallbacks(const Graph& graph,
                             const std::string& accelerator) {
  std::vector<bool> after(graph.nodes().size());
  std::vector<bool> before(graph.nodes().size());
  for (const Node* node : graph.nodes()) {
    after[node->index()] =
        std::ranges::any_of(node->operands(), [&](const Node* x) {
          return after[x->index()] || x->backend() == accelerator;
        });
  }
  for (const Node* node : std::views::reverse(graph.nodes())) {
    if (!before[node->index()] && node->backend() != accelerator) continue;
    for (const Node* operand : node->operands())
      before[operand->index()] = true;
  }
  std::string list;
  for (const Node* node : graph.nodes()) {
    const auto* why = node->Annotation<std::string>(annotation::kWhyFallback);
    const bool splits = after[node->index()] && before[node->index()] &&
                        !node->op().Has(kConverts);
    if (why == nullptr || (node->backend() != kHostBackend && !splits))
      continue;
    absl::StrAppend(&list, "\n  ", node->Describe(), " on ", node->backend(),
                    " (", *why, ")");
  }
  QMILL_REQUIRE(list.empty(),
                "'strict' is set, and these nodes fall back:", list);
  return absl::OkStatus();
}

// A node that was partitioned before is placed afresh.
NodeOr ForgetFallback(const Node& node, Rewriter& rewriter) {
  if (node.Annotation<std::string>(annotation::kWhyFallback) == nullptr)
    return nullptr;
  NodeSpec spec = Rewriter::Like(node);
  spec.backend.clear();
  Attributes notes = node.spec().annotations;
  notes.erase(annotation::kWhyFallback);
  rewriter.Label(node, node.name(), std::move(notes));
  return rewriter.Add(std::move(spec));
}

// A node's pieces, if a backend takes them before any takes it whole. A backend
// need not know an operator to run it.
NodeOr OfferPieces(const Backends& backends, const Node& node,
                   Rewriter& rewriter) {
  // A loop is smaller and faster on the host than unrolled anywhere.
  if (node.op().Find<Decompose>() == nullptr ||
      (node.Is(Structure::kScan) &&
       FindBackend(backends, kHostBackend) != nullptr))
    return nullptr;
  const auto takes = [](const ConfiguredBackend& backend, const Node& asked) {
    return backend.def->accepts(asked, backend.options);
  };
  const ConfiguredBackend* preferred = FindBackend(backends, Preference(node));
  if (preferred != nullptr && takes(*preferred, node).ok()) return nullptr;
  // A layer is worth opening for its products alone.
  const auto may_go_elsewhere = [&](const Node& piece) {
    return node.op().Find<CountMacs>() != nullptr &&
           piece.op().Find<CountMacs>() == nullptr &&
           std::ranges::any_of(backends, [&](const ConfiguredBackend& other) {
             return takes(other, piece).ok();
           });
  };
  for (const ConfiguredBackend& backend : backends) {
    if (takes(backend, node).ok()) return nullptr;
    NodeOr pieces = Decomposed(node, rewriter, [&](const Node& piece) {
      return may_go_elsewhere(piece) ? absl::OkStatus() : takes(backend, piece);
    });
    if (!pieces.ok() || *pieces != nullptr) return pieces;
  }
  return nullptr;
}

absl::StatusOr<bool> Partition(Graph& graph, const Options& options,
                               PassContext&) {
  QMILL_ASSIGN_OR_RETURN(const Backends backends,
                         Configure(graph.registry(), options));
  QMILL_REQUIRE(!backends.empty(), "the list of backends is empty");
  QMILL_ASSIGN_OR_RETURN(Graph flat, InlineRegions(graph));
  QMILL_RETURN_IF_ERROR(Rewriter::Apply(flat, ForgetFallback).status());
  for (const ConfiguredBackend& backend : backends) {
    if (!backend.def->prepare) continue;
    QMILL_RETURN_IF_ERROR(InContext(backend.def->prepare(flat, backend.options),
                                    backend.def->name));
  }
  QMILL_RETURN_IF_ERROR(
      Rewriter::Apply(flat, std::bind_front(OfferPieces, std::cref(backends)))
          .status());
  for (const Node* node : flat.nodes()) {
    if (!IsLeaf(*node)) QMILL_RETURN_IF_ERROR(Place(flat, *node, backends));
  }
  Grouping grouping{ScheduleStages(flat, backends)};
  while (true) {
    if (options.Bool("strict"))
      QMILL_RETURN_IF_ERROR(RefuseFallbacks(flat, backends.front().def->name));
    std::vector<RefusedRegion> refused;
    QMILL_ASSIGN_OR_RETURN(Graph built,
                           BuildRegions(flat, grouping, backends, refused));
    if (refused.empty()) {
      graph = std::move(built);
      return true;
    }
    QMILL_RETURN_IF_ERROR(Regroup(refused, backends, flat, grouping));
  }
}

std::vector<OptionSpec> BackendOptions(const Registry& registry) {
  std::vector<OptionSpec> specs;
  for (const BackendDef* backend : registry.All<BackendDef>()) {
    if (backend->options.empty()) continue;
    specs.push_back({.name = backend->name,
                     .kind = OptionKind::kRecord,
                     .help = "Options of this backend",
                     .fields = backend->options});
  }
  return specs;
}

}  // namespace

const ConfiguredBackend* FindBackend(const Backends& backends,
                                     const std::string& name) {
  for (const ConfiguredBackend& backend : backends) {
    if (backend.def->name == name) return &backend;
  }
  return nullptr;
}

PassDef PartitionPass() {
  return {"partition",
          "Places each node on the first backend that takes it, in few regions",
          Partition,
          {{"backends", OptionKind::kStrings, "",
            "In order of priority; by default all that are loaded, then cpu"},
           {"strict", OptionKind::kBool, "false",
            "Fail if a node falls to cpu, or splits the first backend's work"}},
          BackendOptions};
}

}  // namespace qmill
