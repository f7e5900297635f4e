#ifndef QMILL_SERIALIZERS_ONNX_NODE_COUNT_H_
#define QMILL_SERIALIZERS_ONNX_NODE_COUNT_H_

#include <cstdint>

#include "absl/strings/string_view.h"

namespace qmill::onnx_import {

// The nodes in all the graphs and functions of a serialized model, or in the
// part before any damage. Unlike parsing, it allocates nothing.
int64_t CountNodes(absl::string_view model);

}  // namespace qmill::onnx_import

#endif  // QMILL_SERIALIZERS_ONNX_NODE_COUNT_H_
