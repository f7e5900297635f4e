#ifndef QMILL_SERIALIZERS_ONNX_SOURCE_MODEL_H_
#define QMILL_SERIALIZERS_ONNX_SOURCE_MODEL_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "qmill/ir/attribute.h"
#include "qmill/ir/format.h"

// An ONNX file in plain types, so that only one source file sees protobuf.
namespace qmill::onnx_import {

struct GraphRecord;

struct NodeRecord {
  std::string op;        // "Conv", or "domain::Op" outside the standard domain.
  std::string overload;  // Tells apart local functions of one name.
  std::string name;
  std::vector<std::string> inputs;  // An empty name is an input left out.
  std::vector<std::string> outputs;
  // Put off, so that a node which is not imported cannot fail. In a function,
  // attributes may refer to those of the call. Lists of strings are joined by
  // commas.
  std::function<absl::StatusOr<Attributes>(const Attributes& call)>
      read_attributes;
  // The attributes that are graphs, and the outer tensors that they read.
  std::map<std::string, std::shared_ptr<const GraphRecord>> graphs;
  std::vector<std::string> captures;
};

struct GraphRecord {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<NodeRecord> nodes;
  std::map<std::string, std::function<absl::StatusOr<Tensor>()>> initializers;
};

struct FunctionRecord {
  int64_t opset = 0;
  GraphRecord body;
  std::function<absl::StatusOr<Attributes>()> read_defaults;
};

struct InputRecord {
  std::string name;
  absl::StatusOr<ScalarType> scalar;
  // Absent if even the rank is unknown. A symbolic size is -1.
  std::optional<Shape> shape;
  std::vector<std::string> symbols;  // By axis.
};

struct SourceModel {
  int64_t opset = 0;
  std::vector<InputRecord> inputs;  // Without those that are initializers.
  GraphRecord graph;
  // By operator and overload.
  std::map<std::pair<std::string, std::string>, FunctionRecord> functions;
  // By tensor: its element type, if ScalarType has none like it.
  std::map<std::string, int64_t> elements;
  std::map<std::string, std::string> metadata;
};

absl::StatusOr<SourceModel> ParseModel(const ModelFile& file,
                                       const ReadOptions& options);

// Element types that become wider ones. Two are newer than the message classes.
inline constexpr int64_t kUint16 = 4;
inline constexpr int64_t kUint4 = 21;
inline constexpr int64_t kInt4 = 22;

// Every floating-point type becomes float32.
absl::StatusOr<ScalarType> ScalarTypeOf(int64_t onnx_type);
// The same, with uint4 as uint8 and uint16 as int32. That holds their values,
// but arithmetic on them would not wrap around as it should.
absl::StatusOr<ScalarType> StorageTypeOf(int64_t onnx_type);

}  // namespace qmill::onnx_import

#endif  // QMILL_SERIALIZERS_ONNX_SOURCE_MODEL_H_
