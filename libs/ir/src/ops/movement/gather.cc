#include "ops/common.h"
#include "ops/movement/movement.h"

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

}  // namespace

void AddGather(Registrar& registrar) {
  AddMove(registrar, "gather")
      .Summary("Picks along an axis; negative indices count from its end")
      .Input("indices")
      .RequiredAttr("axis", 0, AttributeRole::kAxes)
      .Infer(InferGather)
      .Attach(Evaluate{EvaluateGather})
      .Attach(AxisFlow{.passes = GatherPasses});
}

}  // namespace qmill
