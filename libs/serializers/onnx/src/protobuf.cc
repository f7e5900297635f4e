#include <onnx/onnx_pb.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "absl/strings/numbers.h"
#include "source_model.h"

namespace qmill::onnx_import {
namespace {

namespace fs = std::filesystem;
using onnx::AttributeProto;
using onnx::TensorProto;

absl::StatusOr<std::string> ReadExternal(const TensorProto& proto,
                                         const fs::path& folder, int64_t size) {
  fs::path location;
  int64_t offset = 0;
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location")
      location = fs::path(entry.value()).lexically_normal();
    QMILL_REQUIRE(entry.key() != "offset" ||
                      (absl::SimpleAtoi(entry.value(), &offset) && offset >= 0),
                  "bad offset '", entry.value(), "' for external data");
  }
  QMILL_REQUIRE(
      !location.empty() && location.is_relative() && *location.begin() != "..",
      "external data '", location.string(), "' is outside the model's folder");
  const fs::path path = folder / location;
  std::error_code error;
  const auto available = static_cast<int64_t>(fs::file_size(path, error));
  QMILL_REQUIRE(!error, "cannot read external data ", path.string(), ": ",
                error.message());
  QMILL_REQUIRE(size <= available - offset, "external data ", path.string(),
                " is truncated");
  std::string bytes(size, '\0');
  QMILL_REQUIRE(std::ifstream(path, std::ios::binary)
                    .seekg(offset)
                    .read(bytes.data(), size),
                "cannot read external data ", path.string());
  return bytes;
}

// The elements in the layout of raw_data, wherever the file keeps them.
absl::StatusOr<std::string> RawBytes(const TensorProto& proto,
                                     const fs::path& folder, int64_t count,
                                     int64_t size) {
  if (proto.data_location() == TensorProto::EXTERNAL) {
    return ReadExternal(proto, folder, count * size);
  }
  if (proto.has_raw_data()) return proto.raw_data();
  std::string bytes;
  const auto append = [&](const auto& field) {
    for (const auto value : field) {
      bytes.append(reinterpret_cast<const char*>(&value),
                   std::min<size_t>(size, sizeof value));
    }
  };
  append(proto.float_data());
  append(proto.double_data());
  append(proto.int32_data());
  append(proto.int64_data());
  return bytes;
}

absl::StatusOr<Tensor> ReadTensor(const TensorProto& proto,
                                  const fs::path& folder) {
  TensorType type{.shape = {proto.dims().begin(), proto.dims().end()}};
  QMILL_ASSIGN_OR_RETURN(type.scalar, ScalarTypeOf(proto.data_type()));
  QMILL_RETURN_IF_ERROR(type.Validate());
  TensorType stored = type;
  if (proto.data_type() == TensorProto::FLOAT16)
    stored.scalar = ScalarType::kFloat16;
  if (proto.data_type() == TensorProto::BFLOAT16)
    stored.scalar = ScalarType::kBfloat16;
  // Doubles pass through a type of their size.
  if (proto.data_type() == TensorProto::DOUBLE)
    stored.scalar = ScalarType::kInt64;
  QMILL_ASSIGN_OR_RETURN(
      const std::string bytes,
      RawBytes(proto, folder, type.elements(), SizeOf(stored.scalar)));
  QMILL_ASSIGN_OR_RETURN(Tensor tensor, Tensor::FromBytes(stored, bytes));
  if (stored == type) return tensor;
  if (IsFloat(stored.scalar))
    return Tensor::FromFloats(type, tensor.ToFloats());
  const auto* doubles = tensor.data<double>();
  return Tensor::FromFloats(
      type, std::vector<float>(doubles, doubles + tensor.size()));
}

absl::StatusOr<Attribute> ReadAttribute(const AttributeProto& proto,
                                        const fs::path& folder) {
  switch (proto.type()) {
    case AttributeProto::INT:
      return proto.i();
    case AttributeProto::FLOAT:
      return double{proto.f()};
    case AttributeProto::STRING:
      return proto.s();
    case AttributeProto::INTS:
      return Ints(proto.ints().begin(), proto.ints().end());
    case AttributeProto::FLOATS:
      return Floats(proto.floats().begin(), proto.floats().end());
    case AttributeProto::TENSOR:
      return ReadTensor(proto.t(), folder);
    default:
      return Invalid("attribute '", proto.name(),
                     "' is of a kind that is not supported");
  }
}

InputRecord ReadInput(const onnx::ValueInfoProto& proto) {
  const auto& tensor = proto.type().tensor_type();
  InputRecord input{proto.name(), ScalarTypeOf(tensor.elem_type())};
  if (!tensor.has_shape()) return input;
  input.shape.emplace();
  for (const auto& axis : tensor.shape().dim()) {
    input.shape->push_back(
        axis.has_dim_value() && axis.dim_value() >= 0 ? axis.dim_value() : -1);
    input.symbols.push_back(axis.dim_param());
  }
  return input;
}

bool IsStandard(const std::string& domain) {
  return domain.empty() || domain == "ai.onnx";
}

}  // namespace

absl::StatusOr<ScalarType> ScalarTypeOf(int64_t onnx_type) {
  switch (onnx_type) {
    case TensorProto::FLOAT:
    case TensorProto::FLOAT16:
    case TensorProto::BFLOAT16:
    case TensorProto::DOUBLE:
      return ScalarType::kFloat32;
    case TensorProto::BOOL:
      return ScalarType::kBool;
    case TensorProto::INT8:
      return ScalarType::kInt8;
    case TensorProto::UINT8:
      return ScalarType::kUint8;
    case TensorProto::INT16:
      return ScalarType::kInt16;
    case TensorProto::INT32:
      return ScalarType::kInt32;
    case TensorProto::INT64:
      return ScalarType::kInt64;
    default:
      return Invalid("ONNX element type ", onnx_type, " is not supported");
  }
}

absl::StatusOr<SourceModel> ParseModel(const ModelFile& file) {
  const auto proto = std::make_shared<onnx::ModelProto>();
  const bool parsed = proto->ParseFromString(file.bytes);
  SourceModel model;
  for (const auto& set : proto->opset_import()) {
    if (IsStandard(set.domain())) model.opset = set.version();
  }
  // A file that is cut between two fields parses, and lacks the later ones.
  QMILL_REQUIRE(parsed && proto->graph().output_size() > 0 &&
                    proto->opset_import_size() > 0,
                "this is not a whole ONNX model; it may be truncated");

  const fs::path folder = file.path.parent_path();
  const onnx::GraphProto& graph = proto->graph();
  // Each function holds `proto`, which owns what it refers to.
  for (const TensorProto& tensor : graph.initializer()) {
    model.initializers[tensor.name()] = [proto, &tensor, folder] {
      return ReadTensor(tensor, folder);
    };
  }
  for (const auto& input : graph.input()) {
    if (!model.initializers.contains(input.name()))
      model.inputs.push_back(ReadInput(input));
  }
  for (const auto& output : graph.output())
    model.outputs.push_back(output.name());
  for (const onnx::NodeProto& node : graph.node()) {
    model.nodes.push_back(
        {IsStandard(node.domain()) ? node.op_type()
                                   : node.domain() + "::" + node.op_type(),
         node.name(),
         {node.input().begin(), node.input().end()},
         {node.output().begin(), node.output().end()},
         [proto, &node, folder]() -> absl::StatusOr<Attributes> {
           Attributes attributes;
           for (const AttributeProto& attribute : node.attribute()) {
             QMILL_ASSIGN_OR_RETURN(attributes[attribute.name()],
                                    ReadAttribute(attribute, folder));
           }
           return attributes;
         }});
  }
  return model;
}

}  // namespace qmill::onnx_import
