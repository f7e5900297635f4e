// row_dense and an embedding, on weights that stay as the file has them.

#include "qmill/ir/panels.h"

#include <algorithm>

#include "capped_product.h"
#include "ops/pieces.h"

namespace qmill {
namespace {

constexpr int64_t kWidth = Panels::kWidth;
// The products of a longer row could overflow int32.
constexpr int64_t kLongestRow = 1 << 16;

// Where a filter's part of a line lies, in weights or steps.
int64_t Place(const Tensor& stored, int64_t filter, int64_t line) {
  return (filter / kWidth * stored.shape()[1] + line) * kWidth +
         filter % kWidth;
}

TensorType WeightsType(int64_t filters, int64_t depth, int bits) {
  return {bits == 4 ? ScalarType::kUint8 : ScalarType::kInt8,
          {(filters + kWidth - 1) / kWidth, depth * bits / 32, kWidth, 4},
          Quantization::PerTensor(1)};
}

TensorType StepsType(int64_t filters, int64_t depth, int bits) {
  return {ScalarType::kInt8,
          {(filters + kWidth - 1) / kWidth,
           bits == 4 ? depth / Panels::kBlock : 0, kWidth}};
}

// The operands are x, weights, scales, so many others, and perhaps steps.
absl::StatusOr<Panels> CheckPanels(const Node& node, size_t others) {
  const auto rest = absl::MakeSpan(node.operands()).subspan(1);
  QMILL_REQUIRE(
      rest.size() <= others + 3 &&
          std::ranges::all_of(
              rest, [](const Node* x) { return x->constant() != nullptr; }) &&
          node.operand(1).tensor().rank() == 4,
      "all operands but the first must be constants, and the weights have 4 "
      "axes");
  Panels panels = Panels::Of(node);
  const int64_t filters = panels.filters();
  const int64_t depth = panels.depth();
  const int bits = rest.size() == others + 3 ? 4 : 8;
  QMILL_REQUIRE(
      filters > 0 && depth > 0 && depth <= kLongestRow &&
          depth % Panels::kBlock == 0 &&
          panels.scales.type() == TensorType{.shape = {filters}} &&
          panels.weights.type() == WeightsType(filters, depth, bits) &&
          (bits == 8 || panels.steps.type() == StepsType(filters, depth, bits)),
      "the weights, scales and steps do not go together");
  return panels;
}

// As a matrix of int8, with its scales.
Tensor Unpacked(const Panels& panels) {
  const std::vector<float> scales = panels.scales.ToFloats();
  Tensor matrix({ScalarType::kInt8,
                 {panels.filters(), panels.depth()},
                 {{scales.begin(), scales.end()}, Ints(scales.size()), 0}});
  auto* next = matrix.mutable_data<int8_t>();
  for (int64_t f = 0; f < panels.filters(); ++f) {
    for (int64_t i = 0; i < panels.depth(); ++i) *next++ = panels.At(f, i);
  }
  return matrix;
}

absl::StatusOr<Type> InferDense(const Node& node) {
  QMILL_ASSIGN_OR_RETURN(const Panels panels, CheckPanels(node, 1));
  TensorType type = node.operand(0).tensor();
  QMILL_REQUIRE(type.scalar == ScalarType::kFloat32 &&
                    type.channels() == panels.depth() &&
                    node.operand(3).tensor() == panels.scales.type(),
                "expected rows of ", panels.depth(), " float32, and a bias of ",
                panels.filters());
  type.shape.back() = panels.filters();
  return InferOutputStage(node, std::move(type));
}

NodeOr DecomposeDense(const Node& node, GraphBuilder& builder) {
  return builder.Op(
      "row_dense",
      {&node.operand(0), builder.Constant(Unpacked(Panels::Of(node))),
       &node.operand(3)},
      node.spec().attributes);
}

int64_t DenseMacs(const Node& node) {
  return CappedProduct(node.tensor().elements(),
                       node.operand(0).tensor().channels());
}

absl::StatusOr<Type> InferGather(const Node& node) {
  QMILL_ASSIGN_OR_RETURN(const Panels panels, CheckPanels(node, 0));
  QMILL_RETURN_IF_ERROR(CheckIndices(node.operand(0).tensor()));
  TensorType type{.shape = node.operand(0).shape()};
  type.shape.push_back(panels.depth());
  return type;
}

absl::Status EvaluateGather(const Node& node, Inputs in, Outputs out) {
  const Panels panels = Panels::Of(node);
  const int64_t rows = panels.filters();
  auto* next = out[0].mutable_data<float>();
  for (const int64_t index : in[0].ToInts()) {
    QMILL_REQUIRE(index >= -rows && index < rows, "index ", index,
                  " is outside an axis of ", rows);
    const int64_t row = (index + rows) % rows;
    for (int64_t i = 0; i < panels.depth(); ++i)
      *next++ = panels.At(row, i) * panels.scales.data<float>()[row];
  }
  return absl::OkStatus();
}

NodeOr DecomposeGather(const Node& node, GraphBuilder& builder) {
  const Panels panels = Panels::Of(node);
  const Tensor matrix = Unpacked(panels);
  const auto pick = [&](const Tensor& from) {
    return builder.Op("gather", {builder.Constant(from), &node.operand(0)},
                      {{"axis", 0}});
  };
  return builder.Op(
      "mul",
      {builder.Dequantize(pick(matrix.View(
           {ScalarType::kInt8, matrix.shape(), Quantization::PerTensor(1)}))),
       pick(panels.scales.View({.shape = {panels.filters(), 1}}))});
}

}  // namespace

Panels Panels::For(int64_t filters, int64_t depth, int bits) {
  return {Tensor(WeightsType(filters, depth, bits)),
          Tensor({.shape = {filters}}),
          Tensor(StepsType(filters, depth, bits))};
}

Panels Panels::Of(const Node& node) {
  const bool has_steps = node.operands().size() == node.op().inputs().size();
  return {*node.operand(1).constant(), *node.operand(2).constant(),
          has_steps ? *node.operands().back()->constant() : Tensor()};
}

int8_t Panels::At(int64_t filter, int64_t index) const {
  if (!has_steps())
    return weights
        .data<int8_t>()[4 * Place(weights, filter, index / 4) + index % 4];
  const int both =
      weights
          .data<uint8_t>()[4 * Place(weights, filter, index / 8) + index % 4];
  return static_cast<int8_t>(
      ((both >> (index & 4) & 15) - 8) *
      steps.data<int8_t>()[Place(steps, filter, index / kBlock)]);
}

void Panels::Set(int64_t filter, int64_t index, int count) {
  uint8_t& byte =
      weights.mutable_data<uint8_t>()[4 * Place(weights, filter,
                                                index / (has_steps() ? 8 : 4)) +
                                      index % 4];
  const int shift = index & 4;
  byte = has_steps() ? (byte & ~(15 << shift)) | (count + 8) << shift : count;
}

void Panels::SetStep(int64_t filter, int64_t block, int step) {
  steps.mutable_data<int8_t>()[Place(steps, filter, block)] = step;
}

void AddPanelOps(Registrar& registrar) {
  registrar.AddOp("panel_dense")
      .Summary(
          "`row_dense` on packed weights: int8, or int4 with a step for each "
          "block")
      .Input("x")
      .Input("weights")
      .Input("scales")
      .Input("bias")
      .VariadicInput("steps")
      .Traits(kPure | kOutputStage)
      .Infer(InferDense)
      .Attach(Decompose{DecomposeDense})
      .Attach(CountMacs{DenseMacs});
  registrar.AddOp("panel_gather")
      .Summary("Picks rows of such weights, as floats")
      .Input("indices")
      .Input("weights")
      .Input("scales")
      .VariadicInput("steps")
      .Traits(kPure)
      .Infer(InferGather)
      .Attach(Evaluate{EvaluateGather})
      .Attach(Decompose{DecomposeGather});
}

}  // namespace qmill
