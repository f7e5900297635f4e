#include "reports.h"

#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "qmill/analysis/counts.h"

namespace qmill::cli {
namespace {

using Json = nlohmann::ordered_json;
using Nodes = std::vector<const Node*>;

void Print(const Json& json) {
  // Names in a model need not be valid UTF-8.
  std::cout << json.dump(2, ' ', false, Json::error_handler_t::replace) << "\n";
}

Json OrNull(const std::optional<double>& value) {
  return value ? Json(*value) : Json();
}

void Line(absl::string_view label, absl::string_view text) {
  std::cout << absl::StrFormat("%-12s%s\n", label, text);
}

std::string Size(double bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  return bytes < 1 << 20 ? absl::StrFormat("%.1f KiB", bytes / 1024)
                         : absl::StrFormat("%.2f MiB", bytes / (1 << 20));
}

std::string Tally(const std::map<std::string, int64_t>& counts) {
  return absl::StrJoin(counts, ", ", absl::PairFormatter(" "));
}

std::string OutputName(const Graph& graph, size_t i) {
  return graph.output_names().empty() ? absl::StrCat("out", i)
                                      : graph.output_names()[i];
}

std::string Reason(const Node& node, const char* key) {
  return absl::StrCat(" on ", node.backend().empty() ? "cpu" : node.backend(),
                      " (", *node.Annotation<std::string>(key), ")");
}

void PrintReasons(absl::string_view label, const Nodes& nodes,
                  const char* key) {
  for (const Node* node : nodes) {
    Line(node == nodes[0] ? label : "", node->Describe() + Reason(*node, key));
  }
}

// The same, with one line for all the nodes that have a reason in common.
void PrintGroupedReasons(absl::string_view label, const Nodes& nodes,
                         const char* key) {
  std::map<std::string, int64_t> counts;
  for (const Node* node : nodes) ++counts[Reason(*node, key)];
  for (const Node* node : nodes) {
    const std::string reason = Reason(*node, key);
    const int64_t count = std::exchange(counts[reason], 0);
    if (count == 0) continue;
    Line(
        node == nodes[0] ? label : "",
        absl::StrCat(node->Describe(),
                     count > 1 ? absl::StrCat(" and ", count - 1, " more") : "",
                     reason));
  }
}

Json Reasons(const Nodes& nodes, const char* key) {
  Json list = Json::array();
  for (const Node* node : nodes) {
    list.push_back({{"name", node->name()},
                    {"op", node->op().name()},
                    {"sources", node->sources()},
                    {"backend", node->backend()},
                    {"reason", *node->Annotation<std::string>(key)}});
  }
  return list;
}

Json Port(const std::string& name, const TensorType& type) {
  Json port = {{"name", name},
               {"type", std::string(NameOf(type.scalar))},
               {"shape", type.shape}};
  if (!type.quantization.empty()) {
    port["scales"] = type.quantization.scales;
    port["zero_points"] = type.quantization.zero_points;
  }
  return port;
}

// The whole numbers that a backend's passes have noted on a region.
std::map<std::string, int64_t> FiguresOf(const Node& region) {
  std::map<std::string, int64_t> figures;
  for (const auto& [key, value] : region.spec().annotations) {
    if (const auto* number = std::get_if<int64_t>(&value))
      figures[key] = *number;
  }
  return figures;
}

Json Inspection(const Graph& graph, const GraphCounts& counts,
                int64_t arena_bytes) {
  Json inputs = Json::array();
  Json outputs = Json::array();
  Json regions = Json::array();
  for (const Node* input : graph.inputs())
    inputs.push_back(Port(input->name(), input->tensor()));
  for (size_t i = 0; i < graph.output_types().size(); ++i) {
    outputs.push_back(Port(OutputName(graph, i), graph.output_types()[i]));
  }
  for (const RegionCounts& region : counts.regions) {
    regions.push_back({{"name", region.region->name()},
                       {"backend", region.region->backend()},
                       {"nodes", region.nodes},
                       {"macs", region.macs},
                       {"input_bytes", region.input_bytes},
                       {"output_bytes", region.output_bytes},
                       {"wide_tensors", region.wide_tensors}});
    regions.back().update(Json(FiguresOf(*region.region)));
  }
  return {
      {"inputs", inputs},
      {"outputs", outputs},
      {"macs", counts.macs},
      {"weight_bytes", counts.weight_bytes},
      {"arena_bytes", arena_bytes},
      {"ops", CountOps(graph)},
      {"backends", counts.nodes_by_backend},
      {"regions", regions},
      {"left_in_float", Reasons(counts.left_in_float, annotation::kWhyFloat)},
      {"fallbacks", Reasons(counts.fallbacks, annotation::kWhyFallback)}};
}

}  // namespace

void PrintEvaluation(const Evaluation& evaluation, bool as_json) {
  if (as_json) {
    return Print({{"samples", evaluation.samples},
                  {"top1", OrNull(evaluation.top1)},
                  {"sqnr_db", OrNull(evaluation.sqnr_db)},
                  {"agreement", OrNull(evaluation.agreement)},
                  {"output_sqnr_db", evaluation.output_sqnr_db}});
  }
  Line("samples", absl::StrCat(evaluation.samples));
  if (evaluation.top1)
    Line("top-1", absl::StrFormat("%.2f%%", 100 * *evaluation.top1));
  if (!evaluation.sqnr_db) return;
  const size_t outputs = evaluation.output_sqnr_db.size();
  Line("SQNR", absl::StrFormat("%.1f dB%s", *evaluation.sqnr_db,
                               outputs > 1 ? absl::StrCat(", the worst of ",
                                                          outputs, " outputs")
                                           : ""));
  if (evaluation.has_class_scores)
    Line("agreement", absl::StrFormat("%.2f%%", 100 * *evaluation.agreement));
}

void PrintTiming(const Timing& timing, bool as_json) {
  const Floats& times = timing.milliseconds;
  const double median = times[times.size() / 2];
  const double p90 = times[times.size() * 9 / 10];
  if (as_json) {
    return Print({{"median_ms", median},
                  {"min_ms", times[0]},
                  {"p90_ms", p90},
                  {"runs", times.size()},
                  {"threads", timing.threads},
                  {"isa", timing.isa}});
  }
  Line("median", absl::StrFormat("%.4g ms (least %.4g, 90th percentile %.4g)",
                                 median, times[0], p90));
  Line("runs", absl::StrCat(times.size()));
  Line("threads", absl::StrCat(timing.threads));
  Line("isa", timing.isa);
}

void PrintInspection(const Graph& graph, int64_t arena_bytes, bool as_json) {
  const GraphCounts counts = CountGraph(graph);
  if (as_json) return Print(Inspection(graph, counts, arena_bytes));
  for (const Node* input : graph.inputs()) {
    Line("input", absl::StrCat(input->name(), ": ", ToString(input->type())));
  }
  for (size_t i = 0; i < graph.output_types().size(); ++i) {
    Line("output", absl::StrCat(OutputName(graph, i), ": ",
                                ToString(graph.output_types()[i])));
  }
  Line("MACs", absl::StrCat(counts.macs));
  Line("weights", Size(counts.weight_bytes));
  Line("arena", Size(arena_bytes));
  Line("operators", Tally(CountOps(graph)));
  Line("nodes", Tally(counts.nodes_by_backend));
  for (const RegionCounts& region : counts.regions) {
    Line("region",
         absl::StrFormat("%s on %s: nodes %d, MACs %d, in %s, out %s",
                         region.region->name(), region.region->backend(),
                         region.nodes, region.macs, Size(region.input_bytes),
                         Size(region.output_bytes)));
    const auto figures = FiguresOf(*region.region);
    if (!figures.empty()) Line("", Tally(figures));
  }
  PrintReasons("in float", counts.left_in_float, annotation::kWhyFloat);
  PrintReasons("elsewhere", counts.fallbacks, annotation::kWhyFallback);
}

void PrintCompileSummary(const Graph& graph, const CompileSummary& summary) {
  const GraphCounts counts = CountGraph(graph);
  Line("wrote", summary.output);
  Line("size", absl::StrFormat(
                   "%s -> %s (weights %s -> %s)", Size(summary.bytes_before),
                   Size(summary.bytes_after), Size(summary.weight_bytes_before),
                   Size(counts.weight_bytes)));
  Line("nodes", Tally(counts.nodes_by_backend));
  std::map<std::string, int64_t> regions;
  for (const RegionCounts& region : counts.regions)
    ++regions[region.region->backend()];
  if (!regions.empty()) Line("regions", Tally(regions));
  PrintGroupedReasons("in float", counts.left_in_float, annotation::kWhyFloat);
  if (!summary.against_float) return;
  const Evaluation& check = *summary.against_float;
  for (size_t i = 0; i < check.output_sqnr_db.size(); ++i) {
    Line(i == 0 ? "SQNR" : "",
         absl::StrFormat("%.1f dB for '%s', against float on %d samples",
                         check.output_sqnr_db[i], OutputName(graph, i),
                         check.samples));
  }
}

}  // namespace qmill::cli
