#ifndef QMILL_SERIALIZERS_TFLITE_SOURCE_NODE_H_
#define QMILL_SERIALIZERS_TFLITE_SOURCE_NODE_H_

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "qmill/ir/builder.h"
#include "source_model.h"

namespace qmill::tflite_import {

inline bool HasScale(const TensorType& type) {
  return !type.quantization.empty();
}

// A TFLite operator as its converter sees it. What it builds from constants
// alone is folded at once, so that shape arithmetic ends as constants.
class SourceNode {
 public:
  // An input that is left out is null.
  SourceNode(const SourceModel& model, const NodeRecord& record,
             std::vector<const Node*> inputs, std::vector<TensorType> outputs,
             GraphBuilder& builder)
      : model_(model),
        record_(record),
        inputs_(std::move(inputs)),
        outputs_(std::move(outputs)),
        builder_(builder) {}

  const NodeRecord& record() const { return record_; }
  SourceNode With(std::vector<const Node*> inputs) const {
    return {model_, record_, std::move(inputs), outputs_, builder_};
  }
  // A step of this node, which builds in `builder` and gives that type.
  SourceNode Step(const TensorType& output, GraphBuilder& builder) const {
    return {model_,
            record_,
            {},
            {{output.scalar, {}, output.quantization}},
            builder};
  }
  const TensorRecord& tensor(int64_t index) const {
    return model_.tensors[index];
  }
  // A table of defaults, if the operator has none of this kind.
  template <typename Table>
  const Table& options() const {
    const Table* table = record_.table->options_as<Table>();
    return table != nullptr ? *table : *static_cast<const Table*>(EmptyTable());
  }

  const std::vector<const Node*>& inputs() const { return inputs_; }
  // Null if it is left out. The importer has checked the required ones.
  const Node* input(size_t i) const {
    return i < inputs_.size() ? inputs_[i] : nullptr;
  }
  const Shape& shape(size_t i = 0) const { return inputs_[i]->shape(); }
  int64_t rank(size_t i = 0) const { return std::ssize(shape(i)); }
  const Quantization& quantization(size_t i = 0) const {
    return inputs_[i]->tensor().quantization;
  }
  // The input in floats, if it has a scale.
  NodeOr Real(size_t i) { return Dequantize(input(i)); }
  // The numbers of a constant input, each of 32 bits. A `count` that is not
  // negative is checked.
  absl::StatusOr<Ints> List(size_t i, int64_t count = -1) const;
  // A constant input that is one axis, of a tensor with this rank.
  absl::StatusOr<int64_t> Axis(size_t i, int64_t rank) const;

  // The scalar type and scale that the file gives an output. Its shape is left
  // empty, as --shape may change it.
  const TensorType& output(size_t i = 0) const { return outputs_[i]; }
  int64_t output_count() const { return std::ssize(outputs_); }
  // Whether the output and the first `count` inputs are integers of one type,
  // each with one scale.
  bool IsQuantized(size_t count = 1) const;

  GraphBuilder& builder() { return builder_; }
  NodeOr Add(NodeSpec spec);
  NodeOr Op(std::string op, std::initializer_list<NodeOr> operands,
            Attributes attributes = {});
  NodeOr Constant(Tensor value) { return builder_.Constant(std::move(value)); }
  NodeOr Scalar(float value) {
    return Constant(Tensor::FromFloats({}, {value}));
  }
  NodeOr Cast(const NodeOr& x, ScalarType to);
  NodeOr Reshape(const NodeOr& x, Shape shape);
  NodeOr Transpose(const NodeOr& x, Ints permutation);
  // Takes `size` elements of one axis, from `begin` on.
  NodeOr Slice(const NodeOr& x, int64_t axis, int64_t begin, int64_t size,
               int64_t step = 1);
  // Picks these indices of one axis.
  NodeOr Gather(const NodeOr& x, int64_t axis, const Ints& indices);
  // Pads with the value that stands for 0.
  NodeOr Pad(const NodeOr& x, Ints before, Ints after);
  NodeOr Dequantize(const NodeOr& x);
  // The same stored numbers under other scales.
  NodeOr Relabel(const NodeOr& x, const Quantization& quantization);
  // Gives a converter's result the type of an output: floats are quantized, and
  // integers take its scale as they are, which is what TFLite's kernels do.
  NodeOr AsOutput(const NodeOr& x, size_t i = 0);

 private:
  static const void* EmptyTable();

  const SourceModel& model_;
  const NodeRecord& record_;
  std::vector<const Node*> inputs_;
  std::vector<TensorType> outputs_;
  GraphBuilder& builder_;
};

// An axis that may count from the end, as one from the start.
absl::StatusOr<int64_t> NormalizeAxis(int64_t axis, int64_t rank);

absl::StatusOr<Range> FusedBounds(schema::Activation activation);

// Applies a fused activation to floats, plain integers, or integers in the
// scale of the output.
NodeOr Activated(SourceNode& node, const NodeOr& x,
                 schema::Activation activation);

struct Converter {
  size_t required_inputs;
  // Gives the node's output, or a tuple of its outputs, for AsOutput.
  std::function<NodeOr(SourceNode&)> convert;
  // The inputs that are variables. Their new values follow the outputs.
  Ints updates = {};
};
using Converters = std::map<std::string, Converter>;

void AddDetectionConverter(Converters& converters);
void AddLayerConverters(Converters& converters);
void AddMathConverters(Converters& converters);
void AddRecurrentConverters(Converters& converters);
void AddReductionConverters(Converters& converters);
void AddShapeConverters(Converters& converters);

}  // namespace qmill::tflite_import

#endif  // QMILL_SERIALIZERS_TFLITE_SOURCE_NODE_H_
