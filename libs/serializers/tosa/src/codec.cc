// Programs to and from bytes. The schemas drive the attribute tables.

#include <algorithm>
#include <array>
#include <cstring>

#include "common/flatbuffer_limits.h"
#include "container_generated.h"
#include "program.h"
#include "v0_80_generated.h"
#include "v1_0_generated.h"

namespace qmill::tosa {
namespace {

namespace fb = flatbuffers;

// By ScalarType. No file holds int64 tensors, but shapes are such.
constexpr std::array<absl::string_view, 11> kElementNames = {
    "BOOL",  "INT4",  "INT8", "UINT8", "INT16", "INT32",
    "INT48", "SHAPE", "FP16", "BF16",  "FP32"};

// The enums of one version. Each counts from 0, without gaps.
struct Schema {
  const fb::TypeTable* elements;
  const fb::TypeTable* operators;
  const fb::TypeTable* attributes;
};

Schema SchemaOf(Version version) {
  if (version == Version::kV080) {
    return {v0_80::ElementTypeTable(), v0_80::OpTypeTable(),
            v0_80::AttributesTypeTable()};
  }
  return {v1_0::ElementTypeTable(), v1_0::AttributesTypeTable(),
          v1_0::AttributesTypeTable()};
}

// 0 if the enum has no such name.
uint32_t NumberOf(const fb::TypeTable* table, absl::string_view name) {
  const char* const* end = table->names + table->num_elems;
  const char* const* it = std::find(table->names, end, name);
  return it == end ? 0 : it - table->names;
}

std::string NameAt(const fb::TypeTable* table, uint32_t number) {
  if (number >= table->num_elems) return absl::StrCat("number ", number);
  return table->names[number];
}

// The enum of a field, or the table of a union's member. Else null.
const fb::TypeTable* TypeAt(const fb::TypeTable* table, size_t i) {
  const int reference = table->type_codes[i].sequence_ref;
  return reference < 0 ? nullptr : table->type_refs[reference]();
}

// The member of the version's union that an operator has, or 0.
uint32_t AttributesKindOf(Version version, const std::string& op) {
  const fb::TypeTable* kinds = SchemaOf(version).attributes;
  if (const uint32_t own = NumberOf(kinds, op)) return own;
  if (op.ends_with("POOL2D")) return NumberOf(kinds, "Pool");
  if (op.ends_with("CONV2D")) return NumberOf(kinds, "Conv");
  const bool has_axis = op.starts_with("REDUCE_") || op == "ARGMAX" ||
                        op == "CONCAT" || op == "REVERSE";
  return has_axis ? NumberOf(kinds, "Axis") : 0;
}

bool StoresAsFloat32(Version version, ScalarType scalar) {
  return version == Version::kV080 && scalar == ScalarType::kBfloat16;
}

constexpr int kInt48Bytes = 6;

std::string Pack(Version version, const Tensor& data) {
  if (StoresAsFloat32(version, data.scalar())) {
    return std::string(
        Tensor::FromFloats({.shape = data.shape()}, data.ToFloats()).bytes());
  }
  std::string bytes;
  if (data.scalar() == ScalarType::kInt4) {
    bytes.resize((data.size() + 1) / 2);
    for (int64_t i = 0; i < data.size(); ++i) {
      bytes[i / 2] |= (data.data<int8_t>()[i] & 15) << i % 2 * 4;
    }
  } else if (data.scalar() == ScalarType::kInt48) {
    for (int64_t i = 0; i < data.size(); ++i) {
      bytes.append(data.data<char>() + i * sizeof(int64_t), kInt48Bytes);
    }
  } else {
    bytes = std::string(data.bytes());
  }
  return bytes;
}

// `bytes` may be padded.
absl::StatusOr<Tensor> Unpack(Version version, const TensorType& type,
                              absl::string_view bytes) {
  const bool widened = StoresAsFloat32(version, type.scalar);
  const int bits = widened                            ? 32
                   : type.scalar == ScalarType::kBool ? 8
                                                      : BitsOf(type.scalar);
  const size_t size = (type.elements() * bits + 7) / 8;
  QMILL_REQUIRE(bytes.size() >= size, "it has ", bytes.size(),
                " bytes of data, but needs ", size);
  if (bits != 4 && bits != 48) {
    QMILL_ASSIGN_OR_RETURN(
        const Tensor stored,
        Tensor::FromBytes(widened ? TensorType{.shape = type.shape} : type,
                          bytes.substr(0, size)));
    return widened ? Tensor::FromFloats(type, stored.ToFloats()) : stored;
  }
  Ints values(type.elements());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    std::memcpy(&values[i], &bytes[i * bits / 8], (bits + 7) / 8);
    values[i] = values[i] << (64 - bits - i * bits % 8) >> (64 - bits);
  }
  return Tensor::FromInts(type, values);
}

class Encoder {
 public:
  explicit Encoder(Version version)
      : version_(version), schema_(SchemaOf(version)) {}

  absl::StatusOr<std::string> Run(const std::vector<Block>& blocks) {
    std::vector<fb::Offset<container::Region>> regions;
    for (const Block& block : blocks) {
      QMILL_ASSIGN_OR_RETURN(const auto written, WriteBlock(block));
      const auto list = out_.CreateVector(&written, 1);
      regions.push_back(
          container::CreateRegion(out_, out_.CreateString(block.name), list));
    }
    const auto version = version_ == Version::kV10
                             ? container::CreateVersion(out_, 1, 0, 0, false)
                             : container::CreateVersion(out_, 0, 80, 0, false);
    container::FinishFileBuffer(
        out_, container::CreateFileDirect(out_, version, &regions));
    return std::string(reinterpret_cast<const char*>(out_.GetBufferPointer()),
                       out_.GetSize());
  }

 private:
  fb::Offset<fb::Vector<uint8_t>> WriteBytes(const std::string& bytes) {
    out_.ForceVectorAlignment(bytes.size(), 1, 8);
    return out_.CreateVector(reinterpret_cast<const uint8_t*>(bytes.data()),
                             bytes.size());
  }

  template <typename T>
  fb::Offset<fb::Vector<T>> WriteList(const Ints& list) {
    return out_.CreateVector(std::vector<T>(list.begin(), list.end()));
  }

  // The string or vector of a field; null for a number.
  fb::Offset<void> WriteContent(fb::TypeCode code, const Operator& op,
                                const char* name) {
    if (code.base_type == fb::ET_STRING) {
      return out_.CreateString(op.Text(name)).Union();
    }
    if (code.is_repeating == 0) return {};
    if (code.base_type == fb::ET_UCHAR)
      return WriteBytes(op.Text(name)).Union();
    return code.base_type == fb::ET_SHORT
               ? WriteList<int16_t>(op.Get<Ints>(name)).Union()
               : WriteList<int32_t>(op.Get<Ints>(name)).Union();
  }

  fb::uoffset_t WriteAttributes(const fb::TypeTable* table,
                                const Operator& op) {
    std::vector<fb::Offset<void>> contents(table->num_elems);
    for (size_t i = 0; i < table->num_elems; ++i) {
      contents[i] = WriteContent(table->type_codes[i], op, table->names[i]);
    }
    const fb::uoffset_t start = out_.StartTable();
    for (size_t i = 0; i < table->num_elems; ++i) {
      const fb::voffset_t field = fb::FieldIndexToOffset(i);
      const char* name = table->names[i];
      if (!contents[i].IsNull()) {
        out_.AddOffset(field, contents[i]);
      } else if (const fb::TypeTable* choices = TypeAt(table, i)) {
        out_.AddElement<uint32_t>(field, NumberOf(choices, op.Text(name)), 0);
      } else if (table->type_codes[i].base_type == fb::ET_BOOL) {
        out_.AddElement<uint8_t>(field, op.Int(name), 0);
      } else {
        out_.AddElement<int32_t>(field, op.Int(name), 0);
      }
    }
    return out_.EndTable(start);
  }

  absl::StatusOr<fb::Offset<container::Operator>> WriteOperator(
      const Operator& op) {
    const uint32_t number = NumberOf(schema_.operators, op.op);
    QMILL_REQUIRE(number != 0, op.origin, ": TOSA ", NameOf(version_),
                  " has no ", op.op, "; change --tosa-version");
    const uint32_t kind = AttributesKindOf(version_, op.op);
    const fb::uoffset_t attributes =
        kind == 0 ? 0 : WriteAttributes(TypeAt(schema_.attributes, kind), op);
    const auto inputs = out_.CreateVectorOfStrings(op.inputs);
    const auto outputs = out_.CreateVectorOfStrings(op.outputs);
    return container::CreateOperator(out_, number, kind, attributes, inputs,
                                     outputs);
  }

  uint32_t ElementOf(ScalarType scalar) const {
    // In 1.0 the flags of RESCALE alone say that bytes are unsigned.
    if (version_ == Version::kV10 && scalar == ScalarType::kUint8) {
      scalar = ScalarType::kInt8;
    }
    return NumberOf(schema_.elements,
                    kElementNames[static_cast<size_t>(scalar)]);
  }

  absl::StatusOr<fb::Offset<container::Block>> WriteBlock(const Block& block) {
    constexpr size_t kMaxBytes = size_t{7} << 28;
    std::vector<fb::Offset<container::Tensor>> tensors;
    std::vector<fb::Offset<container::ConstantShape>> shapes;
    for (const auto& [name, type, data] : block.tensors) {
      const std::string bytes = data ? Pack(version_, *data) : "";
      QMILL_REQUIRE(out_.GetSize() + bytes.size() <= kMaxBytes,
                    "the constants are over the limit of 1.75 GiB");
      const auto content = data ? WriteBytes(bytes) : 0;
      const auto label = out_.CreateString(name);
      if (type.scalar == ScalarType::kInt64) {
        shapes.push_back(container::CreateConstantShape(
            out_, label, type.elements(), content));
      } else {
        tensors.push_back(
            container::CreateTensor(out_, label, WriteList<int32_t>(type.shape),
                                    ElementOf(type.scalar), content));
      }
    }
    std::vector<fb::Offset<container::Operator>> operators;
    for (const Operator& op : block.operators) {
      QMILL_ASSIGN_OR_RETURN(operators.emplace_back(), WriteOperator(op));
    }
    const auto strings = [&](const std::vector<std::string>& names) {
      std::vector<fb::Offset<fb::String>> written(names.size());
      std::ranges::transform(names, written.begin(), [&](const auto& name) {
        return out_.CreateString(name);
      });
      return written;
    };
    const auto inputs = strings(block.inputs);
    const auto outputs = strings(block.outputs);
    return container::CreateBlockDirect(
        out_, block.name.c_str(), &operators, &tensors, &inputs, &outputs,
        version_ == Version::kV10 ? &shapes : nullptr);
  }

  Version version_;
  Schema schema_;
  fb::FlatBufferBuilder out_;
};

// The elements of a vector that may be absent.
template <typename Result, typename T>
std::vector<Result> ListOf(const fb::Vector<T>* vector) {
  if (vector == nullptr) return {};
  return {vector->begin(), vector->end()};
}

template <typename T>
std::vector<const T*> TablesOf(const fb::Vector<fb::Offset<T>>* vector) {
  return ListOf<const T*>(vector);
}

class Decoder {
 public:
  Decoder(Version version, absl::string_view bytes, fb::Verifier& verifier)
      : version_(version),
        schema_(SchemaOf(version)),
        verifier_(verifier),
        file_bytes_(std::ssize(bytes)) {}

  absl::StatusOr<Block> ReadBlock(const container::Block& source) {
    nodes_ += fb::VectorLength(source.operators());
    QMILL_RETURN_IF_ERROR(CheckNodeCount(nodes_));
    Block block{.name = Text(source.name()),
                .inputs = Texts(source.inputs()),
                .outputs = Texts(source.outputs())};
    for (const container::Tensor* tensor : TablesOf(source.tensors())) {
      QMILL_RETURN_IF_ERROR(Declare(
          block, Text(tensor->name()), NameAt(schema_.elements, tensor->type()),
          List(tensor->shape()), Text(tensor->data())));
    }
    for (const container::ConstantShape* shape : TablesOf(source.shapes())) {
      QMILL_RETURN_IF_ERROR(Declare(block, Text(shape->name()), "SHAPE",
                                    {shape->rank()}, Text(shape->data())));
    }
    for (const container::Operator* op : TablesOf(source.operators())) {
      QMILL_ASSIGN_OR_RETURN(block.operators.emplace_back(), ReadOperator(*op));
    }
    QMILL_RETURN_IF_ERROR(CheckBudget());
    QMILL_RETURN_IF_ERROR(FromFileForm(version_, block));
    return block;
  }

 private:
  template <typename T>
  bool Afford(const fb::Vector<T>* vector) {
    copied_bytes_ += BytesOf(vector);
    return vector != nullptr && CheckBudget().ok();
  }
  absl::Status CheckBudget() const {
    return CheckExpansion(copied_bytes_, file_bytes_);
  }
  template <typename T>
  std::string Text(const fb::Vector<T>* bytes) {
    if (!Afford(bytes)) return "";
    return {reinterpret_cast<const char*>(bytes->Data()), bytes->size()};
  }
  template <typename T>
  Ints List(const fb::Vector<T>* numbers) {
    return Afford(numbers) ? ListOf<int64_t>(numbers) : Ints();
  }
  std::vector<std::string> Texts(
      const fb::Vector<fb::Offset<fb::String>>* strings) {
    std::vector<std::string> texts;
    if (!Afford(strings)) return texts;
    for (const fb::String* text : *strings) texts.push_back(Text(text));
    return texts;
  }

  absl::Status Declare(Block& block, const std::string& name,
                       const std::string& element, Shape shape,
                       const std::string& bytes) {
    QMILL_RETURN_IF_ERROR(CheckBudget());
    const std::string context = absl::StrCat("tensor '", name, "'");
    const auto* it = std::ranges::find(kElementNames, element);
    QMILL_REQUIRE(it != kElementNames.end(), context, ": type ", element,
                  " is not supported");
    Declaration tensor{name,
                       {static_cast<ScalarType>(it - kElementNames.begin()),
                        std::move(shape)}};
    QMILL_RETURN_IF_ERROR(InContext(tensor.type.Validate(), context));
    if (!bytes.empty() || tensor.type.elements() == 0) {
      const auto data = Unpack(version_, tensor.type, bytes);
      if (!data.ok()) return InContext(data.status(), context);
      tensor.data = *data;
    }
    block.tensors.push_back(std::move(tensor));
    return absl::OkStatus();
  }

  Attribute ReadField(const fb::TypeTable* table, size_t i,
                      const fb::Table& source) {
    const fb::voffset_t field = fb::FieldIndexToOffset(i);
    const fb::TypeCode code = table->type_codes[i];
    if (const fb::TypeTable* choices = TypeAt(table, i)) {
      return NameAt(choices, source.GetField<uint32_t>(field, 0));
    }
    if (code.base_type == fb::ET_STRING || code.base_type == fb::ET_UCHAR) {
      return Text(source.GetPointer<const fb::Vector<char>*>(field));
    }
    if (code.base_type == fb::ET_BOOL) {
      return int64_t{source.GetField<uint8_t>(field, 0) != 0};
    }
    if (code.is_repeating == 0) {
      return int64_t{source.GetField<int32_t>(field, 0)};
    }
    return code.base_type == fb::ET_SHORT
               ? List(source.GetPointer<const fb::Vector<int16_t>*>(field))
               : List(source.GetPointer<const fb::Vector<int32_t>*>(field));
  }

  absl::StatusOr<Operator> ReadOperator(const container::Operator& source) {
    Operator op{.op = NameAt(schema_.operators, source.op()),
                .inputs = Texts(source.inputs()),
                .outputs = Texts(source.outputs())};
    op.origin =
        absl::StrCat(op.op, " '", op.outputs.empty() ? "" : op.outputs[0], "'");
    const uint8_t kind = AttributesKindOf(version_, op.op);
    const void* table = source.attributes();
    if (kind == 0 || table == nullptr) return op;
    QMILL_REQUIRE(
        source.attributes_kind() == kind &&
            (version_ == Version::kV10
                 ? VerifyAttributes(verifier_, table, v1_0::Attributes{kind})
                 : VerifyAttributes(verifier_, table, v0_80::Attributes{kind})),
        op.origin, ": its attributes are damaged, or of another operator");
    const fb::TypeTable* fields = TypeAt(schema_.attributes, kind);
    for (size_t i = 0; i < fields->num_elems; ++i) {
      op.attributes[fields->names[i]] =
          ReadField(fields, i, *static_cast<const fb::Table*>(table));
    }
    return op;
  }

  Version version_;
  Schema schema_;
  fb::Verifier& verifier_;
  int64_t file_bytes_;
  int64_t copied_bytes_ = 0;
  int64_t nodes_ = 0;
};

}  // namespace

absl::StatusOr<std::string> Encode(Program program) {
  for (Block& block : program.blocks) ToFileForm(program.version, block);
  return Encoder(program.version).Run(program.blocks);
}

absl::StatusOr<Program> Decode(absl::string_view bytes) {
  auto verifier = VerifierOf(bytes);
  QMILL_REQUIRE(container::VerifyFileBuffer(verifier),
                "not a TOSA flatbuffer, or a damaged one");
  const container::File& file = *container::GetFile(bytes.data());
  const int major = file.version()->major_number();
  const int minor = file.version()->minor_number();
  // A later 1.x only adds types and operators, which are refused by number.
  QMILL_REQUIRE(major == 1 || (major == 0 && minor == 80), "TOSA ", major, ".",
                minor, " is not supported, only 1.0 and 0.80");
  Program program{major == 1 ? Version::kV10 : Version::kV080};
  Decoder decoder(program.version, bytes, verifier);
  for (const container::Region* region : TablesOf(file.regions())) {
    for (const container::Block* block : TablesOf(region->blocks())) {
      QMILL_ASSIGN_OR_RETURN(program.blocks.emplace_back(),
                             decoder.ReadBlock(*block));
    }
  }
  QMILL_REQUIRE(!program.blocks.empty(), "the file has no block");
  const auto main = std::ranges::find(program.blocks, "main", &Block::name);
  if (main != program.blocks.end())
    std::iter_swap(program.blocks.begin(), main);
  return program;
}

}  // namespace qmill::tosa
