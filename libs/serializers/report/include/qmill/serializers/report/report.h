#ifndef QMILL_SERIALIZERS_REPORT_REPORT_H_
#define QMILL_SERIALIZERS_REPORT_REPORT_H_

#include <string>

#include "qmill/ir/findings.h"
#include "qmill/ir/graph.h"

namespace qmill {

// One HTML page, with no scripts and nothing to fetch. `findings` are those of
// `quantized`, with an evaluation against the float model.
QMILL_API absl::StatusOr<std::string> RenderReport(const Graph& quantized,
                                                   const Findings& findings);

}  // namespace qmill

#endif  // QMILL_SERIALIZERS_REPORT_REPORT_H_
