#include <algorithm>
#include <numeric>

#include "ops/common.h"
#include "ops/strided_copy.h"

namespace qmill {
namespace {

// The operand's type with another shape.
absl::StatusOr<Type> Reshaped(const Node& node, Shape shape) {
  TensorType type = node.operand(0).tensor();
  QMILL_REQUIRE(!type.quantization.per_channel(),
                "cannot move data that has a scale for each channel");
  type.shape = std::move(shape);
  QMILL_RETURN_IF_ERROR(type.Validate());
  return type;
}

absl::Status CheckPerAxis(const Node& node,
                          std::initializer_list<const char*> names) {
  const int64_t rank = node.operand(0).tensor().rank();
  for (const char* name : names) {
    const Ints& list = node.IntList(name);
    const auto is_sane = [](int64_t n) {
      return n > -INT32_MAX && n < INT32_MAX;
    };
    QMILL_REQUIRE(
        std::ssize(list) == rank && std::ranges::all_of(list, is_sane), "'",
        name, "' must have a 32-bit entry for each of ", rank, " axes");
  }
  return absl::OkStatus();
}

// Fills `out` from the places in `x` that `from` gives.
absl::Status Collect(const Tensor& x, const Placement& from, Tensor& out) {
  StridedCopy(out.shape(), SizeOf(x.scalar()), x.data(), from,
              out.mutable_data(), {0, DenseStrides(out.shape())});
  return absl::OkStatus();
}

void Place(const Tensor& x, const Placement& to, Tensor& out) {
  StridedCopy(x.shape(), SizeOf(x.scalar()), x.data(),
              {0, DenseStrides(x.shape())}, out.mutable_data(), to);
}

absl::StatusOr<Type> InferReshape(const Node& node) {
  QMILL_ASSIGN_OR_RETURN(Type type, Reshaped(node, node.IntList("shape")));
  QMILL_REQUIRE(
      type.elements()[0].elements() == node.operand(0).tensor().elements(),
      "cannot reshape ", ToString(node.operand(0).shape()), " to ",
      ToString(node.IntList("shape")));
  return type;
}

absl::Status EvaluateReshape(const Node&, Inputs in, Outputs out) {
  out[0].Assign(in[0]);
  return absl::OkStatus();
}

absl::StatusOr<Type> InferTranspose(const Node& node) {
  const TensorType& x = node.operand(0).tensor();
  const Ints& permutation = node.IntList("permutation");
  Ints axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  QMILL_REQUIRE(std::ranges::is_permutation(permutation, axes),
                ToString(permutation), " is not a permutation of ", x.rank(),
                " axes");
  TensorType type = x;
  for (int64_t i = 0; i < x.rank(); ++i) {
    type.shape[i] = x.shape[permutation[i]];
    if (permutation[i] == x.quantization.axis) type.quantization.axis = i;
  }
  return type;
}

absl::Status EvaluateTranspose(const Node& node, Inputs in, Outputs out) {
  const Strides dense = DenseStrides(in[0].shape());
  Placement from;
  std::ranges::transform(node.IntList("permutation"), from.strides.begin(),
                         [&](int64_t axis) { return dense[axis]; });
  return Collect(in[0], from, out[0]);
}

absl::StatusOr<Type> InferSlice(const Node& node) {
  QMILL_RETURN_IF_ERROR(CheckPerAxis(node, {"begin", "steps", "shape"}));
  const Shape& x = node.operand(0).shape();
  for (size_t i = 0; i < x.size(); ++i) {
    const int64_t first = node.IntList("begin")[i];
    const int64_t size = node.IntList("shape")[i];
    const int64_t last = first + (size - 1) * node.IntList("steps")[i];
    QMILL_REQUIRE(size == 0 || (std::min(first, last) >= 0 &&
                                std::max(first, last) < x[i]),
                  "the slice leaves axis ", i, " of ", ToString(x));
  }
  return Reshaped(node, node.IntList("shape"));
}

absl::Status EvaluateSlice(const Node& node, Inputs in, Outputs out) {
  if (out[0].size() == 0) return absl::OkStatus();
  Placement from{0, DenseStrides(in[0].shape())};
  for (size_t i = 0; i < in[0].shape().size(); ++i) {
    from.offset += node.IntList("begin")[i] * from.strides[i];
    from.strides[i] *= node.IntList("steps")[i];
  }
  return Collect(in[0], from, out[0]);
}

absl::StatusOr<Type> InferBroadcast(const Node& node) {
  const Shape& shape = node.IntList("shape");
  QMILL_ASSIGN_OR_RETURN(const Shape joint,
                         BroadcastShapes(node.operand(0).shape(), shape));
  QMILL_REQUIRE(joint == shape, "cannot broadcast ",
                ToString(node.operand(0).shape()), " to ", ToString(shape));
  return Reshaped(node, shape);
}

absl::Status EvaluateBroadcast(const Node&, Inputs in, Outputs out) {
  return Collect(in[0], {0, BroadcastStrides(in[0].shape(), out[0].shape())},
                 out[0]);
}

absl::StatusOr<Type> InferConcat(const Node& node) {
  const int64_t axis = node.Int("axis");
  TensorType expected = node.operand(0).tensor();
  QMILL_RETURN_IF_ERROR(CheckAxis(axis, expected));
  int64_t total = 0;
  for (const Node* operand : node.operands()) {
    if (operand->tensor().rank() == expected.rank()) {
      total += expected.shape[axis] = operand->shape()[axis];
    }
    QMILL_REQUIRE(operand->tensor() == expected, "cannot join ",
                  ToString(operand->tensor()), " to ",
                  ToString(node.operand(0).tensor()), " on axis ", axis);
  }
  expected.shape[axis] = total;
  return Reshaped(node, expected.shape);
}

absl::Status EvaluateConcat(const Node& node, Inputs in, Outputs out) {
  const int64_t axis = node.Int("axis");
  Placement to{0, DenseStrides(out[0].shape())};
  for (const Tensor& x : in) {
    Place(x, to, out[0]);
    to.offset += x.shape()[axis] * to.strides[axis];
  }
  return absl::OkStatus();
}

absl::StatusOr<Type> InferPad(const Node& node) {
  QMILL_RETURN_IF_ERROR(CheckPerAxis(node, {"before", "after"}));
  const Tensor& fill = node.TensorAttr("fill");
  QMILL_REQUIRE(fill.size() == 1 && fill.scalar() == node.operand(0).scalar(),
                "the fill must be one ", NameOf(node.operand(0).scalar()));
  Shape shape = node.operand(0).shape();
  for (size_t i = 0; i < shape.size(); ++i) {
    const int64_t before = node.IntList("before")[i];
    const int64_t after = node.IntList("after")[i];
    QMILL_REQUIRE(before >= 0 && after >= 0, "a pad is negative");
    shape[i] += before + after;
  }
  return Reshaped(node, std::move(shape));
}

absl::Status EvaluatePad(const Node& node, Inputs in, Outputs out) {
  QMILL_RETURN_IF_ERROR(Collect(node.TensorAttr("fill"), {}, out[0]));
  Placement to{0, DenseStrides(out[0].shape())};
  for (size_t i = 0; i < in[0].shape().size(); ++i) {
    to.offset += node.IntList("before")[i] * to.strides[i];
  }
  Place(in[0], to, out[0]);
  return absl::OkStatus();
}

NodeOr LowerPad(const Node& node, const Operands& operands,
                GraphBuilder& builder) {
  TensorType type = operands[0]->tensor();
  type.shape = {};
  Attributes attributes = node.spec().attributes;
  attributes["fill"] = Tensor::FromReal(type, node.TensorAttr("fill").Real());
  return builder.Op("pad", {operands[0]}, std::move(attributes));
}

absl::StatusOr<Type> InferGather(const Node& node) {
  const int64_t axis = node.Int("axis");
  const TensorType& indices = node.operand(1).tensor();
  QMILL_RETURN_IF_ERROR(CheckAxis(axis, node.operand(0).tensor()));
  QMILL_RETURN_IF_ERROR(CheckIndices(indices));
  Shape shape = node.operand(0).shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.shape.begin(),
               indices.shape.end());
  return Reshaped(node, std::move(shape));
}

absl::Status EvaluateGather(const Node& node, Inputs in, Outputs out) {
  const auto [outer, size, inner] = SplitAt(in[0].shape(), node.Int("axis"));
  const int64_t count = in[1].size();
  const std::array<int64_t, 2> block = {outer, inner};
  for (int64_t i = 0; i < count; ++i) {
    const int64_t index = in[1].scalar() == ScalarType::kInt32
                              ? in[1].data<int32_t>()[i]
                              : in[1].data<int64_t>()[i];
    QMILL_REQUIRE(index >= -size && index < size, "index ", index,
                  " is outside an axis of ", size);
    StridedCopy(block, SizeOf(in[0].scalar()), in[0].data(),
                {(index + size) % size * inner, {size * inner, 1}},
                out[0].mutable_data(), {i * inner, {count * inner, 1}});
  }
  return absl::OkStatus();
}

}  // namespace

void AddMovementOps(Registrar& registrar) {
  constexpr AttributeRole kPerAxis = AttributeRole::kPerAxis;
  const auto add = [&](const char* name, const char* summary,
                       InferFunction infer, Evaluate evaluate,
                       QuantRule rule = QuantRule::KeepParameters()) -> OpDef& {
    return registrar.AddOp(name)
        .Summary(summary)
        .Input("x")
        .Traits(kPure | kMovesData)
        .Infer(std::move(infer))
        .Attach(std::move(evaluate))
        .Attach(std::move(rule));
  };
  add("reshape", "The same elements in another shape", InferReshape,
      {EvaluateReshape})
      .RequiredAttr("shape", Ints{})
      .Traits(kView);
  add("transpose", "Axis i of the result is axis permutation[i] of x",
      InferTranspose, {EvaluateTranspose})
      .RequiredAttr("permutation", Ints{});
  add("slice", "Takes shape[i] elements from begin[i] on, steps[i] apart",
      InferSlice, {EvaluateSlice})
      .RequiredAttr("begin", Ints{}, kPerAxis)
      .RequiredAttr("steps", Ints{}, kPerAxis)
      .RequiredAttr("shape", Ints{}, kPerAxis)
      .Traits(kPermutable);
  add("broadcast", "Repeats x to fill a shape", InferBroadcast,
      {EvaluateBroadcast})
      .RequiredAttr("shape", Ints{}, kPerAxis)
      .Traits(kPermutable);
  add("concat", "Joins tensors of one type and scale along an axis",
      InferConcat, {EvaluateConcat}, QuantRule::UnifyInputs())
      .VariadicInput("more")
      .RequiredAttr("axis", 0, AttributeRole::kAxes)
      .Traits(kPermutable);
  add("pad", "Surrounds x with a fill value", InferPad, {EvaluatePad},
      QuantRule::UnifyInputs(LowerPad))
      .RequiredAttr("before", Ints{}, kPerAxis)
      .RequiredAttr("after", Ints{}, kPerAxis)
      .RequiredAttr("fill", Tensor())
      .Traits(kPermutable);
  add("gather", "Picks along an axis; negative indices count from its end",
      InferGather, {EvaluateGather})
      .Input("indices")
      .RequiredAttr("axis", 0, AttributeRole::kAxes);
}

}  // namespace qmill
