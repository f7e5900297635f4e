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

#if HWY_TARGET == HWY_AVX3
// With VBMI, a shuffle reads 128 entries.
void LookUpInHalves(const uint8_t* table, const uint8_t* in, int64_t count,
                    uint8_t* out) {
  const U8 d;
  const hn::Vec<U8> quarters[4] = {
      hn::LoadU(d, table), hn::LoadU(d, table + 64), hn::LoadU(d, table + 128),
      hn::LoadU(d, table + 192)};
  for (int64_t i = 0; i < count; i += kVectorBytes) {
    const auto x = hn::LoadU(d, in + i);
    const auto half = [&](int first) HWY_ATTR {
      auto y = x;
      asm("vpermi2b %2, %1, %0"
          : "+v"(y.raw)
          : "v"(quarters[first].raw), "v"(quarters[first + 1].raw));
      return y;
    };
    StoreFirst(hn::IfThenElse(hn::MaskFromVec(x), half(2), half(0)), count - i,
               out + i);
  }
}
#endif

void CopyRuns(const RunCopy& shared, const std::byte* from, std::byte* to) {
  const RunCopy copy = shared;
  for (int64_t row = 0; row < copy.rows; ++row) {
    const std::byte* const source = from + row * copy.from_stride;
    auto* const target = reinterpret_cast<uint8_t*>(to + row * copy.to_stride);
    for (int64_t i = 0; i < copy.bytes; i += kVectorBytes)
      StoreFirst(LoadBytes(U8(), source + i), copy.bytes - i, target + i);
  }
}

// Squares at the edges overlap those before them.
template <typename T>
HWY_INLINE void TransposeAs(const RunCopy how, const std::byte* from,
                            std::byte* to) {
  const hn::Full128<T> d;
  constexpr int kSide = 16 / sizeof(T);
  const int64_t columns = how.bytes / sizeof(T);
  for (int64_t c = 0; c < columns; c += kSide) {
    const int64_t column = std::min(c, columns - kSide);
    for (int64_t r = 0; r < how.rows; r += kSide) {
      const int64_t row = std::min(r, how.rows - kSide);
      hn::Vec128<T> x[kSide];
      QMILL_UNROLL for (int i = 0; i < kSide; ++i) x[i] =
          LoadBytes(d, from + (row + i) * how.from_stride + column * sizeof(T));
      QMILL_UNROLL for (int round = 1; round < kSide; round *= 2) {
        hn::Vec128<T> y[kSide];
        QMILL_UNROLL for (int i = 0; i < kSide / 2; ++i) {
          y[2 * i] = hn::InterleaveLower(d, x[i], x[i + kSide / 2]);
          y[2 * i + 1] = hn::InterleaveUpper(d, x[i], x[i + kSide / 2]);
        }
        QMILL_UNROLL for (int i = 0; i < kSide; ++i) x[i] = y[i];
      }
      QMILL_UNROLL for (int i = 0; i < kSide; ++i)
          StoreBytes(x[i], to + (column + i) * how.to_stride + row * sizeof(T));
    }
  }
}

void Transpose(const RunCopy& how, int64_t size, const std::byte* from,
               std::byte* to) {
  if (size == 1) return TransposeAs<uint8_t>(how, from, to);
  if (size == 2) return TransposeAs<uint16_t>(how, from, to);
  TransposeAs<uint32_t>(how, from, to);
}

template <typename T>
HWY_INLINE void InterleaveAs(const std::byte* planes, int64_t stride,
                             int64_t channels, int64_t count, T* out) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kStep = hn::MaxLanes(d);
  const auto put = [&](int64_t i, T* to) HWY_ATTR {
    const auto plane = [&](int c) HWY_ATTR {
      return LoadBytes(d, planes + c * stride + i * sizeof(T));
    };
    if (channels == 2) return hn::StoreInterleaved2(plane(0), plane(1), d, to);
    if (channels == 3)
      return hn::StoreInterleaved3(plane(0), plane(1), plane(2), d, to);
    hn::StoreInterleaved4(plane(0), plane(1), plane(2), plane(3), d, to);
  };
  T rest[4 * kStep];
  for (int64_t i = 0; i < count; i += kStep)
    put(i, i + kStep <= count ? out + i * channels : rest);
  std::copy_n(rest, count % kStep * channels,
              out + count / kStep * kStep * channels);
}

void Interleave(const std::byte* planes, int64_t stride, int64_t channels,
                int64_t size, int64_t count, std::byte* out) {
  const auto as = [&]<typename T>(T) HWY_ATTR {
    InterleaveAs(planes, stride, channels, count, reinterpret_cast<T*>(out));
  };
  if (size == 1) return as(uint8_t{});
  if (size == 2) return as(uint16_t{});
  as(uint32_t{});
}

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
