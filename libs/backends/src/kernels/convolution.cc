// The kernel of conv2d and dense, whose weights are constant.

#include "kernels/convolution.h"

#include <utility>

#include "kernels/filters.h"
#include "kernels/output_stage.h"

namespace qmill {
namespace {

ConvGeometry GeometryOf(const Node& node) {
  const TensorType& x = node.operand(0).tensor();
  ConvGeometry matrix = ConvGeometry::OfMatrices(
      x.elements() / x.channels(), x.channels(), node.tensor().channels());
  if (node.Is("dense")) return matrix;
  matrix.groups = node.Int("groups");
  const Window window = Window::Of(node);
  const auto is_pointwise = [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.output() == axis.input;
  };
  if (is_pointwise(window.rows) && is_pointwise(window.columns)) return matrix;
  return {x.shape[0], window, matrix.channels, matrix.filters, matrix.groups};
}

Packing ChoosePacking(const Node& node, const ConvGeometry& geometry,
                      const Filters& filters, const Simd& simd) {
  if (geometry.is_depthwise()) {
    return filters.is_float() ? Packing::kDepthwiseFloats
                              : Packing::kDepthwisePairs;
  }
  if (filters.is_float()) return Packing::kFloats;
  if (!filters.fit_bytes) return Packing::kPairs;
  const auto can = [&](Packing packing) {
    return SizeOf(node.operand(0).scalar()) == 1 &&
           simd.multiply[static_cast<int>(packing)] != nullptr;
  };
  if (can(Packing::kQuads)) return Packing::kQuads;
  if (filters.pairs_fit_words && can(Packing::kSmallQuads))
    return Packing::kSmallQuads;
  // Weights that are used once cost what it costs to fetch them.
  return geometry.pixels() == 1 ? Packing::kBytePairs : Packing::kPairs;
}

// Quads keep their zero point, so its products come off the bias.
Tensor BiasForQuads(const Node& node, const Filters& filters,
                    const Simd& simd) {
  int64_t zero_point = node.Int("input_zero_point");
  if (ElementOf(node.operand(0).scalar()) != simd.quad_element) {
    zero_point += simd.quad_element == Element::kUint8 ? 128 : -128;
  }
  Tensor bias = filters.bias.Clone();
  for (int64_t f = 0; f < bias.size(); ++f) {
    // It may wrap, as the sums do.
    bias.mutable_data<uint32_t>()[f] -= zero_point * filters.totals[f];
  }
  return bias;
}

Tensor Pack(const Filters& filters, Packing packing,
            const Convolver& convolver) {
  Tensor packed({ScalarType::kUint8, {convolver.packed_bytes()}});
  const auto pack = [&]<typename T>(const auto* values, T) {
    convolver.Pack(
        [values, size = filters.size](int64_t f, int64_t i) -> T {
          return values[f * size + i];
        },
        packed.mutable_data());
  };
  if (filters.is_float()) {
    pack(filters.floats, float{});
  } else if (IsQuads(packing) || packing == Packing::kBytePairs) {
    pack(filters.centered.data(), int8_t{});
  } else {
    pack(filters.centered.data(), int16_t{});
  }
  return packed;
}

}  // namespace

ConvolutionKernel::ConvolutionKernel(const Node& node, const Filters& filters,
                                     Packing packing, Convolver convolver,
                                     const Simd& simd, PackedWeights& shared)
    : convolver_(std::move(convolver)) {
  convolver_.Plan(
      node, IsQuads(packing) ? BiasForQuads(node, filters, simd) : filters.bias,
      filters.largest_sum);
  const Tensor& weights = *node.operand(1).constant();
  Ints layout = convolver_.Layout();
  layout.insert(layout.end(), {static_cast<int64_t>(weights.scalar()),
                               node.Int("weight_zero_point")});
  packed_ = shared.Of(weights, std::move(layout),
                      [&] { return Pack(filters, packing, convolver_); });
  weights.Evict();
}

std::unique_ptr<ConvolutionKernel> ConvolutionKernel::Make(
    const Node& node, const Filters& filters, const Simd& simd,
    PackedWeights& shared) {
  const ConvGeometry geometry = GeometryOf(node);
  const Packing packing = ChoosePacking(node, geometry, filters, simd);
  Convolver convolver(node, geometry, node.Int("input_zero_point"), packing,
                      simd);
  if (!convolver.fits()) return nullptr;
  return std::make_unique<ConvolutionKernel>(
      node, filters, packing, std::move(convolver), simd, shared);
}

std::unique_ptr<HostKernel> MakeConvolution(PackedWeights& shared,
                                            const Node& node,
                                            const Simd& simd) {
  const TensorType& x = node.operand(0).tensor();
  if (!ElementOf(x.scalar) || IsHalfFloat(node.operand(2).scalar()) ||
      node.operand(1).constant() == nullptr ||
      node.operand(2).constant() == nullptr) {
    return nullptr;
  }
  const ConvGeometry geometry = GeometryOf(node);
  const Filters filters(node);
  // A dot product is faster than Winograd's int16.
  if (ChoosePacking(node, geometry, filters, simd) != Packing::kQuads) {
    if (auto kernel = MakeWinograd(node, geometry, filters, simd))
      return kernel;
  }
  return ConvolutionKernel::Make(node, filters, simd, shared);
}

}  // namespace qmill
