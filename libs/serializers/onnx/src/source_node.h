#ifndef QMILL_SERIALIZERS_ONNX_SOURCE_NODE_H_
#define QMILL_SERIALIZERS_ONNX_SOURCE_NODE_H_

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "qmill/ir/builder.h"

namespace qmill::onnx_import {

// An ONNX node as its converter sees it. What it builds from constants alone
// is folded at once, so that shape arithmetic ends as constants.
class SourceNode {
 public:
  // An input that is left out is null.
  SourceNode(int64_t opset, std::vector<const Node*> inputs,
             Attributes attributes, GraphBuilder& builder)
      : opset_(opset),
        inputs_(std::move(inputs)),
        attributes_(std::move(attributes)),
        builder_(builder) {}

  int64_t opset() const { return opset_; }
  const std::vector<const Node*>& inputs() const { return inputs_; }
  // Null if it is left out. The importer has checked the required ones.
  const Node* input(size_t i) const {
    return i < inputs_.size() ? inputs_[i] : nullptr;
  }
  const Shape& shape(size_t i = 0) const { return inputs_[i]->shape(); }
  int64_t rank(size_t i = 0) const { return std::ssize(shape(i)); }
  absl::StatusOr<Tensor> ConstantInput(size_t i) const;

  const Attributes& attributes() const { return attributes_; }
  bool Has(absl::string_view name) const { return attributes_.contains(name); }
  template <typename Kind>
  Kind Get(absl::string_view name, Kind fallback = {}) const {
    const auto it = attributes_.find(name);
    const Kind* value =
        it == attributes_.end() ? nullptr : std::get_if<Kind>(&it->second);
    return value != nullptr ? *value : fallback;
  }
  int64_t Int(absl::string_view name, int64_t fallback = 0) const {
    return Get(name, fallback);
  }
  // A list that was an attribute in early opsets, and is an input in later
  // ones.
  absl::StatusOr<Ints> ListFrom(absl::string_view attribute,
                                size_t input) const;

  NodeOr Add(NodeSpec spec);
  NodeOr Op(std::string op, std::initializer_list<NodeOr> operands,
            Attributes attributes = {});
  NodeOr Constant(Tensor value) { return builder_.Constant(std::move(value)); }
  NodeOr Scalar(float value) {
    return Constant(Tensor::FromFloats({}, {value}));
  }
  NodeOr Reshape(const NodeOr& x, Shape shape);
  NodeOr Transpose(const NodeOr& x, Ints permutation);
  // From [N, C, W] or [N, C, H, W] to NHWC, and back to the rank of input 0.
  NodeOr ToNhwc(const Node* x);
  NodeOr FromNhwc(const NodeOr& x);

 private:
  int64_t opset_;
  std::vector<const Node*> inputs_;
  Attributes attributes_;
  GraphBuilder& builder_;
};

// An axis that may count from the end, as one from the start.
absl::StatusOr<int64_t> NormalizeAxis(int64_t axis, int64_t rank);

struct Converter {
  size_t required_inputs;
  // Gives the node's output, or a tuple of its outputs.
  std::function<NodeOr(SourceNode&)> convert;
};
using Converters = std::map<std::string, Converter>;

void AddMathConverters(Converters& converters);
void AddResizeConverters(Converters& converters);
void AddShapeConverters(Converters& converters);
void AddWindowConverters(Converters& converters);

}  // namespace qmill::onnx_import

#endif  // QMILL_SERIALIZERS_ONNX_SOURCE_NODE_H_
