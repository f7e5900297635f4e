#ifndef QMILL_SERIALIZERS_TFLITE_EXPORT_MODEL_BUILDER_H_
#define QMILL_SERIALIZERS_TFLITE_EXPORT_MODEL_BUILDER_H_

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <type_traits>
#include <vector>

#include "qmill/ir/model_notes.h"
#include "qmill/ir/tensor.h"
#include "tflite_generated.h"

namespace qmill::tflite_export {

namespace schema = tflite_import::schema;
using schema::Builtin;
using TensorId = int32_t;

// The options of an operator, which are written with the file.
struct OptionsTable {
  schema::Options kind = schema::Options::NONE;
  std::function<flatbuffers::Offset<void>(flatbuffers::FlatBufferBuilder&)>
      write;

  OptionsTable() = default;
  template <typename Table, typename... Fields>
  explicit OptionsTable(flatbuffers::Offset<Table> (*create)(
                            flatbuffers::FlatBufferBuilder&, Fields...),
                        std::type_identity_t<Fields>... fields)
      : kind(schema::OptionsTraits<Table>::enum_value),
        write([=](flatbuffers::FlatBufferBuilder& file) {
          return create(file, fields...).Union();
        }) {}
};

// A subgraph of a TFLite model, with those that it calls. What no output needs
// is not written.
class ModelBuilder {
 public:
  // The stem of the names of the tensors that follow.
  void SetName(std::string name) { name_ = std::move(name); }

  TensorId Input(const TensorType& type);
  TensorId Constant(const Tensor& value);
  TensorId Int32s(const Ints& values);
  TensorId Op(Builtin code, std::vector<TensorId> inputs, TensorType result,
              OptionsTable options = {});
  TensorId CustomOp(std::string name, std::vector<TensorId> inputs,
                    TensorType result, std::vector<uint8_t> options);
  // An IF or a WHILE. Gives the first of its results, whose ids follow one
  // another.
  TensorId Call(Builtin code, std::vector<TensorId> inputs,
                const std::vector<TensorType>& results,
                std::vector<ModelBuilder> subgraphs);
  // The same bytes in another shape or scale. Chains become one RESHAPE.
  TensorId View(TensorId x, const TensorType& type);
  TensorId Reshape(TensorId x, Shape shape);
  void Output(TensorId x, std::string name);

  const TensorType& type(TensorId x) const { return tensors_[x].type; }
  // Null unless it is a constant.
  const Tensor* constant(TensorId x) const;

  // Marks the operator that makes `x` as using a feature of that version.
  TensorId AtVersion(int version, TensorId x);
  // The operators that TFLite Micro lacks, each with a tensor that it makes.
  std::map<std::string, std::string> BeyondMicro() const;

  absl::StatusOr<std::string> Serialize(const ModelNotes& notes) const;

 private:
  class FileWriter;

  // A tensor, and what makes it: an operator, a value, or neither for an input.
  struct Record {
    std::string name;
    TensorType type;
    std::optional<Tensor> value;
    std::optional<Builtin> code;
    std::vector<TensorId> inputs;
    OptionsTable options;
    std::string custom_name;
    std::vector<uint8_t> custom_options;
    int version = 1;
    // Of the operator. Those after the first have it as their one input.
    int results = 1;
    std::vector<ModelBuilder> subgraphs;
  };

  TensorId Add(Record record);
  TensorId Copy(TensorId x, const TensorType& type);
  // The type of the data that an operator works on.
  ScalarType DataType(Builtin code, const std::vector<TensorId>& inputs) const {
    return type(inputs[code == Builtin::SELECT_V2 ? 1 : 0]).scalar;
  }
  TensorId InFloat(Builtin code, std::vector<TensorId> inputs,
                   const TensorType& result, OptionsTable options);
  std::vector<TensorId> LiveTensors() const;

  std::string name_;
  std::deque<Record> tensors_;
  std::vector<TensorId> inputs_;
  std::vector<TensorId> outputs_;
};

}  // namespace qmill::tflite_export

#endif  // QMILL_SERIALIZERS_TFLITE_EXPORT_MODEL_BUILDER_H_
