#include "source_node.h"

#include <algorithm>
#include <numeric>

#include "qmill/ir/rewriter.h"

namespace qmill::onnx_import {

SourceNode SourceNode::Inner(int64_t opset, Values inputs,
                             Attributes attributes) {
  SourceNode inner(opset, std::move(inputs), std::move(attributes), builder_);
  inner.use_ = use_;
  return inner;
}

absl::StatusOr<SourceNode> SourceNode::Within(GraphBuilder& nested) const {
  SourceNode inner(opset_, Values(inputs_.size()), attributes_, nested);
  inner.use_ = use_;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i] == nullptr || inputs_[i]->constant() == nullptr) continue;
    QMILL_ASSIGN_OR_RETURN(inner.inputs_[i],
                           nested.Constant(*inputs_[i]->constant()));
  }
  return inner;
}

absl::StatusOr<Tensor> SourceNode::ConstantInput(size_t i) const {
  QMILL_REQUIRE(input(i) != nullptr && input(i)->constant() != nullptr,
                "input ", i, " must be a constant");
  return *input(i)->constant();
}

absl::StatusOr<int64_t> SourceNode::IntInput(size_t i) const {
  QMILL_ASSIGN_OR_RETURN(const Tensor value, ConstantInput(i));
  QMILL_REQUIRE(value.size() == 1, "input ", i, " must be one number");
  return value.ToInts()[0];
}

absl::StatusOr<int64_t> SourceNode::Axis(int64_t fallback) const {
  return NormalizeAxis(Int("axis", fallback), rank());
}

absl::StatusOr<Ints> SourceNode::ListFrom(absl::string_view attribute,
                                          size_t i) const {
  if (input(i) == nullptr) return Get<Ints>(attribute);
  QMILL_ASSIGN_OR_RETURN(const Tensor list, ConstantInput(i));
  return list.ToInts();
}

NodeOr SourceNode::Add(NodeSpec spec) {
  return Folded(builder_.Add(std::move(spec)), builder_);
}

NodeOr SourceNode::Op(std::string op, std::initializer_list<NodeOr> operands,
                      Attributes attributes) {
  return Folded(builder_.Op(std::move(op), operands, std::move(attributes)),
                builder_);
}

NodeOr SourceNode::ScalarLike(const NodeOr& x, float value) {
  if (!x.ok()) return x;
  return Constant(Tensor::FromFloats({(*x)->scalar()}, {value}));
}

NodeOr SourceNode::IntList(const Ints& values) {
  return Constant(
      Tensor::FromInts({ScalarType::kInt64, {std::ssize(values)}}, values));
}

NodeOr SourceNode::Zeros(Shape shape) {
  return Op("broadcast", {Scalar(0)}, {{"shape", std::move(shape)}});
}

NodeOr SourceNode::Iota(int64_t size, int64_t axis, int64_t rank) {
  Shape shape(rank, 1);
  shape[axis] = size;
  QMILL_RETURN_IF_ERROR(CheckShape(shape));
  QMILL_REQUIRE(size <= kMaxConstantGrowth, "the indices of an axis of ", size,
                " are over the limit of ", kMaxConstantGrowth, " elements");
  return Reshape(IntList(Sequence(0, size)), std::move(shape));
}

NodeOr SourceNode::Tuple(std::initializer_list<NodeOr> elements) {
  return builder_.Op("tuple", elements);
}

NodeOr SourceNode::Cast(const NodeOr& x, ScalarType to) {
  if (x.ok() && (*x)->scalar() == to) return x;
  return Folded(builder_.Cast(x, to), builder_);
}

NodeOr SourceNode::Slice(const NodeOr& x, int64_t axis, int64_t begin,
                         int64_t size, int64_t step) {
  if (!x.ok()) return x;
  Shape shape = (*x)->shape();
  QMILL_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, std::ssize(shape)));
  if (begin == 0 && size == shape[axis] && step == 1) return x;
  Ints begins(shape.size());
  Ints steps(shape.size(), 1);
  begins[axis] = begin;
  steps[axis] = step;
  shape[axis] = size;
  return Op("slice", {x},
            {{"begin", begins}, {"steps", steps}, {"shape", shape}});
}

NodeOr SourceNode::Concat(Values parts, int64_t axis) {
  if (parts.size() == 1) return parts[0];
  return Add({.op = "concat",
              .operands = std::move(parts),
              .attributes = {{"axis", axis}}});
}

NodeOr SourceNode::Stack(Values parts, int64_t axis) {
  QMILL_REQUIRE(!parts.empty(), "no steps leave the shape of a result unknown");
  for (const Node*& part : parts) {
    Shape shape = part->shape();
    QMILL_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, std::ssize(shape) + 1));
    shape.insert(shape.begin() + axis, 1);
    QMILL_ASSIGN_OR_RETURN(part, Reshape(part, std::move(shape)));
  }
  return Concat(std::move(parts), axis);
}

NodeOr SourceNode::Pad(const NodeOr& x, Ints before, Ints after,
                       const Tensor* fill) {
  QMILL_ASSIGN_OR_RETURN(const Node* kept, NodeOr(x));
  bool pads = false;
  for (size_t axis = 0; axis < before.size(); ++axis) {
    const int64_t size = kept->shape()[axis];
    QMILL_REQUIRE(std::min(before[axis], after[axis]) >= -size,
                  "a negative pad cuts more than the ", size, " of axis ",
                  axis);
    const int64_t begin = std::max<int64_t>(-before[axis], 0);
    const int64_t end = size + std::min<int64_t>(after[axis], 0);
    QMILL_ASSIGN_OR_RETURN(kept, Slice(kept, axis, begin, end - begin));
    before[axis] = std::max<int64_t>(before[axis], 0);
    after[axis] = std::max<int64_t>(after[axis], 0);
    pads |= before[axis] > 0 || after[axis] > 0;
  }
  if (!pads) return kept;
  Tensor value({kept->scalar()});
  if (fill != nullptr) value.Assign(*fill);
  return Op("pad", {kept},
            {{"before", before}, {"after", after}, {"fill", value}});
}

NodeOr SourceNode::MoveAxis(const NodeOr& x, int64_t from, int64_t to) {
  if (!x.ok() || from == to) return x;
  Ints permutation = Sequence(0, (*x)->tensor().rank());
  permutation.erase(permutation.begin() + from);
  permutation.insert(permutation.begin() + to, from);
  return Transpose(x, std::move(permutation));
}

NodeOr SourceNode::Reshape(const NodeOr& x, Shape shape) {
  if (x.ok() && (*x)->shape() == shape) return x;
  return Folded(builder_.Reshape(x, std::move(shape)), builder_);
}

NodeOr SourceNode::Transpose(const NodeOr& x, Ints permutation) {
  return Folded(builder_.Transpose(x, std::move(permutation)), builder_);
}

NodeOr SourceNode::ToNhwc(const Node* x) {
  const Shape& shape = x->shape();
  if (shape.size() == 4) return Transpose(x, {0, 2, 3, 1});
  QMILL_REQUIRE(shape.size() == 3,
                "only 1 or 2 spatial axes are supported, but the shape is ",
                ToString(shape));
  return Reshape(Transpose(x, {0, 2, 1}), {shape[0], 1, shape[2], shape[1]});
}

NodeOr SourceNode::FromNhwc(const NodeOr& x) {
  if (!x.ok() || rank() == 4) return Transpose(x, {0, 3, 1, 2});
  const Shape& shape = (*x)->shape();
  return Transpose(Reshape(x, {shape[0], shape[2], shape[3]}), {0, 2, 1});
}

absl::StatusOr<int64_t> NormalizeAxis(int64_t axis, int64_t rank) {
  QMILL_REQUIRE(axis >= -rank && axis < rank, "axis ", axis,
                " is outside rank ", rank);
  return axis < 0 ? axis + rank : axis;
}

absl::StatusOr<Ints> NormalizeAxes(Ints axes, int64_t rank) {
  for (int64_t& axis : axes) {
    QMILL_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, rank));
  }
  return axes;
}

Ints Sequence(int64_t first, int64_t end) {
  Ints numbers(std::max<int64_t>(end - first, 0));
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

absl::Status CheckShape(const Shape& shape, ScalarType scalar) {
  return TensorType{scalar, shape}.Validate();
}

}  // namespace qmill::onnx_import
