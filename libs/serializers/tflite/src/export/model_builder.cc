#include "export/model_builder.h"

#include <algorithm>
#include <map>

#include "common/unique_names.h"
#include "export/runtimes.h"

namespace qmill::tflite_export {
namespace {

template <typename Table>
using Offsets = std::vector<flatbuffers::Offset<Table>>;

schema::Element ElementOf(ScalarType type) {
  using enum schema::Element;
  // In the order of ScalarType. int4 and int48 are as wide as in memory.
  constexpr schema::Element kElements[] = {BOOL,    INT8,     INT8,   UINT8,
                                           INT16,   INT32,    INT64,  INT64,
                                           FLOAT16, BFLOAT16, FLOAT32};
  return kElements[static_cast<int>(type)];
}

}  // namespace

TensorId ModelBuilder::Add(Record record) {
  record.name = name_;
  tensors_.push_back(std::move(record));
  return static_cast<TensorId>(tensors_.size() - 1);
}

TensorId ModelBuilder::Input(const TensorType& type) {
  return inputs_.emplace_back(Add({.type = type}));
}

TensorId ModelBuilder::Constant(const Tensor& value) {
  return Add({.type = value.type(), .value = value});
}

TensorId ModelBuilder::Int32s(const Ints& values) {
  return Constant(
      Tensor::FromInts({ScalarType::kInt32, {std::ssize(values)}}, values));
}

TensorId ModelBuilder::Op(Builtin code, std::vector<TensorId> inputs,
                          TensorType result, OptionsTable options) {
  using enum Builtin;
  Record record{.type = std::move(result),
                .code = code,
                .inputs = std::move(inputs),
                .options = std::move(options)};
  if (code == CUSTOM) return Add(std::move(record));
  const ScalarType data = DataType(code, record.inputs);
  const bool only_picks = code == GATHER || code == REDUCE_MAX ||
                          code == REDUCE_MIN || code == TRANSPOSE ||
                          code == DEPTH_TO_SPACE || code == SELECT_V2;
  if (only_picks && !MicroHas(code, data) &&
      (data == ScalarType::kInt16 || data == ScalarType::kBool)) {
    return InFloat(code, std::move(record.inputs), record.type,
                   std::move(record.options));
  }
  record.version =
      VersionFor(code, code == QUANTIZE ? record.type.scalar : data);
  if (code == CAST)
    record.version =
        std::max(record.version, VersionFor(code, record.type.scalar));
  const bool is_deep = record.type.rank() > 4;
  if (is_deep && code == TRANSPOSE)
    record.version = std::max(record.version, 4);
  if (is_deep &&
      (code == SUB || code == MAXIMUM || code == MINIMUM || code == DIV) &&
      type(record.inputs[0]).shape != type(record.inputs[1]).shape) {
    record.version = std::max(record.version, code == DIV ? 2 : 3);
  }
  return Add(std::move(record));
}

// Floats hold the stored numbers exactly, and every runtime can pick floats.
TensorId ModelBuilder::InFloat(Builtin code, std::vector<TensorId> inputs,
                               const TensorType& result, OptionsTable options) {
  const bool selects = code == Builtin::SELECT_V2;
  for (TensorId& x :
       absl::MakeSpan(inputs).subspan(selects ? 1 : 0, selects ? 2 : 1)) {
    const TensorType real{.shape = type(x).shape};
    x = constant(x) != nullptr
            ? Constant(Tensor::FromFloats(real, constant(x)->ToFloats()))
            : Op(Builtin::CAST, {x}, real);
  }
  return Op(Builtin::CAST,
            {Op(code, std::move(inputs), {.shape = result.shape},
                std::move(options))},
            result);
}

TensorId ModelBuilder::AtVersion(int version, TensorId x) {
  tensors_[x].version = std::max(tensors_[x].version, version);
  return x;
}

std::vector<TensorId> ModelBuilder::LiveTensors() const {
  std::vector<bool> needed(tensors_.size());
  for (const TensorId id : inputs_) needed[id] = true;
  for (const TensorId id : outputs_) needed[id] = true;
  std::vector<TensorId> live;
  for (auto id = static_cast<TensorId>(needed.size()); id-- > 0;) {
    if (!needed[id]) continue;
    live.push_back(id);
    for (const TensorId x : tensors_[id].inputs) needed[x] = true;
    for (TensorId x = id + 1; x < id + tensors_[id].results; ++x) {
      if (!needed[x]) live.push_back(x);
    }
  }
  std::ranges::sort(live);
  return live;
}

std::map<std::string, std::string> ModelBuilder::BeyondMicro() const {
  std::map<std::string, std::string> lacking;
  for (const TensorId id : LiveTensors()) {
    const Record& record = tensors_[id];
    for (const ModelBuilder& subgraph : record.subgraphs)
      lacking.merge(subgraph.BeyondMicro());
    if (!record.code || record.code == Builtin::CUSTOM ||
        !record.subgraphs.empty())
      continue;
    const Builtin code = *record.code;
    const bool changes_type = code == Builtin::CAST ||
                              code == Builtin::ARG_MAX ||
                              code == Builtin::ARG_MIN;
    for (const ScalarType type :
         {DataType(code, record.inputs),
          changes_type ? record.type.scalar : DataType(code, record.inputs)}) {
      if (MicroHas(code, type)) continue;
      lacking.emplace(
          absl::StrCat(schema::EnumNameBuiltin(code), " with ", NameOf(type)),
          record.name);
    }
  }
  return lacking;
}

TensorId ModelBuilder::CustomOp(std::string name, std::vector<TensorId> inputs,
                                TensorType result,
                                std::vector<uint8_t> options) {
  const TensorId id = Op(Builtin::CUSTOM, std::move(inputs), std::move(result));
  tensors_[id].custom_name = std::move(name);
  tensors_[id].custom_options = std::move(options);
  return id;
}

TensorId ModelBuilder::Call(Builtin code, std::vector<TensorId> inputs,
                            const std::vector<TensorType>& results,
                            std::vector<ModelBuilder> subgraphs) {
  const TensorId first = Add({.type = results[0],
                              .code = code,
                              .inputs = std::move(inputs),
                              .results = static_cast<int>(results.size()),
                              .subgraphs = std::move(subgraphs)});
  for (size_t i = 1; i < results.size(); ++i)
    Add({.type = results[i], .inputs = {first}});
  return first;
}

TensorId ModelBuilder::Copy(TensorId x, const TensorType& type) {
  return Op(Builtin::RESHAPE, {x, Int32s(type.shape)}, type);
}

TensorId ModelBuilder::View(TensorId x, const TensorType& type) {
  if (tensors_[x].type == type) return x;
  if (const Tensor* value = constant(x)) return Constant(value->View(type));
  if (tensors_[x].code == Builtin::RESHAPE) x = tensors_[x].inputs[0];
  return tensors_[x].type == type ? x : Copy(x, type);
}

TensorId ModelBuilder::Reshape(TensorId x, Shape shape) {
  return View(x, {type(x).scalar, std::move(shape), type(x).quantization});
}

void ModelBuilder::Output(TensorId x, std::string name) {
  // A tensor has one name, so an output may need one of its own.
  const bool is_taken =
      !tensors_[x].code || std::ranges::count(outputs_, x) > 0;
  if (is_taken) x = Copy(x, type(x));
  tensors_[x].name = std::move(name);
  outputs_.push_back(x);
}

const Tensor* ModelBuilder::constant(TensorId x) const {
  return tensors_[x].value ? &*tensors_[x].value : nullptr;
}

// Writes one subgraph. That of the outermost also writes the file around it.
class ModelBuilder::FileWriter {
 public:
  // What all subgraphs add to.
  struct File {
    flatbuffers::FlatBufferBuilder bytes;
    Offsets<schema::Subgraph> graphs;
    // Buffer 0 is the empty one, of every tensor that is not a constant.
    Offsets<schema::Buffer> buffers = {schema::CreateBuffer(bytes)};
    Offsets<schema::OperatorCode> codes;
    std::map<absl::string_view, uint32_t> buffer_of;
    std::map<std::tuple<Builtin, int, std::string>, uint32_t> code_of;
  };

  FileWriter(const ModelBuilder& model, File& all)
      : model_(model),
        all_(all),
        file_(all.bytes),
        names_(model.tensors_.size()),
        indices_(model.tensors_.size()) {}

  // Gives its index.
  absl::StatusOr<int32_t> WriteSubgraph() {
    const auto index = static_cast<int32_t>(all_.graphs.size());
    all_.graphs.emplace_back();
    const std::vector<TensorId> live = model_.LiveTensors();
    NameTensors(live);
    for (size_t i = 0; i < live.size(); ++i)
      indices_[live[i]] = static_cast<int32_t>(i);
    Offsets<schema::Tensor> tensors;
    Offsets<schema::Operator> operators;
    for (const TensorId id : live) {
      const Record& record = model_.tensors_[id];
      constexpr int64_t kLargestFile = (int64_t{1} << 31) - (1 << 26);
      QMILL_REQUIRE(file_.GetSize() + (record.value ? record.type.bytes() : 0) <
                        kLargestFile,
                    "the weights are over TFLite's limit of 2 GiB");
      tensors.push_back(WriteTensor(id));
      if (!record.code) continue;
      QMILL_ASSIGN_OR_RETURN(const OptionsTable options, OptionsOf(record));
      operators.push_back(WriteOperator(id, options));
    }
    const auto inputs = Indices(model_.inputs_);
    const auto outputs = Indices(model_.outputs_);
    all_.graphs[index] = schema::CreateSubgraphDirect(
        file_, &tensors, &inputs, &outputs, &operators,
        index == 0 ? "main" : absl::StrCat("graph", index).c_str());
    return index;
  }

  absl::StatusOr<std::string> Write(const ModelNotes& notes) {
    QMILL_RETURN_IF_ERROR(WriteSubgraph().status());
    const auto input_names = WriteNames(model_.inputs_, notes.input_names);
    const auto output_names = WriteNames(model_.outputs_, notes.output_names);
    const Offsets<schema::Signature> signatures = {
        schema::CreateSignatureDirect(file_, &input_names, &output_names,
                                      notes.signature.empty()
                                          ? "serving_default"
                                          : notes.signature.c_str())};
    Offsets<schema::Metadata> metadata;
    for (const auto& [name, bytes] : notes.metadata)
      metadata.push_back(schema::CreateMetadataDirect(file_, name.c_str(),
                                                      WriteBuffer(bytes)));
    constexpr uint32_t kFormatVersion = 3;
    schema::FinishModelBuffer(
        file_, schema::CreateModelDirect(file_, kFormatVersion, &all_.codes,
                                         &all_.graphs, "qmill", &all_.buffers,
                                         metadata.empty() ? nullptr : &metadata,
                                         &signatures));
    return std::string(reinterpret_cast<const char*>(file_.GetBufferPointer()),
                       file_.GetSize());
  }

 private:
  // From the end, so that a node's name goes to the last of its tensors.
  void NameTensors(std::vector<TensorId> live) {
    std::ranges::reverse(live);
    UniqueNames names;
    for (const auto& list : {model_.inputs_, model_.outputs_, live}) {
      for (const TensorId id : list) {
        if (names_[id].empty()) {
          names_[id] = names.Claim(model_.tensors_[id].name);
        }
      }
    }
  }

  std::vector<int32_t> Indices(std::vector<TensorId> ids) const {
    for (TensorId& id : ids) id = indices_[id];
    return ids;
  }

  Offsets<schema::NamedTensor> WriteNames(
      const std::vector<TensorId>& ids,
      const std::map<std::string, std::string>& given) {
    Offsets<schema::NamedTensor> names;
    for (const TensorId id : ids) {
      const auto it = given.find(names_[id]);
      names.push_back(schema::CreateNamedTensor(
          file_,
          file_.CreateString(it != given.end() ? it->second : names_[id]),
          indices_[id]));
    }
    return names;
  }

  uint32_t WriteBuffer(absl::string_view bytes) {
    const auto [it, is_new] =
        all_.buffer_of.emplace(bytes, all_.buffers.size());
    if (is_new) {
      constexpr size_t kAlignment = 16;
      file_.ForceVectorAlignment(bytes.size(), 1, kAlignment);
      const auto data = file_.CreateVector(
          reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
      all_.buffers.push_back(schema::CreateBuffer(file_, data));
    }
    return it->second;
  }

  flatbuffers::Offset<schema::Tensor> WriteTensor(TensorId id) {
    const Record& record = model_.tensors_[id];
    const Quantization& q = record.type.quantization;
    const std::vector<float> scales(q.scales.begin(), q.scales.end());
    const auto quantization = q.empty() ? 0
                                        : schema::CreateQuantizationDirect(
                                              file_, &scales, &q.zero_points, 0,
                                              std::max<int64_t>(q.axis, 0));
    const auto shape = file_.CreateVector(std::vector<int32_t>(
        record.type.shape.begin(), record.type.shape.end()));
    const uint32_t buffer =
        record.value ? WriteBuffer(record.value->bytes()) : 0;
    return schema::CreateTensor(file_, shape, ElementOf(record.type.scalar),
                                buffer, file_.CreateString(names_[id]),
                                quantization);
  }

  absl::StatusOr<OptionsTable> OptionsOf(const Record& record) {
    if (record.subgraphs.empty()) return record.options;
    QMILL_ASSIGN_OR_RETURN(
        const int32_t first,
        FileWriter(record.subgraphs[0], all_).WriteSubgraph());
    QMILL_ASSIGN_OR_RETURN(
        const int32_t second,
        FileWriter(record.subgraphs[1], all_).WriteSubgraph());
    return record.code == Builtin::IF
               ? OptionsTable(schema::CreateIf, first, second)
               : OptionsTable(schema::CreateWhile, first, second);
  }

  flatbuffers::Offset<schema::Operator> WriteOperator(
      TensorId id, const OptionsTable& table) {
    const Record& record = model_.tensors_[id];
    const Builtin code = *record.code;
    const bool is_custom = code == Builtin::CUSTOM;
    const auto [it, is_new] = all_.code_of.emplace(
        std::tuple(code, record.version, record.custom_name),
        all_.codes.size());
    if (is_new) {
      const Builtin short_code =
          std::min(code, Builtin::PLACEHOLDER_FOR_GREATER_OP_CODES);

      all_.codes.push_back(schema::CreateOperatorCodeDirect(
          file_, static_cast<int8_t>(short_code),
          is_custom ? record.custom_name.c_str() : nullptr, record.version,
          code));
    }
    const std::vector<int32_t> inputs = Indices(record.inputs);
    const std::vector<int32_t> outputs(indices_.begin() + id,
                                       indices_.begin() + id + record.results);
    const auto options = table.write ? table.write(file_) : 0;
    return schema::CreateOperatorDirect(
        file_, it->second, &inputs, &outputs, table.kind, options,
        is_custom ? &record.custom_options : nullptr);
  }

  const ModelBuilder& model_;
  File& all_;
  flatbuffers::FlatBufferBuilder& file_;
  std::vector<std::string> names_;  // By TensorId.
  std::vector<int32_t> indices_;    // Likewise, in the file.
};

absl::StatusOr<std::string> ModelBuilder::Serialize(
    const ModelNotes& notes) const {
  FileWriter::File file;
  return FileWriter(*this, file).Write(notes);
}

}  // namespace qmill::tflite_export
