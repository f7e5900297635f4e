#ifndef QMILL_SERIALIZERS_REPORT_CHARTS_H_
#define QMILL_SERIALIZERS_REPORT_CHARTS_H_

#include <optional>
#include <string>
#include <vector>

#include "qmill/ir/findings.h"

// Inline SVG. Colours come from the page's classes.
namespace qmill::report {

// Any bytes as text, for an element or a quoted attribute.
std::string Escaped(absl::string_view text);

struct Series {
  std::string name;
  std::string css_class;
  Floats values;
};

// A line for each series over the same places, whose `labels` show on hover.
std::string LineChart(const std::vector<Series>& series,
                      const std::vector<std::string>& labels,
                      absl::string_view x_title, absl::string_view y_title);

// Counts on a logarithmic scale, with the `kept` range shaded.
std::string HistogramChart(const Distribution& values,
                           std::optional<Range> kept);

struct Stripe {
  std::string label;
  std::string css_class;
  double width;
};

// One bar, divided among the stripes by their widths.
std::string StripeChart(const std::vector<Stripe>& stripes);

}  // namespace qmill::report

#endif  // QMILL_SERIALIZERS_REPORT_CHARTS_H_
