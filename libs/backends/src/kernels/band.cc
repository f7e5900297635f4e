#include "kernels/band.h"

#include "kernels/kernels.h"
#include "kernels/output_stage.h"

namespace qmill {
namespace {

int64_t StagedSize(Packing packing) {
  if (IsDepthwise(packing)) return 4;
  if (IsQuads(packing) || IsTiles(packing)) return 1;
  return packing == Packing::kPairs || packing == Packing::kBytePairs ? 2 : 4;
}

}  // namespace

int64_t ZeroPointOfQuads(const Node& node, const Simd& simd) {
  const int64_t own = node.Int("input_zero_point");
  if (ElementOf(node.operand(0).scalar()) == simd.quad_element) return own;
  return own + (simd.quad_element == Element::kUint8 ? 128 : -128);
}

Band::Band(const ConvGeometry& geometry, ScalarType type, int64_t zero_point,
           Packing packing, const Simd& simd)
    : rows_(geometry.window.rows),
      stage_(simd.stage[static_cast<int>(packing)]),
      interleave_(IsDepthwise(packing) && !IsFloat(type) ? 2 : 1),
      pixel_bytes_(geometry.channels * StagedSize(packing)),
      pixel_stride_(pixel_bytes_ * geometry.window.columns.stride *
                    geometry.fold),
      planes_(packing == Packing::kSplitTiles ? 2 : 1),
      overrun_(5 * kOverrun +
               (IsTiles(packing) ? kTileSide * pixel_stride_ : 0)) {
  WindowAxis columns = geometry.window.columns;
  // With whole strides in a row, a tile can run on into the next.
  if (IsTiles(packing) && !geometry.gathers) {
    const int64_t padded =
        columns.leading_pad + columns.input + columns.trailing_pad;
    columns.trailing_pad += RoundUp(padded, columns.stride) - padded;
  }
  staging_ = {.element = *ElementOf(type),
              .image_rows = rows_.input,
              .row_elements = columns.input * geometry.channels,
              .leading = columns.leading_pad * geometry.channels,
              .trailing = columns.trailing_pad * geometry.channels,
              .zero_point = static_cast<int32_t>(zero_point)};
  input_row_bytes_ = staging_.row_elements * SizeOf(type);
  row_bytes_ = (columns.leading_pad + columns.input + columns.trailing_pad) *
               pixel_bytes_;
  const bool pads_rows = rows_.leading_pad + rows_.trailing_pad > 0;
  const bool needs_no_conversion =
      IsFloat(type) ||
      (packing == Packing::kPairs && type == ScalarType::kInt16 &&
       zero_point == 0) ||
      (packing == Packing::kTiles && geometry.gathers) ||
      (IsQuads(packing) && interleave_ == 1 &&
       staging_.element == simd.quad_element);
  if (needs_no_conversion && !pads_rows &&
      staging_.leading + staging_.trailing == 0)
    least_in_place_ = 0;
  if (packing == Packing::kTiles && geometry.is_pointwise() &&
      !geometry.gathers)
    least_in_place_ = DivideUp(kTileSide, geometry.width());
  if (pads_rows || interleave_ > 1) {
    padding_row_ = Tensor::FromInts({type, {staging_.row_elements}},
                                    Ints(staging_.row_elements, zero_point));
    staging_.padding_row = padding_row_.data();
  }
}

double Band::Bytes(int64_t lines) const {
  return static_cast<double>(DivideUp(Rows(lines), interleave_)) * row_bytes_;
}

int64_t Band::ScratchBytes(int64_t lines) const {
  if (least_in_place_ == 0) return 0;
  return planes_ *
         RoundUp(Bytes(std::min(lines, least_in_place_)) + overrun_, 64);
}

void Band::Reserve(int64_t lines) {
  staging_.plane_bytes = ScratchBytes(lines) / planes_;
}

const std::byte* Band::Stage(const std::byte* x, int64_t image,
                             int64_t first_line, int64_t lines,
                             std::byte* scratch) const {
  x += image * rows_.input * input_row_bytes_;
  const int64_t first_row = rows_.Source(first_line, 0);
  if (IsInPlace(lines)) return x + first_row * input_row_bytes_;
  stage_(staging_, x, first_row, Rows(lines), scratch);
  return scratch;
}

}  // namespace qmill
