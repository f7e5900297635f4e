#ifndef QMILL_SERIALIZERS_TFLITE_SOURCE_MODEL_H_
#define QMILL_SERIALIZERS_TFLITE_SOURCE_MODEL_H_

#include <cstring>
#include <functional>
#include <string>
#include <vector>

#include "qmill/ir/attribute.h"
#include "qmill/ir/format.h"
#include "qmill/ir/model_notes.h"
#include "tflite_generated.h"

// One subgraph of a TFLite file, with every index checked. It points into
// the bytes of the file.
namespace qmill::tflite_import {

// Empty if the vector is absent.
template <typename T>
Ints ToInts(const flatbuffers::Vector<T>* vector) {
  Ints values(vector != nullptr ? vector->size() : 0);
  for (size_t i = 0; i < values.size(); ++i) {
    // The verifier does not check that 64-bit elements are aligned.
    T value;
    std::memcpy(&value, vector->Data() + i * sizeof(T), sizeof(T));
    values[i] = flatbuffers::EndianScalar(value);
  }
  return values;
}

// Its type and value are read on demand, so that a tensor which is not imported
// cannot fail.
struct TensorRecord {
  std::string name;
  const schema::Tensor* table;
  absl::string_view data;

  // Every floating-point type becomes float32, and int4 becomes int8. Only 8-
  // and 16-bit integers keep their scales: no operator reads those of a bias.
  absl::StatusOr<TensorType> ReadType() const;
  absl::StatusOr<Tensor> ReadValue() const;
  // Of any integer type.
  absl::StatusOr<Quantization> ReadScales() const;
};

struct NodeRecord {
  std::string op;  // "CONV_2D", or the name of a custom operator.
  bool is_custom = false;
  Ints inputs;  // -1 is an input left out.
  Ints outputs;
  const schema::Operator* table;

  // The entries of a custom operator's FlexBuffers map.
  absl::StatusOr<Attributes> ReadCustomOptions() const;
};

struct SourceModel {
  std::vector<TensorRecord> tensors;
  std::vector<NodeRecord> nodes;
  Ints inputs;
  Ints outputs;
  ModelNotes notes;
  // Another subgraph of the same file.
  std::function<absl::StatusOr<SourceModel>(int64_t index)> subgraph;
};

// The subgraph of `options.signature`, or else the default one.
absl::StatusOr<SourceModel> ParseModel(absl::string_view bytes,
                                       const ReadOptions& options);

}  // namespace qmill::tflite_import

#endif  // QMILL_SERIALIZERS_TFLITE_SOURCE_MODEL_H_
