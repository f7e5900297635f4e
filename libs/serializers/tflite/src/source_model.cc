#include "source_model.h"

#include <algorithm>
#include <cfloat>

#include "absl/strings/str_join.h"
#include "common/flatbuffer_limits.h"
#include "flatbuffers/flexbuffers.h"

namespace qmill::tflite_import {
namespace {

using schema::Element;

constexpr uint32_t kFormatVersion = 3;

template <typename T>
int64_t LengthOf(const flatbuffers::Vector<T>* vector) {
  return vector != nullptr ? vector->size() : 0;
}

absl::StatusOr<ScalarType> StoredType(Element element) {
  switch (element) {
    case Element::FLOAT32:
      return ScalarType::kFloat32;
    case Element::FLOAT16:
      return ScalarType::kFloat16;
    case Element::BFLOAT16:
      return ScalarType::kBfloat16;
    case Element::BOOL:
      return ScalarType::kBool;
    case Element::INT4:
    case Element::INT8:
      return ScalarType::kInt8;
    case Element::UINT8:
      return ScalarType::kUint8;
    case Element::INT16:
      return ScalarType::kInt16;
    case Element::INT32:
      return ScalarType::kInt32;
    case Element::INT64:
      return ScalarType::kInt64;
    default:
      return Invalid("element type ", static_cast<int>(element), " (",
                     schema::EnumNameElement(element), ") is not supported");
  }
}

absl::StatusOr<Quantization> ReadQuantization(const schema::Quantization* table,
                                              int64_t rank) {
  if (table == nullptr) return Quantization{};
  QMILL_REQUIRE(table->details_type() == 0,
                "only per-tensor and per-channel scales are supported");
  const int64_t count = LengthOf(table->scales());
  if (count == 0 || (count == 1 && table->scales()->Get(0) == 0)) {
    return Quantization{};
  }
  Quantization q{{table->scales()->begin(), table->scales()->end()},
                 ToInts(table->zero_points())};
  if (q.zero_points.size() <= 1) {
    q.zero_points.assign(count, q.zero_points.empty() ? 0 : q.zero_points[0]);
  }
  // Old converters gave a vector the axis of the weights beside it.
  if (count > 1) q.axis = rank == 1 ? 0 : table->axis();
  // A channel of zeros may have scale 0, which the IR's types cannot hold.
  std::ranges::replace(q.scales, 0.0, double{FLT_MIN});
  return q;
}

absl::StatusOr<Tensor> UnpackNibbles(const TensorType& type,
                                     absl::string_view data) {
  QMILL_REQUIRE(std::ssize(data) == (type.elements() + 1) / 2, "int4",
                ToString(type.shape), " cannot have ", data.size(), " bytes");
  Tensor tensor(type);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const int nibble = static_cast<uint8_t>(data[i / 2]) >> (i % 2 * 4) & 15;
    tensor.mutable_data<int8_t>()[i] = static_cast<int8_t>((nibble ^ 8) - 8);
  }
  return tensor;
}

absl::StatusOr<absl::string_view> DataOf(const schema::Model& model,
                                         uint32_t index,
                                         absl::string_view file) {
  if (index == 0 && LengthOf(model.buffers()) == 0) return absl::string_view();
  QMILL_REQUIRE(index < LengthOf(model.buffers()), "there is no buffer ",
                index);
  const schema::Buffer& buffer = *model.buffers()->Get(index);
  if (buffer.offset() > 1) {
    QMILL_REQUIRE(buffer.offset() <= file.size() &&
                      buffer.size() <= file.size() - buffer.offset(),
                  "buffer ", index, " lies beyond the end of the file");
    return file.substr(buffer.offset(), buffer.size());
  }
  if (buffer.data() == nullptr) return absl::string_view();
  return absl::string_view(reinterpret_cast<const char*>(buffer.data()->Data()),
                           buffer.data()->size());
}

absl::StatusOr<Ints> ReadIndices(const flatbuffers::Vector<int32_t>* vector,
                                 int64_t least, int64_t tensors) {
  Ints indices = ToInts(vector);
  for (const int64_t index : indices) {
    QMILL_REQUIRE(index >= least && index < tensors, "there is no tensor ",
                  index);
  }
  return indices;
}

absl::StatusOr<NodeRecord> ReadNode(const schema::Model& model,
                                    const schema::Operator& table,
                                    int64_t tensors) {
  QMILL_REQUIRE(table.code() < LengthOf(model.codes()),
                "there is no operator code ", table.code());
  const schema::OperatorCode& code = *model.codes()->Get(table.code());
  const schema::Builtin builtin = std::max(
      code.builtin(), static_cast<schema::Builtin>(code.short_builtin()));
  NodeRecord node{.op = schema::EnumNameBuiltin(builtin), .table = &table};
  if (builtin == schema::Builtin::CUSTOM) {
    node.op = flatbuffers::GetString(code.custom_name());
    node.is_custom = true;
  }
  if (node.op.empty()) {
    node.op = absl::StrCat("operator ", static_cast<int>(builtin));
  }
  QMILL_ASSIGN_OR_RETURN(node.inputs, ReadIndices(table.inputs(), -1, tensors));
  QMILL_ASSIGN_OR_RETURN(node.outputs,
                         ReadIndices(table.outputs(), 0, tensors));
  return node;
}

absl::Status CheckSize(const schema::Model& model,
                       const schema::Subgraph& graph, absl::string_view file) {
  QMILL_RETURN_IF_ERROR(CheckNodeCount(LengthOf(graph.operators())));
  int64_t bytes = 0;
  for (int64_t i = 0; i < LengthOf(graph.tensors()); ++i) {
    const schema::Tensor& tensor = *graph.tensors()->Get(i);
    bytes += BytesOf(tensor.name(), tensor.shape()) +
             std::ssize(DataOf(model, tensor.buffer(), file).value_or(""));
    if (const schema::Quantization* q = tensor.quantization())
      bytes += BytesOf(q->scales(), q->zero_points());
  }
  for (int64_t i = 0; i < LengthOf(graph.operators()); ++i) {
    const schema::Operator& op = *graph.operators()->Get(i);
    bytes += BytesOf(op.inputs(), op.outputs(), op.custom_options());
    if (op.code() < LengthOf(model.codes()))
      bytes += BytesOf(model.codes()->Get(op.code())->custom_name());
  }
  for (int64_t i = 0; i < LengthOf(model.metadata()); ++i) {
    const schema::Metadata& entry = *model.metadata()->Get(i);
    bytes += BytesOf(entry.name()) +
             std::ssize(DataOf(model, entry.buffer(), file).value_or(""));
  }
  return CheckExpansion(bytes, std::ssize(file));
}

absl::StatusOr<SourceModel> ReadSubgraph(const schema::Model& model,
                                         const schema::Subgraph& graph,
                                         absl::string_view file) {
  const int64_t tensors = LengthOf(graph.tensors());
  SourceModel source;
  for (int64_t i = 0; i < tensors; ++i) {
    const schema::Tensor* table = graph.tensors()->Get(i);
    TensorRecord tensor{flatbuffers::GetString(table->name()), table};
    if (tensor.name.empty()) tensor.name = absl::StrCat("tensor_", i);
    QMILL_ASSIGN_OR_RETURN(tensor.data, DataOf(model, table->buffer(), file));
    source.tensors.push_back(std::move(tensor));
  }
  for (int64_t i = 0; i < LengthOf(graph.operators()); ++i) {
    QMILL_ASSIGN_OR_RETURN(
        NodeRecord node, ReadNode(model, *graph.operators()->Get(i), tensors));
    source.nodes.push_back(std::move(node));
  }
  QMILL_ASSIGN_OR_RETURN(source.inputs,
                         ReadIndices(graph.inputs(), 0, tensors));
  QMILL_ASSIGN_OR_RETURN(source.outputs,
                         ReadIndices(graph.outputs(), 0, tensors));
  source.subgraph = [&model,
                     file](int64_t index) -> absl::StatusOr<SourceModel> {
    QMILL_REQUIRE(index >= 0 && index < LengthOf(model.subgraphs()),
                  "there is no subgraph ", index);
    QMILL_RETURN_IF_ERROR(
        CheckSize(model, *model.subgraphs()->Get(index), file));
    return ReadSubgraph(model, *model.subgraphs()->Get(index), file);
  };
  return source;
}

// Null if the first subgraph is meant, and has no signature.
absl::StatusOr<const schema::Signature*> ChooseSignature(
    const schema::Model& model, const ReadOptions& options) {
  const std::string wanted =
      options.signature.empty() ? "serving_default" : options.signature;
  const schema::Signature* named = nullptr;
  const schema::Signature* first = nullptr;
  std::vector<std::string> keys;
  constexpr int64_t kMostSignatures = 1024;
  for (int64_t i = std::min(LengthOf(model.signatures()), kMostSignatures);
       i-- > 0;) {
    const schema::Signature* signature = model.signatures()->Get(i);
    QMILL_REQUIRE(signature->subgraph() < LengthOf(model.subgraphs()),
                  "the file is damaged: a signature has no graph");
    keys.insert(keys.begin(), flatbuffers::GetString(signature->key()));
    if (keys[0] == wanted) named = signature;
    if (signature->subgraph() == 0) first = signature;
  }
  if (!options.signature.empty()) {
    if (named == nullptr) return UnknownName("signature", wanted, keys);
    return named;
  }
  const schema::Signature* chosen = named != nullptr ? named : first;
  if (keys.size() > (chosen != nullptr ? 1 : 0)) {
    options.warn(absl::StrCat(
        "of the signatures ", absl::StrJoin(keys, ", "), ", only '",
        chosen != nullptr ? flatbuffers::GetString(chosen->key()) : "",
        "' is read; --signature picks another"));
  }
  return chosen;
}

void ReadPortNames(const schema::Signature& signature, SourceModel& source) {
  source.notes.signature = flatbuffers::GetString(signature.key());
  for (const auto& [ports, names] :
       {std::pair(signature.inputs(), &source.notes.input_names),
        std::pair(signature.outputs(), &source.notes.output_names)}) {
    for (int64_t i = 0;
         i < std::min(LengthOf(ports), std::ssize(source.tensors)); ++i) {
      const schema::NamedTensor& port = *ports->Get(i);
      if (port.tensor() >= source.tensors.size()) continue;
      names->emplace(source.tensors[port.tensor()].name,
                     flatbuffers::GetString(port.name()));
    }
  }
}

void ReadMetadata(const schema::Model& model, absl::string_view file,
                  const ReadOptions& options, ModelNotes& notes) {
  // These describe the file's own operators, tensors or converter.
  constexpr std::string_view kOutdated[] = {
      "CONVERSION_METADATA", "OfflineMemoryAllocation",
      "keep_stablehlo_constant", "min_runtime_version",
      "reduced_precision_support"};
  for (int64_t i = 0; i < LengthOf(model.metadata()); ++i) {
    const schema::Metadata& entry = *model.metadata()->Get(i);
    const std::string name = flatbuffers::GetString(entry.name());
    if (std::ranges::count(kOutdated, name) > 0) continue;
    notes.metadata[name] =
        std::string(DataOf(model, entry.buffer(), file).value_or(""));
  }
  // Files that the metadata names, such as labels, follow as a zip archive.
  constexpr size_t kZipEnd = 22;
  if (file.size() > kZipEnd &&
      file.substr(file.size() - kZipEnd, 4) == "PK\5\6") {
    options.warn(
        "the files that are packed with its metadata are left out; unzip gives "
        "them");
  }
}

template <typename Vector>
absl::StatusOr<Attribute> ReadList(const Vector& vector) {
  Ints ints;
  Floats floats;
  for (size_t i = 0; i < vector.size(); ++i) {
    QMILL_REQUIRE(vector[i].IsNumeric(), "expected a list of numbers");
    if (vector[i].IsIntOrUint()) ints.push_back(vector[i].AsInt64());
    floats.push_back(vector[i].AsDouble());
  }
  return ints.size() == floats.size() ? Attribute(ints) : Attribute(floats);
}

absl::StatusOr<Attribute> ReadOption(const flexbuffers::Reference& value) {
  if (value.IsIntOrUint() || value.IsBool()) return value.AsInt64();
  if (value.IsFloat()) return value.AsDouble();
  if (value.IsString()) return value.AsString().str();
  if (value.IsTypedVector()) return ReadList(value.AsTypedVector());
  QMILL_REQUIRE(value.IsUntypedVector(),
                "expected a number, a string or a list of numbers");
  return ReadList(value.AsVector());
}

}  // namespace

absl::StatusOr<TensorType> TensorRecord::ReadType() const {
  TensorType type{.shape = ToInts(table->shape())};
  QMILL_ASSIGN_OR_RETURN(type.scalar, StoredType(table->type()));
  if (IsFloat(type.scalar)) type.scalar = ScalarType::kFloat32;
  if (IsNarrow(type.scalar)) {
    QMILL_ASSIGN_OR_RETURN(
        type.quantization,
        ReadQuantization(table->quantization(), type.rank()));
  }
  return type;
}

absl::StatusOr<Quantization> TensorRecord::ReadScales() const {
  return ReadQuantization(table->quantization(), LengthOf(table->shape()));
}

absl::StatusOr<Tensor> TensorRecord::ReadValue() const {
  QMILL_REQUIRE(table->sparsity() == nullptr,
                "sparse weights are not supported");
  QMILL_ASSIGN_OR_RETURN(const TensorType type, ReadType());
  QMILL_RETURN_IF_ERROR(type.Validate());
  QMILL_REQUIRE(!data.empty() || type.elements() == 0,
                "it has no data, and no earlier operator computes it");
  if (table->type() == Element::INT4) return UnpackNibbles(type, data);
  TensorType stored = type;
  QMILL_ASSIGN_OR_RETURN(stored.scalar, StoredType(table->type()));
  QMILL_ASSIGN_OR_RETURN(Tensor tensor, Tensor::FromBytes(stored, data));
  if (stored == type) return tensor;
  return Tensor::FromFloats(type, tensor.ToFloats());
}

absl::StatusOr<Attributes> NodeRecord::ReadCustomOptions() const {
  Attributes attributes;
  if (LengthOf(table->custom_options()) == 0) return attributes;
  // A copy, for its alignment.
  const std::vector<uint8_t> bytes(table->custom_options()->begin(),
                                   table->custom_options()->end());
  QMILL_REQUIRE(flexbuffers::VerifyBuffer(bytes.data(), bytes.size()) &&
                    flexbuffers::GetRoot(bytes).IsMap(),
                "its options are not a FlexBuffers map");
  const flexbuffers::Map map = flexbuffers::GetRoot(bytes).AsMap();
  QMILL_REQUIRE(map.Keys().size() == map.size(), "its options are damaged");
  for (size_t i = 0; i < map.size(); ++i) {
    const std::string key = map.Keys()[i].AsKey();
    absl::StatusOr<Attribute> value = ReadOption(map.Values()[i]);
    if (!value.ok()) return InContext(value.status(), "option '", key, "'");
    attributes[key] = *std::move(value);
  }
  return attributes;
}

absl::StatusOr<SourceModel> ParseModel(absl::string_view bytes,
                                       const ReadOptions& options) {
  const auto* data = reinterpret_cast<const uint8_t*>(bytes.data());
  QMILL_REQUIRE(bytes.size() >= 8 && schema::ModelBufferHasIdentifier(data),
                "this is not a TFLite file");
  auto verifier = VerifierOf(bytes);
  QMILL_REQUIRE(schema::VerifyModelBuffer(verifier),
                "the file is damaged or cut short");
  const schema::Model& model = *schema::GetModel(data);
  QMILL_REQUIRE(model.version() == kFormatVersion, "TFLite format version ",
                model.version(), " is not supported; expected ",
                kFormatVersion);
  QMILL_REQUIRE(LengthOf(model.subgraphs()) > 0,
                "the file is damaged: it has no graph");
  QMILL_ASSIGN_OR_RETURN(const schema::Signature* signature,
                         ChooseSignature(model, options));
  const schema::Subgraph& graph =
      *model.subgraphs()->Get(signature != nullptr ? signature->subgraph() : 0);
  QMILL_RETURN_IF_ERROR(CheckSize(model, graph, bytes));
  absl::StatusOr<SourceModel> source = ReadSubgraph(model, graph, bytes);
  if (!source.ok()) return InContext(source.status(), "the file is damaged");
  QMILL_REQUIRE(!source->outputs.empty(),
                "the file is damaged: its graph has no outputs");
  if (signature != nullptr) ReadPortNames(*signature, *source);
  ReadMetadata(model, bytes, options, source->notes);
  return source;
}

}  // namespace qmill::tflite_import
