#ifndef QMILL_SERIALIZERS_TFLITE_EXPORT_EXPORTER_H_
#define QMILL_SERIALIZERS_TFLITE_EXPORT_EXPORTER_H_

#include "qmill/ir/format.h"

namespace qmill::tflite_export {

absl::Status Export(const Graph& graph, const WriteRequest& request);

std::vector<OptionSpec> ExportOptions();

}  // namespace qmill::tflite_export

#endif  // QMILL_SERIALIZERS_TFLITE_EXPORT_EXPORTER_H_
