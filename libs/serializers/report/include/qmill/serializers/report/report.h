#ifndef QMILL_SERIALIZERS_REPORT_REPORT_H_
#define QMILL_SERIALIZERS_REPORT_REPORT_H_

#include <string>
#include <vector>

#include "qmill/analysis/layer_errors.h"

namespace qmill {

// What was measured of a quantized model, against its float model.
struct Findings {
  // As the user knows the files.
  std::string model_name;
  std::string reference_name;
  Evaluation evaluation;
  std::vector<LayerError> layers;
};

// One HTML page, with no scripts and nothing to fetch.
absl::StatusOr<std::string> RenderReport(const Graph& quantized,
                                         const Findings& findings);

}  // namespace qmill

#endif  // QMILL_SERIALIZERS_REPORT_REPORT_H_
