// The conversions whose scales no type of the IR can hold: those for blocks,
// those computed as the model runs, and those of 4 bits and uint16.

#include <algorithm>

#include "quantized/quantized.h"
#include "source_model.h"

namespace qmill::onnx_import {
namespace {

// Input `i` in floats, in a shape that broadcasts to input 0.
NodeOr Spread(SourceNode& node, size_t i) {
  if (node.input(i) == nullptr) return node.Scalar(0);
  const NodeOr values = node.Cast(node.input(i), ScalarType::kFloat32);
  const int64_t block = node.Int("block_size");
  const int64_t count = node.input(i)->tensor().elements();
  if (count == 1) return node.Reshape(values, {});
  QMILL_ASSIGN_OR_RETURN(const int64_t axis, node.Axis(1));
  const int64_t size = node.shape()[axis];
  if (block > 0) {
    const NodeOr blocks =
        node.Op("div", {node.Iota(size, 0, 1), node.IntList({block})});
    return node.Op("gather", {values, blocks}, {{"axis", axis}});
  }
  Shape shape(node.rank(), 1);
  shape[axis] = size;
  return node.Reshape(values, shape);
}

NodeOr Rounded(SourceNode& node, const NodeOr& steps, const NodeOr& zero_point,
               IntegerRange range, ScalarType type) {
  return node.Cast(
      node.Op("clip", {node.Op("add", {node.Op("round", {steps}), zero_point})},
              {{"min", range.min}, {"max", range.max}}),
      type);
}

// The `count` numbers of `bits` bits at the start of each of `rows` rows.
absl::StatusOr<std::vector<float>> Unpacked(const Tensor& packed, int64_t rows,
                                            int64_t count, int64_t bits) {
  const int64_t row_bytes = packed.size() / rows;
  QMILL_REQUIRE(
      packed.scalar() == ScalarType::kUint8 && count <= row_bytes * 8 / bits,
      ToString(packed.type()), " does not hold ", rows, " rows of ", count);
  std::vector<float> values(rows * count);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t bit = i / count * row_bytes * 8 + i % count * bits;
    values[i] = packed.data<uint8_t>()[bit / 8] >> bit % 8 & ((1 << bits) - 1);
  }
  return values;
}

}  // namespace

NodeOr QuantizeByFormula(SourceNode& node, int64_t element, ScalarType type) {
  const IntegerRange range = element == kUint16  ? IntegerRange{0, UINT16_MAX}
                             : element == kUint4 ? IntegerRange{0, 15}
                                                 : IntegerRangeOf(type);
  const NodeOr x = node.Cast(node.input(0), ScalarType::kFloat32);
  return Rounded(node, node.Op("div", {x, Spread(node, 1)}), Spread(node, 2),
                 range, type);
}

NodeOr DequantizeByFormula(SourceNode& node) {
  const NodeOr x = node.Cast(node.input(0), ScalarType::kFloat32);
  return node.Op("mul",
                 {node.Op("sub", {x, Spread(node, 2)}), Spread(node, 1)});
}

NodeOr DynamicQuantizeLinear(SourceNode& node) {
  const auto end = [&](const char* op, const char* bound) {
    const NodeOr found =
        node.Op(op, {node.input(0)}, {{"axes", Sequence(0, node.rank())}});
    return node.Op("clip", {node.Reshape(found, {})}, {{bound, 0.0}});
  };
  const NodeOr low = end("reduce_min", "max");
  const NodeOr width = node.Op("sub", {end("reduce_max", "min"), low});
  // By `where`, and not by a constant divisor, which would become a product.
  const NodeOr is_flat = node.Op("equal", {width, node.Scalar(0)});
  const NodeOr scale = node.Op(
      "div", {node.Op("where", {is_flat, node.Scalar(1), width}),
              node.Op("where", {is_flat, node.Scalar(1), node.Scalar(255)})});
  const NodeOr zero_point =
      Rounded(node, node.Op("neg", {node.Op("div", {low, scale})}),
              node.Scalar(0), {0, 255}, ScalarType::kUint8);
  return node.Tuple({Rounded(node, node.Op("div", {node.input(0), scale}),
                             node.Cast(zero_point, ScalarType::kFloat32),
                             {0, 255}, ScalarType::kUint8),
                     scale, zero_point});
}

NodeOr MatMulNBits(SourceNode& node) {
  const int64_t depth = node.Int("K");
  const int64_t units = node.Int("N");
  const int64_t bits = node.Int("bits", 4);
  const int64_t block = node.Int("block_size");
  QMILL_REQUIRE(std::min({depth, units, block}) > 0 &&
                    (bits == 2 || bits == 4 || bits == 8) &&
                    node.input(4) == nullptr,
                "expected sizes, 2, 4 or 8 bits, and no g_idx");
  const int64_t blocks = (depth - 1) / block + 1;
  QMILL_ASSIGN_OR_RETURN(const Tensor packed, node.ConstantInput(1));
  QMILL_ASSIGN_OR_RETURN(std::vector<float> weights,
                         Unpacked(packed, units, depth, bits));
  QMILL_ASSIGN_OR_RETURN(const Tensor scale, node.ConstantInput(2));
  const std::vector<float> scales = scale.ToFloats();
  std::vector<float> zeros(scales.size(), 1 << (bits - 1));
  if (node.input(3) != nullptr) {
    QMILL_ASSIGN_OR_RETURN(const Tensor given, node.ConstantInput(3));
    QMILL_ASSIGN_OR_RETURN(zeros, IsFloat(given.scalar())
                                      ? given.ToFloats()
                                      : Unpacked(given, units, blocks, bits));
  }
  QMILL_REQUIRE(
      std::ssize(scales) == units * blocks && zeros.size() == scales.size(),
      "expected a scale and a zero point for each block");
  for (int64_t i = 0; i < std::ssize(weights); ++i) {
    const int64_t at = i / depth * blocks + i % depth / block;
    weights[i] = (weights[i] - zeros[at]) * scales[at];
  }
  return node.Op(
      "dense",
      {node.input(0),
       node.Constant(Tensor::FromFloats({.shape = {units, depth}}, weights)),
       node.input(5) != nullptr ? node.input(5) : node.Zeros({units})});
}

}  // namespace qmill::onnx_import
