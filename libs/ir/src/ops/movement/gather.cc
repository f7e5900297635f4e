#include <algorithm>
#include <vector>

#include "ops/common.h"
#include "ops/movement/movement.h"
#include "qmill/ir/requantization.h"

namespace qmill {
namespace {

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

// A constant table takes that axis from the indices.
bool GatherPasses(const Node& node, int64_t axis) {
  return node.Int("axis") != axis || node.operand(0).constant() != nullptr;
}

bool IsEmbedding(const Node& node, ScalarType activations) {
  // A shorter row would save too little to pay for its scale.
  constexpr int64_t kShortestRow = 16;
  const TensorType& table = node.operand(0).tensor();
  return node.Int("axis") == 0 && table.rank() == 2 &&
         table.channels() >= kShortestRow &&
         (activations == ScalarType::kFloat32 ||
          activations == ScalarType::kInt16);
}

// Picks the integers and the scale of each row, and multiplies them.
NodeOr BuildEmbedding(const Node& node, ScalarType activations,
                      const Operands& operands, GraphBuilder& builder) {
  const Tensor& table = *operands[0]->constant();
  const auto pick = [&](const Tensor& from) {
    return builder.Op("gather", {builder.Constant(from), operands[1]},
                      node.spec().attributes);
  };
  const Quantization unit = Quantization::PerTensor(1);
  const TensorType whole{table.scalar(), table.shape(), unit};
  const NodeOr rows = pick(table.View(whole));
  std::vector<float> scales(table.shape()[0]);
  for (int64_t i = 0; i < std::ssize(scales); ++i)
    scales[i] = table.type().quantization.scale(i);
  TensorType column{activations, {table.shape()[0], 1}};
  if (IsFloat(activations)) {
    return builder.Op("mul", {builder.Dequantize(rows),
                              pick(Tensor::FromReal(column, scales))});
  }
  column.quantization =
      Quantization::PerTensor(std::ranges::max(scales) / INT16_MAX);
  QMILL_ASSIGN_OR_RETURN(
      const Requantization widen,
      Requantization::Between(whole, {activations, {}, unit}));
  return builder.Op(
      "mul",
      {builder.Requantize(rows, widen), pick(Tensor::FromReal(column, scales))},
      {{"input_zero_points", Ints{0, 0}}}, column.quantization);
}

}  // namespace

void AddGather(Registrar& registrar) {
  AddMove(registrar, "gather")
      .Summary("Picks along an axis; negative indices count from its end")
      .Input("indices")
      .RequiredAttr("axis", 0, AttributeRole::kAxes)
      .Infer(InferGather)
      .Attach(Evaluate{EvaluateGather})
      .Attach(RowScaled{0, IsEmbedding, BuildEmbedding})
      .Attach(AxisFlow{.passes = GatherPasses});
}

}  // namespace qmill
