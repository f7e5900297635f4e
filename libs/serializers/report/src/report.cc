#include "qmill/serializers/report/report.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "charts.h"
#include "qmill/ir/rewriter.h"

namespace qmill {
namespace {

using absl::StrAppend;
using absl::StrAppendFormat;
using absl::StrCat;
using absl::StrFormat;
using report::Escaped;

constexpr double kGoodDb = 25;
constexpr double kPoorDb = 15;
// Exact layers would flatten the chart of all others.
constexpr double kChartTopDb = 80;
constexpr size_t kWorstLayers = 8;
constexpr int kBackendColours = 4;

constexpr char kStyle[] = R"(
:root{color-scheme:light dark;--ink:#1c2330;--dim:#5b6675;--page:#fff;
--soft:#f1f4f8;--rule:#d8dee7;--blue:#2563c9;--orange:#c9600f;--green:#1a7f4b;
--red:#c22f2f;--violet:#7d4bc4}
@media(prefers-color-scheme:dark){:root{--ink:#e4e9f0;--dim:#9aa6b6;
--page:#14181f;--soft:#1f2630;--rule:#343e4c;--blue:#6ea3f5;--orange:#f0994f;
--green:#4fc087;--red:#f27272;--violet:#b48ef0}}
body{font:15px/1.5 system-ui,sans-serif;color:var(--ink);background:var(--page);
max-width:1040px;margin:0 auto;padding:16px 24px 48px}
h1{font-size:22px;overflow-wrap:anywhere}h2{font-size:18px;margin:32px 0 4px}
p{margin:4px 0 12px}.note,figcaption span{color:var(--dim)}
#verdict{border-left:6px solid var(--tone);background:var(--soft);padding:12px 16px}
#verdict strong{color:var(--tone);font-size:20px}
.good{--tone:var(--green)}.fair{--tone:var(--orange)}.poor{--tone:var(--red)}
.scroll{overflow-x:auto}table{border-collapse:collapse;width:100%;font-size:14px}
th,td{text-align:left;padding:4px 12px 4px 0;border-bottom:1px solid var(--rule)}
td{overflow-wrap:break-word;max-width:380px}
.n{text-align:right;white-space:nowrap;font-variant-numeric:tabular-nums}
code{font-size:12.5px;background:var(--soft);padding:1px 4px;user-select:all}
svg{width:100%;display:block}text{fill:var(--dim);font-size:12px}
.grid{stroke:var(--rule)}polyline{fill:none;stroke-width:2}
.first{stroke:var(--blue)}.second{stroke:var(--orange)}
.hover{fill:transparent}.hover:hover{fill:#8883}
.kept{fill:var(--green);opacity:.18}.bars{fill:var(--blue)}
.figures{display:grid;grid-template-columns:repeat(auto-fill,minmax(220px,1fr));gap:16px}
figure{margin:0}figcaption{font-size:12.5px}
figcaption *{display:block;white-space:nowrap;overflow:hidden;text-overflow:ellipsis}
.b0{color:var(--blue)}.b1{color:var(--orange)}.b2{color:var(--green)}
.b3{color:var(--violet)}rect[class^=b]{fill:currentColor}
summary{cursor:pointer;margin:12px 0}
)";

// Cells are HTML. A heading that starts with '#' is that of numbers.
std::string Table(const char* id, const std::vector<std::string>& headings,
                  const std::vector<std::vector<std::string>>& rows) {
  const auto style = [&](size_t i) {
    return headings[i].starts_with('#') ? " class=n" : "";
  };
  std::string html = StrCat("<div class=scroll><table id=", id, "><thead><tr>");
  for (size_t i = 0; i < headings.size(); ++i) {
    StrAppend(&html, "<th", style(i), ">",
              headings[i].substr(headings[i].starts_with('#') ? 1 : 0));
  }
  html += "<tbody>";
  for (const auto& row : rows) {
    html += "\n<tr>";
    for (size_t i = 0; i < row.size(); ++i)
      StrAppend(&html, "<td", style(i), ">", row[i]);
  }
  return html + "</table></div>\n";
}

std::string Heading(absl::string_view title, absl::string_view note) {
  return StrCat("<h2>", title, "</h2>\n<p class=note>", note, "</p>\n");
}

std::string Db(const ErrorFigures& error) {
  return error.mse == 0 ? "exact" : StrFormat("%.1f", error.sqnr_db);
}

std::string Percent(double share) { return StrFormat("%.2f%%", 100 * share); }

std::string Precision(const LayerError& layer) {
  return layer.weights.value_or(layer.precision) == layer.precision
             ? std::string(NameOf(layer.precision))
             : StrCat(NameOf(layer.precision), ", ", NameOf(*layer.weights),
                      " weights");
}

std::string Verdict(const Graph& graph, const Findings& findings) {
  const Evaluation& evaluation = findings.evaluation;
  const double db = *evaluation.sqnr_db;
  const auto [tone, title, advice] =
      db >= kGoodDb ? std::tuple("good", "Close to float", "")
      : db >= kPoorDb
          ? std::tuple("fair", "Some loss",
                       " If that is too much, compile with <code>-p "
                       "accurate</code> or <code>--target-db 25</code>.")
          : std::tuple("poor", "Far from float",
                       " Check that the calibration data is scaled as the "
                       "model expects, then compile with <code>--target-db "
                       "25</code>.");
  std::string html = StrFormat(
      "<section id=verdict class=%s><strong>%s: %.1f dB</strong>\n<p>The SQNR "
      "of the worst output against %s, on %d samples.",
      tone, title, db, Escaped(findings.reference_name), evaluation.samples);
  if (evaluation.has_class_scores)
    StrAppend(&html, " The top class is the same for ",
              Percent(*evaluation.agreement), " of them.");
  if (evaluation.top1)
    StrAppend(&html, " Top-1 is ", Percent(*evaluation.top1), ".");
  if (const LayerError* worst = findings.WorstLayer();
      worst != nullptr && db < kGoodDb) {
    StrAppend(&html, " Most is lost in ", Escaped(worst->op), " '",
              Escaped(worst->glob),
              "'; the cheapest cure is the override <code>",
              Escaped(worst->Cure()), "</code>.");
  }
  StrAppend(&html, advice, "</p>\n");
  for (const std::string& warning : evaluation.warnings) {
    StrAppend(&html, "<p><b>Warning:</b> ", Escaped(warning), ".</p>\n");
  }
  const Floats& outputs = evaluation.output_sqnr_db;
  for (size_t i = 0; outputs.size() > 1 && i < outputs.size(); ++i) {
    StrAppendFormat(&html, "%s%s&nbsp;%.1f&nbsp;dB",
                    i == 0 ? "<p class=note>Outputs: " : ", ",
                    i < graph.output_names().size()
                        ? Escaped(graph.output_names()[i])
                        : StrCat("out", i),
                    outputs[i]);
  }
  return html + "</section>\n";
}

std::vector<const LayerError*> WorstFirst(
    const std::vector<LayerError>& layers) {
  std::vector<const LayerError*> sorted;
  sorted.reserve(layers.size());
  for (const LayerError& layer : layers) sorted.push_back(&layer);
  std::ranges::sort(sorted, {}, [](const LayerError* layer) {
    return std::pair(layer->isolated.sqnr_db, layer);
  });
  return sorted;
}

std::string WorstLayers(const std::vector<LayerError>& layers) {
  std::vector<const LayerError*> worst = WorstFirst(layers);
  std::erase_if(worst, [](const LayerError* layer) {
    return layer->precision == ScalarType::kFloat32;
  });
  worst.resize(std::min(worst.size(), kWorstLayers));
  std::vector<std::vector<std::string>> rows;
  rows.reserve(worst.size());
  for (const LayerError* layer : worst) {
    rows.push_back({Escaped(layer->glob), Escaped(layer->op),
                    Db(layer->isolated), Percent(layer->clipped),
                    StrCat("<code>- ", Escaped(layer->Cure()), "</code>")});
  }
  return Heading(
             "Worst layers",
             "By their own error, when fed the float model's values. Paste an "
             "override under <code>overrides:</code> of <code>quantize</code>. "
             "A result is rounded for the layers that read it, so those may "
             "need one too.") +
         Table("worst",
               {"Layer", "Operator", "#Own dB", "#Clipped", "Override"}, rows);
}

std::string ErrorByDepth(const std::vector<LayerError>& layers) {
  std::vector<report::Series> series = {{"accumulated", "first"},
                                        {"own", "second"}};
  std::vector<std::string> labels;
  std::vector<std::vector<std::string>> rows;
  for (const LayerError& layer : layers) {
    labels.push_back(StrCat(layer.op, " ", layer.glob));
    std::vector<std::string> row = {StrCat(labels.size()), Escaped(layer.glob),
                                    Escaped(layer.op), Precision(layer)};
    for (const int i : {0, 1}) {
      const ErrorFigures& error = i == 0 ? layer.accumulated : layer.isolated;
      series[i].values.push_back(
          std::clamp(error.sqnr_db, -kChartTopDb, kChartTopDb));
      row.insert(row.end(), {Db(error), StrFormat("%.3g", error.mse),
                             StrFormat("%.3g", error.mae)});
    }
    row.push_back(Percent(layer.clipped));
    rows.push_back(std::move(row));
  }
  return StrCat(
      Heading("Error by depth",
              "Higher is better. The accumulated figure has the errors of all "
              "earlier layers in it. The chart ends at 80 dB."),
      report::LineChart(series, labels, "layer", "SQNR, dB"),
      "<details><summary>Figures of all ", layers.size(), " layers</summary>",
      Table("layers",
            {"#No.", "Layer", "Operator", "Type", "#dB", "#MSE", "#MAE",
             "#Own dB", "#Own MSE", "#Own MAE", "#Clipped"},
            rows),
      "</details>\n");
}

std::string Histograms(const std::vector<LayerError>& layers) {
  constexpr size_t kShownAtOnce = 12;
  const std::vector<const LayerError*> sorted = WorstFirst(layers);
  std::string html =
      Heading(
          "Values and ranges",
          "The float model's values other than 0, after any equalization, on a "
          "logarithmic scale. The chosen range is shaded. The worst layers "
          "come first.") +
      "<div class=figures>";
  for (size_t i = 0; i < sorted.size(); ++i) {
    if (i == kShownAtOnce) {
      StrAppend(&html, "</div><details><summary>", sorted.size() - i,
                " more</summary><div class=figures>");
    }
    const LayerError& layer = *sorted[i];
    StrAppend(
        &html, "<figure><figcaption title=\"", Escaped(layer.glob), "\"><b>",
        Escaped(layer.glob), "</b><span>",
        layer.range ? StrFormat("%.3g to %.3g, %s clipped", layer.range->min,
                                layer.range->max, Percent(layer.clipped))
                    : Precision(layer),
        "</span></figcaption>",
        report::HistogramChart(layer.float_values, layer.range), "</figure>\n");
  }
  return html +
         (sorted.size() > kShownAtOnce ? "</div></details>\n" : "</div>\n");
}

std::string BackendOf(const Node& node) {
  return node.backend().empty() ? "cpu" : node.backend();
}

std::string BackendMap(const Graph& flat) {
  std::map<std::string, std::pair<std::string, int64_t>>
      backends;  // Class, nodes.
  std::vector<report::Stripe> stripes;
  std::vector<std::vector<std::string>> reasons;
  for (const Node* node : flat.nodes()) {
    if (node->op().Has(kStructural)) continue;
    const std::string backend = BackendOf(*node);
    auto& [css_class, count] =
        backends
            .try_emplace(backend,
                         StrCat("b", backends.size() % kBackendColours), 0)
            .first->second;
    ++count;
    if (stripes.empty() || stripes.back().css_class != css_class) {
      stripes.push_back(
          {StrCat(backend, ", from ", node->Describe()), css_class, 0});
    }
    ++stripes.back().width;
    const auto* why = node->Annotation<std::string>(annotation::kWhyFallback);
    const auto* why_float =
        node->Annotation<std::string>(annotation::kWhyFloat);
    if (why == nullptr && why_float == nullptr) continue;
    reasons.push_back({Escaped(node->Describe()), Escaped(backend),
                       why != nullptr ? Escaped(*why) : "",
                       why_float != nullptr ? Escaped(*why_float) : ""});
  }
  std::string legend = "Nodes in execution order:";
  for (const auto& [name, entry] : backends) {
    StrAppend(&legend, " &nbsp;<span class=", entry.first, ">&#9632;</span> ",
              Escaped(name), " ", entry.second);
  }
  return Heading("Backends", legend) + report::StripeChart(stripes) +
         (reasons.empty()
              ? ""
              : Table("fallbacks",
                      {"Node", "Runs on", "Why there", "Why in float"},
                      reasons));
}

// The whole numbers that backends have noted on their regions.
std::string RegionFigures(const Graph& graph) {
  std::vector<std::vector<std::string>> rows;
  for (const Node* node : graph.nodes()) {
    if (!node->Is(Structure::kRegion)) continue;
    for (const auto& [key, value] : node->spec().annotations) {
      if (const auto* number = std::get_if<int64_t>(&value))
        rows.push_back({Escaped(node->name()), Escaped(key), StrCat(*number)});
    }
  }
  if (rows.empty()) return "";
  return Heading("Regions", "What each backend counted, for one run.") +
         Table("regions", {"Region", "Figure", "#Value"}, rows);
}

std::string MemoryOverTime(const Graph& flat, const Findings& findings) {
  report::Series live{"live tensors", "first"};
  std::vector<std::string> labels;
  for (const Node* node : flat.nodes()) {
    if (node->op().Has(kStructural)) continue;
    live.values.push_back(findings.live_bytes[node->index()] / 1024.0);
    labels.push_back(node->Describe());
  }
  if (labels.empty()) return "";
  const auto peak = std::ranges::max_element(live.values);
  return Heading("Memory over time",
                 StrFormat(
                     "The peak is %.1f KiB, at %s. Weights take %.1f KiB more.",
                     *peak, Escaped(labels[peak - live.values.begin()]),
                     findings.weight_bytes / 1024.0)) +
         report::LineChart({live}, labels, "node", "KiB");
}

std::string SlowestSteps(std::vector<StepTime> steps) {
  if (steps.empty()) return "";
  std::ranges::sort(steps, std::greater(), &StepTime::median_ms);
  double total = 0;
  for (const StepTime& step : steps) total += step.median_ms;
  std::vector<std::vector<std::string>> rows[2];
  for (const StepTime& step : steps) {
    rows[rows[0].size() == kWorstLayers].push_back(
        {Escaped(step.name), Escaped(absl::StrJoin(step.ops, ", ")),
         Escaped(step.kernel), StrFormat("%.4f", step.median_ms),
         Percent(step.median_ms / total),
         step.share_of_peak ? Percent(*step.share_of_peak) : ""});
  }
  const std::vector<std::string> headings = {"Node", "Operators",   "Kernel",
                                             "#ms",  "#Of the run", "#Of peak"};
  std::string html =
      Heading("Time", StrFormat("A run took %.3g ms on one thread of the "
                                "machine that made this page. The slowest "
                                "steps come first.",
                                total)) +
      Table("profile", headings, rows[0]);
  if (rows[1].empty()) return html;
  return StrCat(html, "<details><summary>", rows[1].size(), " more</summary>",
                Table("quicker", headings, rows[1]), "</details>\n");
}

}  // namespace

absl::StatusOr<std::string> RenderReport(const Graph& quantized,
                                         const Findings& findings) {
  QMILL_REQUIRE(findings.evaluation.sqnr_db && findings.evaluation.agreement,
                "a report needs an evaluation against the float model");
  QMILL_ASSIGN_OR_RETURN(const Graph flat, InlineRegions(quantized));
  QMILL_REQUIRE(findings.live_bytes.size() == flat.nodes().size(),
                "the findings are those of another model");
  const std::string title = Escaped(findings.model_name);
  return StrCat(
      "<!doctype html>\n<html lang=en><meta charset=utf-8>\n"
      "<meta name=viewport content='width=device-width,initial-scale=1'>\n"
      "<link rel=icon href='data:,'><title>",
      title, ": qmill report</title>\n<style>", kStyle, "</style>\n<h1>", title,
      "</h1>\n", Verdict(quantized, findings), WorstLayers(findings.layers),
      ErrorByDepth(findings.layers), Histograms(findings.layers),
      BackendMap(flat), RegionFigures(quantized),
      MemoryOverTime(flat, findings), SlowestSteps(findings.profile),
      "</html>\n");
}

}  // namespace qmill
