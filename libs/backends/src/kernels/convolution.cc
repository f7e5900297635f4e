// The kernel of conv2d and dense, whose weights are constant.

#include "kernels/convolution.h"

#include <array>
#include <utility>

#include "kernels/filters.h"
#include "kernels/output_stage.h"

namespace qmill {
namespace {

// Bytes keep their zero point, so its products come off the bias.
Tensor BiasFor(const Node& node, const Filters& filters, const Recast& recast,
               const Simd& simd) {
  if (!IsQuads(recast.packing) && recast.packing != Packing::kTiles)
    return filters.bias;
  const int64_t zero_point = IsQuads(recast.packing)
                                 ? ZeroPointOfQuads(node, simd)
                                 : node.Int("input_zero_point");
  Tensor bias = filters.bias.Clone();
  for (int64_t f = 0; f < bias.size(); ++f) {
    int64_t total = filters.totals[f];
    if (!recast.keeps_weights()) {
      total = 0;
      for (int64_t i = 0; i < recast.geometry.filter_size(); ++i) {
        const int64_t source = recast.SourceOf(f, i);
        if (source >= 0) total += filters.centered[source];
      }
    }
    // It may wrap, as the sums do.
    bias.mutable_data<uint32_t>()[f] -= zero_point * total;
  }
  return bias;
}

Tensor Pack(const Filters& filters, const Recast& recast,
            const Convolver& convolver) {
  Tensor packed({ScalarType::kUint8, {convolver.packed_bytes()}});
  const auto pack = [&]<typename T>(const auto* values, T) {
    if (recast.keeps_weights()) {
      return convolver.Pack(
          [values, size = filters.size](int64_t f, int64_t i) -> T {
            return values[f * size + i];
          },
          packed.mutable_data());
    }
    convolver.Pack(
        [&](int64_t f, int64_t i) -> T {
          const int64_t source = recast.SourceOf(f, i);
          return source < 0 ? 0 : values[source];
        },
        packed.mutable_data());
  };
  if (filters.is_float()) {
    pack(filters.floats, float{});
  } else if (SlotsPerStep(recast.packing) == 4 ||
             recast.packing == Packing::kBytePairs) {
    pack(filters.centered.data(), int8_t{});
  } else {
    pack(filters.centered.data(), int16_t{});
  }
  return packed;
}

}  // namespace

ConvGeometry GeometryOf(const Node& node) {
  const TensorType& x = node.operand(0).tensor();
  ConvGeometry matrix = ConvGeometry::OfMatrices(
      x.elements() / x.channels(), x.channels(), node.tensor().channels());
  if (node.Is("dense")) return matrix;
  matrix.groups = node.Int("groups");
  const ConvGeometry whole{x.shape[0], Window::Of(node), matrix.channels,
                           matrix.filters, matrix.groups};
  return whole.is_pointwise() ? matrix : whole;
}

ConvolutionKernel::ConvolutionKernel(const Node& node, const Filters& filters,
                                     const Recast& recast, Convolver convolver,
                                     const Simd& simd, PackedWeights& shared)
    : convolver_(std::move(convolver)), fold_(recast.fold) {
  convolver_.Plan(node, BiasFor(node, filters, recast, simd),
                  filters.largest_sum);
  if (recast.layer.is_pointwise() && node.tensor().rank() > 1)
    rows_in_line_ = node.shape().end()[-2] / recast.fold;
  const Tensor& weights = *node.operand(1).constant();
  Ints layout = convolver_.Layout();
  layout.insert(layout.end(), {static_cast<int64_t>(weights.scalar()),
                               node.Int("weight_zero_point")});
  if (!recast.keeps_weights()) {
    const WindowAxis& columns = recast.layer.window.columns;
    layout.insert(layout.end(),
                  {recast.fold, recast.dropped_rows, recast.layer.groups,
                   columns.kernel, columns.stride, columns.dilation});
  }
  packed_ = shared.Of(weights, std::move(layout),
                      [&] { return Pack(filters, recast, convolver_); });
  convolver_.ForgetSlots();
  weights.Evict();
}

std::unique_ptr<ConvolutionKernel> ConvolutionKernel::Make(
    const Node& node, const Filters& filters, const Recast& recast,
    const Simd& simd, PackedWeights& shared) {
  Convolver convolver(node, recast.geometry, node.Int("input_zero_point"),
                      recast.packing, simd);
  if (!convolver.fits()) return nullptr;
  return std::make_unique<ConvolutionKernel>(
      node, filters, recast, std::move(convolver), simd, shared);
}

std::string ConvolutionKernel::name() const {
  static constexpr std::array<const char*, kPackings> kNames = {
      "floats",          "int16 pairs",    "int8 pairs",  "quads",
      "small quads",     "tiles",          "split tiles", "depthwise floats",
      "depthwise pairs", "depthwise quads"};
  return absl::StrCat(kNames[static_cast<int>(convolver_.packing())],
                      convolver_.geometry().gathers ? ", gathered" : "",
                      fold_ > 1 ? absl::StrCat(" x", fold_) : "",
                      convolver_.stays_in_lanes() ? "" : " in 64 bits");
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
  if (auto kernel = MakeFloatDepthwise(node, geometry, filters, simd))
    return kernel;
  const Recast recast =
      Recast::Of(geometry, x.rank() > 1 ? node.shape().end()[-2] : 1, x.scalar,
                 filters, simd);
  if (auto kernel = MakeWinograd(node, geometry, filters, recast.packing, simd))
    return kernel;
  return ConvolutionKernel::Make(node, filters, recast, simd, shared);
}

}  // namespace qmill
