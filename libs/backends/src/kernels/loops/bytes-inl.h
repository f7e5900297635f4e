// Tables and shuffles of bytes.

#if HWY_TARGET == HWY_NEON
void LookUp(const uint8_t* table, const uint8_t* in, int64_t count,
            uint8_t* out) {
  uint8x16x4_t quarters[4];
  for (int q = 0; q < 4; ++q) quarters[q] = vld1q_u8_x4(table + 64 * q);
  for (int64_t i = 0; i < count; i += kVectorBytes) {
    const uint8x16_t x = vld1q_u8(in + i);
    uint8x16_t y = vqtbl4q_u8(quarters[0], x);
    QMILL_UNROLL for (int q = 1; q < 4; ++q) {
      y = vqtbx4q_u8(y, quarters[q], vsubq_u8(x, vdupq_n_u8(64 * q)));
    }
    StoreFirst(hn::Vec<U8>(y), count - i, out + i);
  }
}
#else
// A shuffle reads 16 entries, and gives 0 for a negative index. So within each
// half of the table, the differences between its rows add up to the right one.
void LookUp(const uint8_t* table, const uint8_t* in, int64_t count,
            uint8_t* out) {
  const U8 d;
  hn::Vec<U8> differences[16];
  for (int row = 0; row < 16; ++row) {
    differences[row] = hn::LoadDup128(d, table + 16 * row);
    if (row % 8 > 0)
      differences[row] -= hn::LoadDup128(d, table + 16 * row - 16);
  }
  for (int64_t i = 0; i < count; i += kVectorBytes) {
    const auto x = hn::LoadU(d, in + i);
    auto index = hn::And(x, hn::Set(d, 0x7F));
    auto lower = hn::Zero(d);
    auto upper = hn::Zero(d);
    QMILL_UNROLL for (int row = 0; row < 8; ++row) {
      lower += hn::TableLookupBytesOr0(differences[row], index);
      upper += hn::TableLookupBytesOr0(differences[8 + row], index);
      index -= hn::Set(d, 16);
      asm("" : "+v"(index.raw), "+v"(lower.raw), "+v"(upper.raw));
    }
    // Such a mask looks at the top bit alone.
    StoreFirst(hn::IfThenElse(hn::MaskFromVec(x), upper, lower), count - i,
               out + i);
  }
}
#endif

template <int Windows>
HWY_INLINE void ShuffleRows(const ByteShuffle& shuffle,
                            const std::byte* const* inputs, int64_t rows,
                            std::byte* out, int64_t out_stride) {
  const hn::Full128<uint8_t> d;
  const std::byte* from[Windows];
  int64_t strides[Windows];
  hn::Vec128<uint8_t> picks[Windows];
  QMILL_UNROLL for (int w = 0; w < Windows; ++w) {
    const ByteShuffle::Window& window = shuffle.windows[w];
    strides[w] = window.stride;
    from[w] = inputs[window.input] + window.offset;
    picks[w] = hn::LoadU(d, window.picks);
  }
#pragma GCC unroll 2
  for (int64_t row = 0; row < rows; ++row) {
    auto bytes = hn::Zero(d);
    QMILL_UNROLL for (int w = 0; w < Windows; ++w) {
      bytes |= hn::TableLookupBytesOr0(LoadBytes(d, from[w] + row * strides[w]),
                                       picks[w]);
    }
    StoreBytes(bytes, out + row * out_stride);
  }
}

void ShuffleBytes(const ByteShuffle& shuffle, const std::byte* const* inputs,
                  int64_t rows, std::byte* out, int64_t out_stride) {
  static_assert(ByteShuffle::kMaxWindows == 4);
  switch (shuffle.windows.size()) {
    case 1:
      return ShuffleRows<1>(shuffle, inputs, rows, out, out_stride);
    case 2:
      return ShuffleRows<2>(shuffle, inputs, rows, out, out_stride);
    case 3:
      return ShuffleRows<3>(shuffle, inputs, rows, out, out_stride);
    default:
      return ShuffleRows<4>(shuffle, inputs, rows, out, out_stride);
  }
}
