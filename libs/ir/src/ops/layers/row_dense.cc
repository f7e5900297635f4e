// A dense layer on floats that multiplies in integers. Each row of the input is
// rounded to int8 under a scale of its own, so it needs no calibration.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "ops/common.h"
#include "ops/layers/accumulator.h"
#include "ops/pieces.h"

namespace qmill {
namespace {

// The products of a longer row could overflow int32.
constexpr int64_t kLongestRow = 1 << 16;

absl::StatusOr<Type> InferRowDense(const Node& node) {
  TensorType type = node.operand(0).tensor();
  const TensorType& weights = node.operand(1).tensor();
  const Quantization& scales = weights.quantization;
  QMILL_REQUIRE(type.scalar == ScalarType::kFloat32 && type.rank() > 0 &&
                    type.channels() > 0 && type.channels() <= kLongestRow,
                "expected rows of 1 to ", kLongestRow, " float32, not ",
                ToString(type));
  QMILL_REQUIRE(weights.rank() == 2 && weights.channels() == type.channels(),
                "weights ", ToString(weights.shape),
                " do not suit an input of ", ToString(type.shape));
  QMILL_REQUIRE((weights.scalar == ScalarType::kInt8 ||
                 weights.scalar == ScalarType::kInt4) &&
                    !scales.empty() && scales.axis <= 0 &&
                    scales.zero_points == Ints(scales.scales.size()),
                "the weights must be int8 or int4, with scales for their rows "
                "and no zero point");
  type.shape.back() = weights.shape[0];
  const TensorType bias{.shape = {weights.shape[0]}};
  QMILL_REQUIRE(node.operand(2).tensor() == bias, "the bias must be ",
                ToString(bias));
  return InferOutputStage(node, std::move(type));
}

absl::Status EvaluateRowDense(const Node& node, Inputs in, Outputs out) {
  const int64_t depth = in[0].type().channels();
  const Quantization& scales = node.operand(1).tensor().quantization;
  std::vector<float> result;
  std::vector<int32_t> steps(depth);
  for (int64_t first = 0; first < in[0].size(); first += depth) {
    const float* x = in[0].data<float>() + first;
    float largest = 0;
    for (int64_t i = 0; i < depth; ++i)
      largest = Larger()(largest, std::fabs(x[i]));
    const RowScale row = RowScale::Of(largest);
    for (int64_t i = 0; i < depth; ++i)
      steps[i] = QuantizeValue(x[i] * row.steps_per_unit, 1, 0, {-127, 127});
    for (int64_t f = 0; f < in[2].size(); ++f) {
      const int32_t sum = std::inner_product(
          steps.begin(), steps.end(), in[1].data<int8_t>() + f * depth, 0);
      result.push_back(DequantizeValue(sum, scales.scale(f), 0) * row.step +
                       in[2].data<float>()[f]);
    }
  }
  StoreClipped(node, std::move(result), out[0]);
  return absl::OkStatus();
}

// The same steps, summed in float.
NodeOr DecomposeRowDense(const Node& node, GraphBuilder& builder) {
  const Pieces p(builder);
  const Node* x = &node.operand(0);
  const NodeOr size = p.Clip(p("reduce_max", {p("abs", {x})},
                               {{"axes", Ints{x->tensor().rank() - 1}}}),
                             {RowScale::kLeastSize, HUGE_VAL});
  const NodeOr steps =
      p("round", {p("mul", {x, p("div", {RowScale::kSteps, size})})});
  return p("dense",
           {p("mul", {steps, p("div", {size, RowScale::kSteps})}),
            builder.Dequantize(&node.operand(1)), &node.operand(2)},
           node.spec().attributes);
}

bool SuitsDense(const Node& dense, ScalarType activations) {
  return activations == ScalarType::kFloat32 &&
         dense.operand(0).tensor().channels() <= kLongestRow &&
         dense.operand(2).constant() != nullptr && IsFloat32(dense.operand(2));
}

NodeOr BuildFromDense(const Node& dense, ScalarType, const Operands& operands,
                      GraphBuilder& builder) {
  NodeSpec spec{.op = "row_dense", .operands = operands};
  if (dense.Has("clip")) spec.attributes["clip"] = dense.FloatList("clip");
  return builder.Add(std::move(spec));
}

}  // namespace

void AddRowDense(Registrar& registrar) {
  registrar.AddOp("row_dense")
      .Summary("`dense` on floats, each row rounded to int8 in its own scale")
      .Input("x")
      .Input("weights")
      .Input("bias")
      .Traits(kPure | kOutputStage)
      .Infer(InferRowDense)
      .Attach(Evaluate{EvaluateRowDense})
      .Attach(Decompose{DecomposeRowDense})
      .Attach(CountMacs{MatrixMacs});
  registrar.Attach("dense", RowScaled{1, SuitsDense, BuildFromDense});
}

}  // namespace qmill
