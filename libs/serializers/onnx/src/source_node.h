#ifndef QMILL_SERIALIZERS_ONNX_SOURCE_NODE_H_
#define QMILL_SERIALIZERS_ONNX_SOURCE_NODE_H_

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "qmill/ir/builder.h"

namespace qmill::onnx_import {

using Values = std::vector<const Node*>;

// A graph that is an attribute of a node.
struct Subgraph {
  size_t inputs = 0;
  size_t outputs = 0;
  // Adds its nodes to a builder, which owns the values for its inputs and for
  // the node's captures.
  std::function<absl::StatusOr<Values>(GraphBuilder&, const Values& inputs,
                                       const Values& captures)>
      import;
};

// What few converters need to know of their node.
struct NodeExtras {
  size_t outputs = 1;
  std::map<std::string, Subgraph> graphs;
  Values captures;  // The outer tensors that those graphs read.
  // By input: its element type in the file, if ScalarType has none like it, or
  // else 0.
  Ints elements;
  int64_t max_detections = 0;
  bool keeps_loops = false;
};

// What a converter made of its node's attributes.
struct AttributeUse {
  std::set<std::string, std::less<>> read;
  std::string of_wrong_kind;
};

// An ONNX node as its converter sees it. What it builds from constants alone
// is folded at once, so that shape arithmetic ends as constants.
class SourceNode {
 public:
  // An input that is left out is null.
  SourceNode(int64_t opset, std::vector<const Node*> inputs,
             Attributes attributes, GraphBuilder& builder,
             NodeExtras extras = {})
      : opset_(opset),
        inputs_(std::move(inputs)),
        attributes_(std::move(attributes)),
        builder_(builder),
        extras_(std::move(extras)) {}

  int64_t opset() const { return opset_; }
  const std::vector<const Node*>& inputs() const { return inputs_; }
  // Null if it is left out. The importer has checked the required ones.
  const Node* input(size_t i) const {
    return i < inputs_.size() ? inputs_[i] : nullptr;
  }
  const Shape& shape(size_t i = 0) const { return inputs_[i]->shape(); }
  int64_t rank(size_t i = 0) const { return std::ssize(shape(i)); }
  absl::StatusOr<Tensor> ConstantInput(size_t i) const;
  // A constant input of one element.
  absl::StatusOr<int64_t> IntInput(size_t i) const;
  const NodeExtras& extras() const { return extras_; }
  GraphBuilder& builder() { return builder_; }

  // A node that is converted as a part of this one.
  SourceNode Inner(int64_t opset, Values inputs, Attributes attributes);

  // The same node, to build in a nested graph. Only inputs that are constant
  // come along.
  absl::StatusOr<SourceNode> Within(GraphBuilder& nested) const;

  // Asking for these does not count as reading them.
  const Attributes& attributes() const { return attributes_; }
  const AttributeUse& use() const { return *use_; }
  bool Has(absl::string_view name) const {
    use_->read.emplace(name);
    return attributes_.contains(name);
  }
  template <typename Kind>
  Kind Get(absl::string_view name, const Kind& fallback = {}) const {
    if (!Has(name)) return fallback;
    const Kind* value = std::get_if<Kind>(&attributes_.find(name)->second);
    if (value == nullptr) use_->of_wrong_kind = std::string(name);
    return value != nullptr ? *value : fallback;
  }
  int64_t Int(absl::string_view name, int64_t fallback = 0) const {
    return Get(name, fallback);
  }
  std::string Text(absl::string_view name, const char* fallback = "") const {
    return Get<std::string>(name, fallback);
  }
  // The attribute `axis` of input 0, counted from the start.
  absl::StatusOr<int64_t> Axis(int64_t fallback) const;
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
  // A scalar of the type of `x`.
  NodeOr ScalarLike(const NodeOr& x, float value);
  NodeOr IntList(const Ints& values);
  NodeOr Zeros(Shape shape);
  // The int64 numbers from 0 up, along one axis of a shape of ones.
  NodeOr Iota(int64_t size, int64_t axis, int64_t rank);
  NodeOr Tuple(std::initializer_list<NodeOr> elements);
  NodeOr Cast(const NodeOr& x, ScalarType to);
  NodeOr Slice(const NodeOr& x, int64_t axis, int64_t begin, int64_t size,
               int64_t step = 1);
  NodeOr Concat(Values parts, int64_t axis);
  // Joins tensors along a new axis.
  NodeOr Stack(Values parts, int64_t axis);
  // A negative pad cuts. The fill is 0 if it is null.
  NodeOr Pad(const NodeOr& x, Ints before, Ints after,
             const Tensor* fill = nullptr);
  NodeOr MoveAxis(const NodeOr& x, int64_t from, int64_t to);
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
  NodeExtras extras_;
  std::shared_ptr<AttributeUse> use_ = std::make_shared<AttributeUse>();
};

// An axis that may count from the end, as one from the start.
absl::StatusOr<int64_t> NormalizeAxis(int64_t axis, int64_t rank);
absl::StatusOr<Ints> NormalizeAxes(Ints axes, int64_t rank);
// The numbers from `first` up to, but without, `end`.
Ints Sequence(int64_t first, int64_t end);
// Whether tensors may have this shape. Check before allocating by its sizes.
absl::Status CheckShape(const Shape& shape,
                        ScalarType scalar = ScalarType::kInt64);

struct Converter {
  size_t required_inputs;
  // Gives the node's output, or a tuple of its outputs.
  std::function<NodeOr(SourceNode&)> convert;
  // Whether it hands all attributes on, to something that checks them.
  bool takes_any_attribute = false;
};
using Converters = std::map<std::string, Converter>;

void AddAttentionConverters(Converters& converters);
void AddControlConverters(Converters& converters);
void AddEinsumConverter(Converters& converters);
void AddIndexingConverters(Converters& converters);
void AddMathConverters(Converters& converters);
void AddRecurrentConverters(Converters& converters);
void AddReductionConverters(Converters& converters);
void AddResizeConverters(Converters& converters);
void AddShapeConverters(Converters& converters);
void AddSpectrumConverters(Converters& converters);
void AddWindowConverters(Converters& converters);

}  // namespace qmill::onnx_import

#endif  // QMILL_SERIALIZERS_ONNX_SOURCE_NODE_H_
