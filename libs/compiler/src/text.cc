#include <array>
#include <map>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "qmill/compiler/summary.h"

namespace qmill::compiler {
namespace {

class Lines {
 public:
  template <typename... Parts>
  void Add(absl::string_view label, const Parts&... parts) {
    absl::StrAppendFormat(&text_, "%-12s%s\n", label, absl::StrCat(parts...));
  }
  std::string Take() { return std::move(text_); }

 private:
  std::string text_;
};

std::string Size(double bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  return bytes < 1 << 20 ? absl::StrFormat("%.1f KiB", bytes / 1024)
                         : absl::StrFormat("%.2f MiB", bytes / (1 << 20));
}

std::string Percent(double share) {
  return absl::StrFormat("%.2f%%", 100 * share);
}

std::string Listed(const Tally& counts) {
  return absl::StrJoin(counts, ", ", absl::PairFormatter(" "));
}

std::string Who(const Reason& node) {
  return absl::StrCat(node.op, " '",
                      node.sources.empty() ? node.name : node.sources[0], "'");
}

std::string Why(const Reason& node) {
  return absl::StrCat(" on ", node.backend.empty() ? "cpu" : node.backend, " (",
                      node.reason, ")");
}

void AddReasons(absl::string_view label, const std::vector<Reason>& nodes,
                Lines& lines) {
  for (const Reason& node : nodes)
    lines.Add(std::exchange(label, ""), Who(node), Why(node));
}

// The same, with one line for all the nodes that have a reason in common.
void AddGroupedReasons(absl::string_view label,
                       const std::vector<Reason>& nodes, Lines& lines) {
  Tally counts;
  for (const Reason& node : nodes) ++counts[Why(node)];
  for (const Reason& node : nodes) {
    const int64_t count = std::exchange(counts[Why(node)], 0);
    if (count == 0) continue;
    lines.Add(std::exchange(label, ""), Who(node),
              count > 1 ? absl::StrCat(" and ", count - 1, " more") : "",
              Why(node));
  }
}

void AddEntriesAndStates(const Summary& summary, Lines& lines) {
  if (!summary.entries.empty())
    lines.Add("entries", absl::StrJoin(summary.entries, ", "));
  int64_t bytes = 0;
  for (const Port& port : summary.states) {
    bytes += port.type.bytes();
    if (summary.capacity == 0)
      lines.Add("state", port.name, ": ", ToString(port.type));
  }
  if (summary.capacity > 0)
    lines.Add("caches", summary.capacity, " positions in ", Size(bytes));
}

std::string CompilationText(const Summary& summary) {
  const Compilation& made = *summary.compilation;
  Lines lines;
  lines.Add("size",
            made.source_bytes > 0 ? Size(made.source_bytes) + " -> " : "",
            Size(made.bytes), " (weights ", Size(made.source_weight_bytes),
            " -> ", Size(summary.weight_bytes), ")");
  AddEntriesAndStates(summary, lines);
  lines.Add("nodes", Listed(summary.backends));
  Tally regions;
  for (const RegionSummary& region : summary.regions) ++regions[region.backend];
  if (!regions.empty()) lines.Add("regions", Listed(regions));
  AddGroupedReasons("in float", summary.left_in_float, lines);
  const Evaluation check = made.against_float.value_or(Evaluation());
  for (size_t i = 0;
       i < std::min(check.output_sqnr_db.size(), summary.outputs.size()); ++i) {
    lines.Add(i == 0 ? "SQNR" : "",
              absl::StrFormat("%.1f dB for '%s', against float on %d samples",
                              check.output_sqnr_db[i], summary.outputs[i].name,
                              check.samples));
  }
  return lines.Take();
}

std::string ProfileText(const std::vector<StepTime>& steps) {
  double total = 0;
  size_t widths[3] = {9, 6, 6};
  for (const StepTime& step : steps) {
    total += step.median_ms;
    widths[0] = std::max(widths[0], absl::StrJoin(step.ops, "+").size());
    widths[1] = std::max(widths[1], ToString(step.shape).size());
    widths[2] = std::max(widths[2], step.kernel.size());
  }
  const auto row = [&](const std::array<std::string, 7>& cells) {
    return absl::StrFormat("%9s %7s %7s  %-*s  %-*s  %-*s  %s\n", cells[0],
                           cells[1], cells[2], widths[0], cells[3], widths[1],
                           cells[4], widths[2], cells[5], cells[6]);
  };
  std::string text =
      row({"ms", "of run", "of peak", "operators", "result", "kernel", "node"});
  for (const StepTime& step : steps) {
    text += row({absl::StrFormat("%.4f", step.median_ms),
                 Percent(step.median_ms / total),
                 step.share_of_peak ? Percent(*step.share_of_peak) : "",
                 absl::StrJoin(step.ops, "+"), ToString(step.shape),
                 step.kernel, step.name});
  }
  return text;
}

}  // namespace

std::string ToText(const Summary& summary) {
  if (summary.compilation) return CompilationText(summary);
  Lines lines;
  for (const Port& port : summary.inputs)
    lines.Add("input", port.name, ": ", ToString(port.type));
  for (const Port& port : summary.outputs)
    lines.Add("output", port.name, ": ", ToString(port.type));
  AddEntriesAndStates(summary, lines);
  lines.Add("MACs", summary.macs);
  lines.Add("weights", Size(summary.weight_bytes));
  if (summary.arena_bytes) lines.Add("arena", Size(*summary.arena_bytes));
  lines.Add("operators", Listed(summary.ops));
  lines.Add("nodes", Listed(summary.backends));
  for (const RegionSummary& region : summary.regions) {
    lines.Add("region", region.name, " on ", region.backend, ": nodes ",
              region.nodes, ", MACs ", region.macs, ", in ",
              Size(region.input_bytes), ", out ", Size(region.output_bytes));
    if (!region.figures.empty()) lines.Add("", Listed(region.figures));
  }
  AddReasons("in float", summary.left_in_float, lines);
  AddReasons("elsewhere", summary.fallbacks, lines);
  return lines.Take();
}

std::string ToText(const Evaluation& evaluation) {
  Lines lines;
  lines.Add("samples", evaluation.samples);
  if (evaluation.top1) lines.Add("top-1", Percent(*evaluation.top1));
  if (evaluation.metric) lines.Add("metric", *evaluation.metric);
  if (!evaluation.sqnr_db) return lines.Take();
  const size_t outputs = evaluation.output_sqnr_db.size();
  lines.Add(
      "SQNR", absl::StrFormat("%.1f dB", *evaluation.sqnr_db),
      outputs > 1 ? absl::StrCat(", the worst of ", outputs, " outputs") : "");
  if (evaluation.has_class_scores && evaluation.agreement)
    lines.Add("agreement", Percent(*evaluation.agreement));
  return lines.Take();
}

std::string ToText(const BackendCheck& check) {
  Lines lines;
  lines.Add("passed", check.passed.empty() ? "none" : Listed(check.passed));
  lines.Add("not taken", check.left_out);
  return lines.Take();
}

std::string ToText(const Timing& timing) {
  Lines lines;
  lines.Add("median",
            absl::StrFormat("%.4g ms (least %.4g, 90th percentile %.4g)",
                            timing.median_ms, timing.min_ms, timing.p90_ms));
  lines.Add("runs", timing.runs);
  lines.Add("threads", timing.threads);
  lines.Add("isa", timing.isa);
  if (!timing.device.empty())
    lines.Add("device", timing.device, ", for ", timing.device_regions.size(),
              " regions");
  if (timing.profile.empty()) return lines.Take();
  Tally unaided;
  for (const StepTime& step : timing.profile) {
    if (step.kernel == StepTime::kReference) ++unaided[step.ops.front()];
  }
  lines.Add("no kernel", unaided.empty() ? "none" : Listed(unaided));
  return lines.Take() + "\n" + ProfileText(timing.profile);
}

}  // namespace qmill::compiler
