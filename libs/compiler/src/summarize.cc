#include "summarize.h"

#include "qmill/analysis/counts.h"
#include "qmill/backends/session.h"
#include "qmill/compiler/compiler.h"
#include "qmill/driver/pipeline.h"
#include "qmill/ir/model_notes.h"
#include "workspace.h"

namespace qmill::compiler {
namespace {

std::vector<Reason> Reasons(const std::vector<const Node*>& nodes,
                            const char* key) {
  std::vector<Reason> reasons;
  reasons.reserve(nodes.size());
  for (const Node* node : nodes) {
    reasons.push_back({node->name(), node->op().name(), node->sources(),
                       node->backend(), *node->Annotation<std::string>(key)});
  }
  return reasons;
}

// The whole numbers that a backend's passes have noted on a region.
Tally FiguresOf(const Node& region) {
  Tally figures;
  for (const auto& [key, value] : region.spec().annotations) {
    if (const auto* number = std::get_if<int64_t>(&value))
      figures[key] = *number;
  }
  return figures;
}

}  // namespace

Summary Summarize(const std::vector<Graph>& entries) {
  const Graph& graph = entries[0];
  const GraphCounts counts = CountGraph(graph);
  Summary summary{
      .inputs = InputsOf(graph),
      .outputs = OutputsOf(graph),
      .macs = counts.macs,
      .weight_bytes = counts.weight_bytes,
      .ops = CountOps(graph),
      .backends = counts.nodes_by_backend,
      .left_in_float = Reasons(counts.left_in_float, annotation::kWhyFloat),
      .fallbacks = Reasons(counts.fallbacks, annotation::kWhyFallback)};
  summary.states = StatePortsOf(graph);
  summary.capacity = CapacityOf(graph);
  for (size_t i = 0; entries.size() > 1 && i < entries.size(); ++i)
    summary.entries.push_back(EntryNameOf(entries[i]));
  for (const RegionCounts& region : counts.regions) {
    summary.regions.push_back({region.region->name(), region.region->backend(),
                               region.nodes, region.macs, region.input_bytes,
                               region.output_bytes, region.wide_tensors,
                               FiguresOf(*region.region)});
  }
  return summary;
}

absl::StatusOr<Summary> Inspect(const Source& source, const Setup& setup) {
  return Workspace::With(
      setup, [&](Workspace& workspace) -> absl::StatusOr<Summary> {
        QMILL_ASSIGN_OR_RETURN(const auto entries,
                               workspace.ReadEntries(source));
        QMILL_ASSIGN_OR_RETURN(const auto program,
                               CompileForHost(entries[0], "scalar"));
        Summary summary = Summarize(entries);
        summary.arena_bytes = program->arena_bytes();
        return summary;
      });
}

absl::StatusOr<Catalog> OpenCatalog(const Setup& setup) {
  return Workspace::With(
      setup, [&](Workspace& workspace) -> absl::StatusOr<Catalog> {
        QMILL_RETURN_IF_ERROR(workspace.LoadBundledPlugins());
        // No pipeline names it, and a build without OpenCL lacks it.
        workspace.plugins().LoadByName("opencl").IgnoreError();
        QMILL_ASSIGN_OR_RETURN(const auto pipelines,
                               Pipeline::ListBuiltIn(workspace.plugins()));
        Catalog catalog{workspace.registry()};
        for (const Pipeline::BuiltIn& pipeline : pipelines)
          catalog.pipelines.emplace_back(pipeline.name, pipeline.summary);
        return catalog;
      });
}

}  // namespace qmill::compiler
