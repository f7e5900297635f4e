#include <onnx/onnx_pb.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "common/node_limit.h"
#include "node_count.h"
#include "source_model.h"

namespace qmill::onnx_import {
namespace {

namespace fs = std::filesystem;
using onnx::AttributeProto;
using onnx::TensorProto;

struct ExternalData {
  fs::path folder;
  std::function<void(int64_t bytes)> on_read;
};

absl::StatusOr<std::string> ReadExternal(const TensorProto& proto,
                                         const ExternalData& external,
                                         int64_t size) {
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
  const fs::path path = external.folder / location;
  std::error_code error;
  const auto available = static_cast<int64_t>(fs::file_size(path, error));
  QMILL_REQUIRE(!error, "cannot read external data ", path.string(), ": ",
                error.message());
  QMILL_REQUIRE(size <= available - offset, "external data ", path.string(),
                " is truncated");
  if (external.on_read) external.on_read(size);
  std::string bytes(size, '\0');
  QMILL_REQUIRE(std::ifstream(path, std::ios::binary)
                    .seekg(offset)
                    .read(bytes.data(), size),
                "cannot read external data ", path.string());
  return bytes;
}

// The elements in the layout of raw_data, wherever the file keeps them.
absl::StatusOr<std::string> RawBytes(const TensorProto& proto,
                                     const ExternalData& external,
                                     int64_t count, int64_t size) {
  if (proto.data_location() == TensorProto::EXTERNAL) {
    return ReadExternal(proto, external, count * size);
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

absl::StatusOr<Tensor> ReadWidened(const TensorProto& proto,
                                   const ExternalData& external,
                                   const TensorType& type) {
  const int64_t count = type.elements();
  const bool is_packed = proto.data_type() != kUint16;
  const int64_t units = is_packed ? (count + 1) / 2 : count;
  const int64_t size = is_packed ? 1 : 2;
  QMILL_ASSIGN_OR_RETURN(const std::string bytes,
                         RawBytes(proto, external, units, size));
  QMILL_REQUIRE(std::ssize(bytes) == units * size, ToString(type.shape),
                " cannot have ", bytes.size(), " bytes");
  const auto* data = reinterpret_cast<const uint8_t*>(bytes.data());
  Tensor tensor(type);
  const int sign = proto.data_type() == kInt4 ? 8 : 0;
  for (int64_t i = 0; i < count; ++i) {
    if (is_packed) {
      tensor.mutable_data<int8_t>()[i] =
          ((data[i / 2] >> (i % 2 * 4) & 15) ^ sign) - sign;
    } else {
      tensor.mutable_data<int32_t>()[i] = data[2 * i] | data[2 * i + 1] << 8;
    }
  }
  return tensor;
}

bool IsWidened(int64_t element) {
  return element == kUint16 || element == kUint4 || element == kInt4;
}

void NoteElements(const onnx::GraphProto& graph, SourceModel& model) {
  const auto note = [&](const std::string& name, int64_t element) {
    if (IsWidened(element)) model.elements[name] = element;
  };
  for (const TensorProto& tensor : graph.initializer())
    note(tensor.name(), tensor.data_type());
  for (const auto& input : graph.input())
    note(input.name(), input.type().tensor_type().elem_type());
  for (const onnx::NodeProto& node : graph.node()) {
    for (const AttributeProto& attribute : node.attribute()) {
      if (attribute.has_g()) NoteElements(attribute.g(), model);
      if (attribute.has_t() && node.output_size() > 0)
        note(node.output(0), attribute.t().data_type());
    }
  }
}

absl::StatusOr<Tensor> ReadTensor(const TensorProto& proto,
                                  const ExternalData& external) {
  TensorType type{.shape = {proto.dims().begin(), proto.dims().end()}};
  QMILL_ASSIGN_OR_RETURN(type.scalar, StorageTypeOf(proto.data_type()));
  QMILL_RETURN_IF_ERROR(type.Validate());
  if (IsWidened(proto.data_type())) return ReadWidened(proto, external, type);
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
      RawBytes(proto, external, type.elements(), SizeOf(stored.scalar)));
  QMILL_ASSIGN_OR_RETURN(Tensor tensor, Tensor::FromBytes(stored, bytes));
  if (stored == type) return tensor;
  if (IsFloat(stored.scalar))
    return Tensor::FromFloats(type, tensor.ToFloats());
  const auto* doubles = tensor.data<double>();
  return Tensor::FromFloats(
      type, std::vector<float>(doubles, doubles + tensor.size()));
}

absl::StatusOr<Attribute> ReadAttribute(const AttributeProto& proto,
                                        const ExternalData& external) {
  switch (proto.type()) {
    case AttributeProto::INT:
      return proto.i();
    case AttributeProto::FLOAT:
      return double{proto.f()};
    case AttributeProto::STRING:
      return proto.s();
    case AttributeProto::STRINGS:
      return absl::StrJoin(proto.strings(), ",");
    case AttributeProto::INTS:
      return Ints(proto.ints().begin(), proto.ints().end());
    case AttributeProto::FLOATS:
      return Floats(proto.floats().begin(), proto.floats().end());
    case AttributeProto::TENSOR:
      return ReadTensor(proto.t(), external);
    default:
      return Invalid("attribute '", proto.name(),
                     "' is of a kind that is not supported");
  }
}

InputRecord ReadInput(const onnx::ValueInfoProto& proto) {
  if (!proto.type().has_tensor_type()) {
    return {
        proto.name(),
        Invalid(
            "only tensors are supported, not sequences, maps or optionals")};
  }
  const auto& tensor = proto.type().tensor_type();
  InputRecord input{proto.name(), StorageTypeOf(tensor.elem_type())};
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

std::string QualifiedName(const std::string& domain, const std::string& name) {
  return IsStandard(domain) ? name : domain + "::" + name;
}

template <typename Proto>
int64_t StandardOpset(const Proto& proto, int64_t fallback) {
  for (const auto& set : proto.opset_import()) {
    if (IsStandard(set.domain())) return set.version();
  }
  return fallback;
}

// Fields that older message classes do not know, and keep as bytes.
constexpr int kNodeOverload = 8;
constexpr int kFunctionDefaults = 11;
constexpr int kFunctionOverload = 13;

template <typename Proto>
std::vector<std::string> NewerField(const Proto& proto, int number) {
  std::vector<std::string> values;
  for (int i = 0; i < proto.unknown_fields().field_count(); ++i) {
    const auto& field = proto.unknown_fields().field(i);
    if (field.number() == number &&
        field.type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED) {
      values.emplace_back(field.length_delimited());
    }
  }
  return values;
}

template <typename Proto>
std::string OverloadOf(const Proto& proto, int number) {
  if constexpr (requires { proto.overload(); }) return proto.overload();
  return absl::StrJoin(NewerField(proto, number), "");
}

template <typename Proto>
std::vector<std::string> SerializedDefaults(const Proto& function) {
  std::vector<std::string> defaults = NewerField(function, kFunctionDefaults);
  if constexpr (requires { function.attribute_proto(); }) {
    for (const AttributeProto& attribute : function.attribute_proto()) {
      defaults.push_back(attribute.SerializeAsString());
    }
  }
  return defaults;
}

// The tensors that a graph reads and does not define.
void AddCaptures(const GraphRecord& graph, std::set<std::string>& captures) {
  std::set<std::string> defined(graph.inputs.begin(), graph.inputs.end());
  const auto read = [&](const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      if (!name.empty() && !defined.contains(name) &&
          !graph.initializers.contains(name)) {
        captures.insert(name);
      }
    }
  };
  for (const NodeRecord& node : graph.nodes) {
    read(node.inputs);
    read(node.captures);
    defined.insert(node.outputs.begin(), node.outputs.end());
  }
  read(graph.outputs);
}

// The functions in its records hold a copy of it, and so the messages that
// they refer to. Protobuf limits how deep graphs nest.
struct RecordReader {
  std::shared_ptr<const onnx::ModelProto> model;
  ExternalData external;

  absl::StatusOr<Attributes> ReadAttributes(const onnx::NodeProto& node,
                                            const Attributes& call) const {
    Attributes attributes;
    for (const AttributeProto& attribute : node.attribute()) {
      if (attribute.has_g()) continue;
      if (attribute.ref_attr_name().empty()) {
        QMILL_ASSIGN_OR_RETURN(attributes[attribute.name()],
                               ReadAttribute(attribute, external));
      } else if (const auto given = call.find(attribute.ref_attr_name());
                 given != call.end()) {
        attributes[attribute.name()] = given->second;
      }
    }
    return attributes;
  }

  absl::StatusOr<Attributes> ReadDefaults(
      const onnx::FunctionProto& function) const {
    Attributes defaults;
    for (const std::string& bytes : SerializedDefaults(function)) {
      AttributeProto attribute;
      QMILL_REQUIRE(attribute.ParseFromString(bytes),
                    "the default of an attribute is damaged");
      QMILL_ASSIGN_OR_RETURN(defaults[attribute.name()],
                             ReadAttribute(attribute, external));
    }
    return defaults;
  }

  NodeRecord ReadNode(const onnx::NodeProto& node) const {
    NodeRecord record{
        .op = QualifiedName(node.domain(), node.op_type()),
        .overload = OverloadOf(node, kNodeOverload),
        .name = node.name(),
        .inputs = {node.input().begin(), node.input().end()},
        .outputs = {node.output().begin(), node.output().end()},
        .read_attributes = [*this, &node](const Attributes& call) {
          return ReadAttributes(node, call);
        }};
    std::set<std::string> captures;
    for (const AttributeProto& attribute : node.attribute()) {
      if (!attribute.has_g()) continue;
      auto graph =
          std::make_shared<const GraphRecord>(ReadGraph(attribute.g()));
      AddCaptures(*graph, captures);
      record.graphs[attribute.name()] = std::move(graph);
    }
    record.captures.assign(captures.begin(), captures.end());
    return record;
  }

  GraphRecord ReadGraph(const onnx::GraphProto& graph) const {
    GraphRecord record;
    for (const TensorProto& tensor : graph.initializer()) {
      record.initializers[tensor.name()] =
          [*this, &tensor, kept = std::make_shared<std::optional<Tensor>>()]()
          -> absl::StatusOr<Tensor> {
        if (!*kept) {
          QMILL_ASSIGN_OR_RETURN(*kept, ReadTensor(tensor, external));
          // The message is this reader's own, and its copy is not needed now.
          std::string().swap(
              *const_cast<TensorProto&>(tensor).mutable_raw_data());
        }
        return **kept;
      };
    }
    for (const auto& sparse : graph.sparse_initializer()) {
      record.initializers[sparse.values().name()] = [] {
        return Invalid("sparse tensors are not supported");
      };
    }
    for (const auto& input : graph.input())
      record.inputs.push_back(input.name());
    for (const auto& output : graph.output())
      record.outputs.push_back(output.name());
    for (const auto& node : graph.node())
      record.nodes.push_back(ReadNode(node));
    return record;
  }

  FunctionRecord ReadFunction(const onnx::FunctionProto& function) const {
    FunctionRecord record{
        .opset = StandardOpset(function, StandardOpset(*model, 0)),
        .body = {{function.input().begin(), function.input().end()},
                 {function.output().begin(), function.output().end()}},
        .read_defaults = [*this, &function] { return ReadDefaults(function); }};
    for (const auto& node : function.node())
      record.body.nodes.push_back(ReadNode(node));
    return record;
  }
};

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
      break;
  }
  const bool has_name =
      onnx_type >= 0 && onnx_type <= TensorProto::DataType_MAX;
  return Invalid("ONNX element type ",
                 has_name
                     ? TensorProto::DataType_Name(static_cast<int>(onnx_type))
                     : absl::StrCat(onnx_type),
                 " is not supported");
}

absl::StatusOr<ScalarType> StorageTypeOf(int64_t onnx_type) {
  if (onnx_type == kUint16) return ScalarType::kInt32;
  if (onnx_type == kUint4) return ScalarType::kUint8;
  return onnx_type == kInt4 ? ScalarType::kInt4 : ScalarTypeOf(onnx_type);
}

absl::StatusOr<SourceModel> ParseModel(const ModelFile& file,
                                       const ReadOptions& options) {
  const absl::string_view bytes = file.view();
  QMILL_REQUIRE(std::ssize(bytes) <= kMaxFileBytes, "the file has ",
                bytes.size(), " bytes, over the limit of ", kMaxFileBytes);
  QMILL_RETURN_IF_ERROR(CheckNodeCount(CountNodes(bytes)));
  const auto proto = std::make_shared<onnx::ModelProto>();
  const bool parsed = proto->ParseFromArray(bytes.data(), bytes.size());
  if (file.shared) file.shared->Evict();
  // A file that is cut between two fields parses, and lacks the later ones.
  QMILL_REQUIRE(parsed && proto->graph().output_size() > 0 &&
                    proto->opset_import_size() > 0,
                "this is not a whole ONNX model; it may be truncated");

  const RecordReader reader{
      proto, {file.path.parent_path(), options.on_external_data}};
  SourceModel model{.opset = StandardOpset(*proto, 0),
                    .graph = reader.ReadGraph(proto->graph())};
  for (const auto& input : proto->graph().input()) {
    if (!model.graph.initializers.contains(input.name()))
      model.inputs.push_back(ReadInput(input));
  }
  NoteElements(proto->graph(), model);
  for (const auto& entry : proto->metadata_props())
    model.metadata[entry.key()] = entry.value();
  for (const onnx::FunctionProto& function : proto->functions()) {
    model.functions[{QualifiedName(function.domain(), function.name()),
                     OverloadOf(function, kFunctionOverload)}] =
        reader.ReadFunction(function);
  }
  return model;
}

}  // namespace qmill::onnx_import
