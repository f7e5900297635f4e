// Products of bytes with Arm's i8mm, which takes two rows and two filters,
// eight bytes deep. The weights are packed as for the dot product.

#if HWY_TARGET == HWY_NEON
// `smmla %0.4s, %1.16b, %2.16b`, encoded as in QuadSteps.
HWY_INLINE void AddOctets(int32x4_t rows, int32x4_t filters, int32x4_t& sums) {
  asm(QMILL_NUMBER_REGISTERS
      ".inst 0x4e80a400 | .Lqmill_%0 | (.Lqmill_%1 << 5) | (.Lqmill_%2 << 16)"
      : "+w"(sums)
      : "w"(rows), "w"(filters));
}

// Eight rows of a panel of two vectors.
template <typename Sink>
HWY_INLINE void MultiplyOctets(const PanelProduct& product, int64_t first_row,
                               const Sink& sink) {
  constexpr int kRows = 8;
  // By pair of rows and pair of filters.
  int32x4_t sums[kRows / 2][4];
  const std::byte* rows[kRows];
  QMILL_UNROLL for (int r = 0; r < kRows; ++r) {
    rows[r] = product.input + product.row_offsets[first_row + r];
    sums[r / 2][r % 2] = sums[r / 2][2 + r % 2] = vdupq_n_s32(0);
  }
  const auto* weights = reinterpret_cast<const int32_t*>(product.weights);
  const auto add = [&](int64_t at,
                       bool has_two) __attribute__((always_inline)) {
    int32x4_t filters[4];
    QMILL_UNROLL for (int v = 0; v < 2; ++v) {
      const int32x4_t first = vld1q_s32(weights + 4 * v);
      const int32x4_t second =
          has_two ? vld1q_s32(weights + 8 + 4 * v) : vdupq_n_s32(0);
      filters[2 * v] = vzip1q_s32(first, second);
      filters[2 * v + 1] = vzip2q_s32(first, second);
    }
    weights += has_two ? 16 : 8;
    QMILL_UNROLL for (int r = 0; r < kRows; r += 2) {
      const int32x4_t both = vreinterpretq_s32_s8(vcombine_s8(
          vld1_s8(reinterpret_cast<const int8_t*>(rows[r] + at)),
          vld1_s8(reinterpret_cast<const int8_t*>(rows[r + 1] + at))));
      QMILL_UNROLL for (int f = 0; f < 4; ++f)
          AddOctets(both, filters[f], sums[r / 2][f]);
    }
  };
  for (int64_t s = 0; s < product.segment_count; ++s) {
    const Segment segment = product.segments[s];
    for (int64_t step = 0; step + 2 <= segment.steps; step += 2)
      add(segment.offset + 4 * step, true);
    if (segment.steps % 2 == 1)
      add(segment.offset + 4 * (segment.steps - 1), false);
  }
  IntVector whole[kRows][2];
  QMILL_UNROLL for (int i = 0; i < kRows; ++i) {
    const int r = i / 2 * 2;
    const int v = i % 2;
    const int64x2_t left = vreinterpretq_s64_s32(sums[r / 2][2 * v]);
    const int64x2_t right = vreinterpretq_s64_s32(sums[r / 2][2 * v + 1]);
    const IntVector bias =
        hn::LoadU(I32(), static_cast<const int32_t*>(product.bias) + 4 * v);
    whole[r][v] =
        IntVector(vreinterpretq_s32_s64(vzip1q_s64(left, right))) + bias;
    whole[r + 1][v] =
        IntVector(vreinterpretq_s32_s64(vzip2q_s64(left, right))) + bias;
  }
  sink.Take(whole, first_row);
}

// Shallow products and last rows stay with the dot product.
void MultiplyPanelInOctets(const PanelProduct& product) {
  constexpr int64_t kLeastSteps = 8;
  if (product.vectors != 2 || product.rows < 8 ||
      product.segments[0].steps < kLeastSteps)
    return MultiplyPanel<QuadSteps, false>(product);
  int64_t row = 0;
  for (; row + 8 <= product.rows; row += 8)
    MultiplyOctets(product, row, ToSums(product));
  PanelProduct rest = product;
  rest.row_offsets += row;
  rest.rows -= row;
  rest.sums = static_cast<int32_t*>(product.sums) + row * 2 * kLanes;
  MultiplyAllRows<QuadSteps, false, 2, ToSums>(rest);
  if (product.tile != nullptr) StoreTile(*product.epilogue, *product.tile);
}
#endif
