#include "charts.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"

namespace qmill::report {
namespace {

using absl::StrAppendFormat;

constexpr double kWidth = 960;

std::string OpenSvg(double width, double height, absl::string_view title) {
  return absl::StrFormat(
      R"(<svg viewBox="0 0 %g %g" role="img" aria-label="%s">)", width, height,
      Escaped(title));
}

void AddText(double x, double y, const char* anchor, absl::string_view text,
             std::string& svg) {
  StrAppendFormat(&svg, R"(<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>)",
                  x, y, anchor, Escaped(text));
}

// 1, 2 or 5 times a power of ten, which cuts `span` into at most six parts.
double TickStep(double span) {
  const double power = std::pow(10, std::floor(std::log10(span / 6)));
  for (const double factor : {1, 2, 5}) {
    if (span <= 6 * factor * power) return factor * power;
  }
  return 10 * power;
}

}  // namespace

std::string Escaped(absl::string_view text) {
  return absl::StrReplaceAll(text, {{"&", "&amp;"},
                                    {"<", "&lt;"},
                                    {">", "&gt;"},
                                    {"\"", "&quot;"},
                                    {"'", "&#39;"}});
}

std::string LineChart(const std::vector<Series>& series,
                      const std::vector<std::string>& labels,
                      absl::string_view x_title, absl::string_view y_title) {
  constexpr double kLeft = 56;
  constexpr double kRight = kWidth - 12;
  constexpr double kTop = 34;
  constexpr double kBottom = 250;
  Range range;
  for (const Series& line : series) {
    for (const double value : line.values) {
      range = {std::min(range.min, value), std::max(range.max, value)};
    }
  }
  if (range == Range{}) range.max = 1;
  const double step = TickStep(range.max - range.min);
  const int lowest = std::floor(range.min / step);
  const int highest = std::ceil(range.max / step);
  const double pitch = (kRight - kLeft) / std::max<size_t>(labels.size(), 1);
  const auto x_of = [&](size_t i) { return kLeft + (i + 0.5) * pitch; };
  const auto y_of = [&](double value) {
    return std::lerp(kBottom, kTop,
                     (value / step - lowest) / (highest - lowest));
  };

  std::string svg =
      OpenSvg(kWidth, kBottom + 40, absl::StrCat(y_title, " by ", x_title));
  for (int tick = lowest; tick <= highest; ++tick) {
    StrAppendFormat(&svg, R"(<path class="grid" d="M%g %.1fH%g"/>)", kLeft,
                    y_of(tick * step), kRight);
    AddText(kLeft - 8, y_of(tick * step) + 4, "end", absl::StrCat(tick * step),
            svg);
  }
  const auto every =
      static_cast<size_t>(TickStep(std::max<size_t>(labels.size(), 6)));
  for (size_t i = every; i <= labels.size(); i += every) {
    AddText(x_of(i - 1), kBottom + 16, "middle", absl::StrCat(i), svg);
  }
  AddText(0, 14, "start", y_title, svg);
  AddText((kLeft + kRight) / 2, kBottom + 34, "middle", x_title, svg);
  double legend = kRight - 150 * series.size();
  for (const Series& line : series) {
    StrAppendFormat(&svg, R"(<polyline class="%s" points=")", line.css_class);
    for (size_t i = 0; i < line.values.size(); ++i) {
      StrAppendFormat(&svg, "%.1f,%.1f %.1f,%.1f ", x_of(i) - pitch / 3,
                      y_of(line.values[i]), x_of(i) + pitch / 3,
                      y_of(line.values[i]));
    }
    StrAppendFormat(&svg, R"("/><polyline class="%s" points="%g,10 %g,10"/>)",
                    line.css_class, legend, legend + 20);
    AddText(legend + 26, 14, "start", line.name, svg);
    legend += 150;
  }
  for (size_t i = 0; i < labels.size(); ++i) {
    StrAppendFormat(
        &svg,
        R"(<rect class="hover" x="%.2f" y="%g" width="%.2f" height="%g"><title>%s)",
        x_of(i) - pitch / 2, kTop, pitch, kBottom - kTop, Escaped(labels[i]));
    for (const Series& line : series) {
      StrAppendFormat(&svg, "\n%s: %.4g", Escaped(line.name), line.values[i]);
    }
    svg += "</title></rect>";
  }
  return svg + "</svg>";
}

std::string HistogramChart(const Distribution& values,
                           std::optional<Range> kept) {
  constexpr double kWidth = 225;
  constexpr double kHeight = 64;
  const Range& shown = values.span;
  const Floats& counts = values.counts;
  if (counts.empty()) return "";
  const auto x_of = [&](double value) {
    return (value - shown.min) / (shown.max - shown.min) * kWidth;
  };
  std::string svg = OpenSvg(kWidth, kHeight + 16, "Histogram");
  if (kept) {
    StrAppendFormat(
        &svg, R"(<rect class="kept" x="%.1f" width="%.1f" height="%g"/>)",
        x_of(kept->min), x_of(kept->max) - x_of(kept->min), kHeight);
  }
  const double tallest = std::log1p(std::max(std::ranges::max(counts), 1.0));
  StrAppendFormat(&svg, R"(<path class="bars" d="M0 %g)", kHeight);
  for (const double count : counts) {
    StrAppendFormat(&svg, "V%.0fh%g",
                    kHeight - (kHeight - 4) * std::log1p(count) / tallest,
                    kWidth / counts.size());
  }
  StrAppendFormat(&svg, R"(V%gz"/>)", kHeight);
  AddText(0, kHeight + 13, "start", absl::StrFormat("%.3g", shown.min), svg);
  AddText(kWidth, kHeight + 13, "end", absl::StrFormat("%.3g", shown.max), svg);
  return svg + "</svg>";
}

std::string StripeChart(const std::vector<Stripe>& stripes) {
  double total = 0;
  for (const Stripe& stripe : stripes) total += stripe.width;
  std::string svg = OpenSvg(kWidth, 28, "Backends in execution order");
  double x = 0;
  for (const Stripe& stripe : stripes) {
    const double width = kWidth * stripe.width / total;
    StrAppendFormat(
        &svg,
        R"(<rect class="%s" x="%.2f" width="%.2f" height="28"><title>%s</title></rect>)",
        stripe.css_class, x, width, Escaped(stripe.label));
    x += width;
  }
  return svg + "</svg>";
}

}  // namespace qmill::report
