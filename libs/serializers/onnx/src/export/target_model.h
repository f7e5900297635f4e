#ifndef QMILL_SERIALIZERS_ONNX_EXPORT_TARGET_MODEL_H_
#define QMILL_SERIALIZERS_ONNX_EXPORT_TARGET_MODEL_H_

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "qmill/ir/attribute.h"

// An ONNX model in plain types, so that only one source file sees protobuf.
namespace qmill::onnx_export {

using TensorId = int64_t;
// An optional input that is left out.
inline constexpr TensorId kAbsent = -1;

struct TargetTensor {
  std::string name;  // A wish. Inputs and outputs have the first choice.
  std::optional<Tensor> value;
};

struct Port {
  TensorId tensor;
  TensorType type;
};

struct TargetGraph;

struct TargetOp {
  std::string type;  // "Conv", or "domain::Op".
  std::vector<TensorId> inputs;
  std::vector<TensorId> outputs;
  Attributes attributes;
  std::vector<std::pair<std::string, const TargetGraph*>> graphs;
  // If its types need more than its name does.
  int64_t least_opset = 0;
};

struct TargetGraph {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<TargetOp> ops;
};

struct TargetModel {
  std::vector<TargetTensor> tensors;
  std::deque<TargetGraph> graphs;  // The first is the outermost.
  std::map<std::string, std::string> metadata;
  // Whether int8 weights are written as uint8.
  bool shifts_weights = true;
};

// The number of a type in TensorProto.
int64_t ElementOf(ScalarType type);

// Leaves out what no output needs. Operators are as in opset 21, and the file
// has the lowest opset that holds them.
absl::StatusOr<std::string> Serialize(const TargetModel& model);

}  // namespace qmill::onnx_export

#endif  // QMILL_SERIALIZERS_ONNX_EXPORT_TARGET_MODEL_H_
