#include "source_node.h"

#include <algorithm>

#include "qmill/ir/rewriter.h"

namespace qmill::tflite_import {

const void* SourceNode::EmptyTable() {
  // A vtable without fields, and then a table that points back at it.
  alignas(4) static constexpr uint8_t kBytes[] = {4, 0, 4, 0, 4, 0, 0, 0};
  return kBytes + 4;
}

absl::StatusOr<Ints> SourceNode::List(size_t i, int64_t count) const {
  QMILL_REQUIRE(input(i) != nullptr && input(i)->constant() != nullptr,
                "input ", i, " must be a constant");
  Ints list = input(i)->constant()->ToInts();
  QMILL_REQUIRE(count < 0 || std::ssize(list) == count, "input ", i,
                " must have ", count, " numbers, not ", list.size());
  // Only the open end of a slice is ever larger, and means the same after this.
  for (int64_t& n : list) n = IntegerRangeOf(ScalarType::kInt32).Clamp(n);
  return list;
}

absl::StatusOr<int64_t> SourceNode::Axis(size_t i, int64_t rank) const {
  QMILL_ASSIGN_OR_RETURN(const Ints axis, List(i, 1));
  return NormalizeAxis(axis[0], rank);
}

bool SourceNode::IsQuantized(size_t count) const {
  const auto suits = [&](const TensorType& type) {
    return type.scalar == output().scalar && HasScale(type) &&
           !type.quantization.per_channel();
  };
  return suits(output()) &&
         std::all_of(inputs_.begin(), inputs_.begin() + count,
                     [&](const Node* x) { return suits(x->tensor()); });
}

NodeOr SourceNode::Add(NodeSpec spec) {
  return Folded(builder_.Add(std::move(spec)), builder_);
}

NodeOr SourceNode::Op(std::string op, std::initializer_list<NodeOr> operands,
                      Attributes attributes) {
  return Folded(builder_.Op(std::move(op), operands, std::move(attributes)),
                builder_);
}

NodeOr SourceNode::Cast(const NodeOr& x, ScalarType to) {
  if (x.ok() && (*x)->scalar() == to) return x;
  return Folded(builder_.Cast(x, to), builder_);
}

NodeOr SourceNode::Reshape(const NodeOr& x, Shape shape) {
  if (x.ok() && (*x)->shape() == shape) return x;
  return Folded(builder_.Reshape(x, std::move(shape)), builder_);
}

NodeOr SourceNode::Transpose(const NodeOr& x, Ints permutation) {
  return Folded(builder_.Transpose(x, std::move(permutation)), builder_);
}

NodeOr SourceNode::Slice(const NodeOr& x, int64_t axis, int64_t begin,
                         int64_t size, int64_t step) {
  if (!x.ok()) return x;
  Shape shape = (*x)->shape();
  if (begin == 0 && size == shape[axis] && step == 1) return x;
  Ints begins(shape.size());
  Ints steps(shape.size(), 1);
  begins[axis] = begin;
  steps[axis] = step;
  shape[axis] = size;
  return Op("slice", {x},
            {{"begin", begins}, {"steps", steps}, {"shape", shape}});
}

NodeOr SourceNode::Gather(const NodeOr& x, int64_t axis, const Ints& indices) {
  const TensorType type{ScalarType::kInt32, {std::ssize(indices)}};
  return Op("gather", {x, Constant(Tensor::FromInts(type, indices))},
            {{"axis", axis}});
}

NodeOr SourceNode::Pad(const NodeOr& x, Ints before, Ints after) {
  if (!x.ok() || (before == Ints(before.size()) && before == after)) return x;
  const TensorType& type = (*x)->tensor();
  return Op("pad", {x},
            {{"before", std::move(before)},
             {"after", std::move(after)},
             {"fill", Tensor::FromInts({type.scalar},
                                       {type.quantization.zero_point()})}});
}

NodeOr SourceNode::Dequantize(const NodeOr& x) {
  if (!x.ok() || *x == nullptr || !HasScale((*x)->tensor())) return x;
  return Folded(builder_.Dequantize(x), builder_);
}

NodeOr SourceNode::Relabel(const NodeOr& x, const Quantization& quantization) {
  if (!x.ok() || (*x)->tensor().quantization == quantization) return x;
  return Add({.op = "reshape",
              .operands = {*x},
              .attributes = {{"shape", (*x)->shape()}},
              .quantization = quantization});
}

NodeOr SourceNode::AsOutput(const NodeOr& x, size_t i) {
  if (!x.ok()) return x;
  const TensorType& type = output(i);
  if (IsFloat((*x)->scalar()) && HasScale(type)) {
    return Folded(builder_.Quantize(x, type.scalar, type.quantization,
                                    {.ties = Ties::kAwayFromZero}),
                  builder_);
  }
  QMILL_REQUIRE((*x)->scalar() == type.scalar, "output ", i, " is ",
                NameOf((*x)->scalar()), ", but the file says ",
                NameOf(type.scalar));
  return HasScale(type) ? Relabel(x, type.quantization) : x;
}

absl::StatusOr<int64_t> NormalizeAxis(int64_t axis, int64_t rank) {
  QMILL_REQUIRE(axis >= -rank && axis < rank, "axis ", axis,
                " is outside rank ", rank);
  return axis < 0 ? axis + rank : axis;
}

absl::StatusOr<Range> FusedBounds(schema::Activation activation) {
  switch (activation) {
    case schema::Activation::NONE:
      return BoundsOf(Activation::kNone);
    case schema::Activation::RELU:
      return BoundsOf(Activation::kRelu);
    case schema::Activation::RELU6:
      return BoundsOf(Activation::kRelu6);
    case schema::Activation::RELU_N1_TO_1:
      return BoundsOf(Activation::kReluN1To1);
    default:
      return Invalid("fused activation ", static_cast<int>(activation), " (",
                     schema::EnumNameActivation(activation),
                     ") is not supported");
  }
}

NodeOr Activated(SourceNode& node, const NodeOr& x,
                 schema::Activation activation) {
  if (!x.ok() || activation == schema::Activation::NONE) return x;
  QMILL_ASSIGN_OR_RETURN(Range bounds, FusedBounds(activation));
  const Node& value = **x;
  if (IsFloat(value.scalar()) && value.op().Has(kOutputStage) &&
      std::ranges::count(node.inputs(), &value) == 0) {
    NodeSpec spec = Rewriter::Like(value);
    spec.attributes["clip"] = Floats{bounds.min, bounds.max};
    return node.Add(std::move(spec));
  }
  if (HasScale(value.tensor())) {
    const IntegerRange clamp =
        QuantizeBounds(bounds, node.output(), Ties::kAwayFromZero);
    if (clamp == IntegerRangeOf(value.scalar())) return x;
    bounds = {static_cast<double>(clamp.min), static_cast<double>(clamp.max)};
  }
  return node.Op("clip", {x}, {{"min", bounds.min}, {"max", bounds.max}});
}

}  // namespace qmill::tflite_import
