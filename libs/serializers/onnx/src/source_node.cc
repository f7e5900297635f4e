#include "source_node.h"

#include "qmill/ir/rewriter.h"

namespace qmill::onnx_import {

absl::StatusOr<Tensor> SourceNode::ConstantInput(size_t i) const {
  QMILL_REQUIRE(input(i) != nullptr && input(i)->constant() != nullptr,
                "input ", i, " must be a constant");
  return *input(i)->constant();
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

}  // namespace qmill::onnx_import
