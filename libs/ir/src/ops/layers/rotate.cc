// Each block of channels times a Hadamard matrix of +1 and -1. That spreads a
// few huge channels over all of their block. Twice over, it multiplies by the
// block.

#include <bit>
#include <utility>
#include <vector>

#include "ops/pieces.h"
#include "qmill/ir/row_flow.h"

namespace qmill {
namespace {

constexpr int64_t kLargestBlock = 256;

absl::StatusOr<Type> InferRotate(const Node& node) {
  const TensorType& x = node.operand(0).tensor();
  const int64_t block = node.Int("block");
  QMILL_REQUIRE(block >= 2 && block <= kLargestBlock &&
                    std::has_single_bit<uint64_t>(block),
                "'block' must be a power of two from 2 to ", kLargestBlock);
  QMILL_REQUIRE(x.rank() > 0 && x.channels() % block == 0 &&
                    (IsFloat(x.scalar) || x.scalar == ScalarType::kInt8 ||
                     x.scalar == ScalarType::kInt16),
                "cannot rotate ", ToString(x), " in blocks of ", block);
  if (!IsFloat(x.scalar)) {
    QMILL_RETURN_IF_ERROR(
        CheckZeroPoint(node.Int("input_zero_point"), x.scalar));
  }
  QMILL_REQUIRE(node.IntList("shift").size() <= 1 &&
                    !node.spec().quantization.per_channel(),
                "it has one scale for all channels");
  return InferOutputStage(node, {AccumulatorOf(x.scalar), x.shape});
}

template <typename T>
std::vector<T> Butterflies(std::vector<T> values, size_t block) {
  for (size_t half = 1; half < block; half *= 2) {
    for (size_t first = 0; first < values.size(); first += 2 * half) {
      for (size_t i = first; i < first + half; ++i) {
        const T other = values[i + half];
        values[i + half] = values[i] - other;
        values[i] += other;
      }
    }
  }
  return values;
}

absl::Status EvaluateRotate(const Node& node, Inputs in, Outputs out) {
  const int64_t block = node.Int("block");
  if (IsFloat(in[0].scalar())) {
    StoreClipped(node, Butterflies(in[0].ToFloats(), block), out[0]);
  } else {
    StoreRequantized(
        node, AccumulatorOf(in[0].scalar()),
        Butterflies(Centered(in[0], node.Int("input_zero_point")), block),
        out[0]);
  }
  return absl::OkStatus();
}

// A dense layer on each block.
NodeOr DecomposeRotate(const Node& node, GraphBuilder& builder) {
  const TensorType& x = node.operand(0).tensor();
  const int64_t block = node.Int("block");
  Ints signs(block * block);
  for (int64_t i = 0; i < std::ssize(signs); ++i) {
    signs[i] = std::popcount<uint64_t>(i / block & i % block) % 2 == 0 ? 1 : -1;
  }
  TensorType weights{IsFloat(x.scalar) ? x.scalar : ScalarType::kInt8,
                     {block, block}};
  TensorType bias{AccumulatorOf(x.scalar), {block}};
  if (x.quantization.scales.size() == 1) {
    weights.quantization = Quantization::PerTensor(1);
    bias.quantization = Quantization::PerTensor(x.quantization.scale());
  }
  const Pieces p(builder);
  NodeSpec dense = Rewriter::Like(node);
  dense.op = "dense";
  dense.attributes.erase("block");
  dense.operands.clear();
  for (const NodeOr& operand :
       {p.Reshape(&node.operand(0), {x.elements() / block, block}),
        builder.Constant(Tensor::FromInts(weights, signs)),
        builder.Constant(Tensor(bias))}) {
    QMILL_ASSIGN_OR_RETURN(dense.operands.emplace_back(), operand);
  }
  return p.Reshape(builder.Add(std::move(dense)), x.shape);
}

NodeOr LowerRotate(const Node& node, const Operands& operands,
                   GraphBuilder& builder) {
  const Quantization& x = operands[0]->tensor().quantization;
  return builder.Op(
      "rotate", {operands[0]},
      {{"block", node.Int("block")}, {"input_zero_point", x.zero_point()}},
      Quantization::PerTensor(x.scale()));
}

}  // namespace

void AddRotate(Registrar& registrar) {
  registrar.AddOp("rotate")
      .Summary("Each block of channels times a Hadamard matrix of +1 and -1")
      .Input("x")
      .RequiredAttr("block", 0)
      .Attr("input_zero_point", 0)
      .Traits(kPure | kOutputStage)
      .Infer(InferRotate)
      .Attach(Evaluate{EvaluateRotate})
      .Attach(RowFlow{})
      .Attach(Decompose{DecomposeRotate})
      .Attach(QuantRule::Custom(LowerRotate));
}

}  // namespace qmill
