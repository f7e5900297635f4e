// Products with weights that stay in the layout of their file.

constexpr int64_t kPanelWidth = StoredPanel::kWidth;
// Four bytes of each filter.
constexpr int64_t kLineBytes = 4 * kPanelWidth;
// A lone row uses each weight once, so memory is what it waits for.
constexpr int64_t kFetchAhead = 4096;

HWY_INLINE IntVector Spread(const std::byte* quad) {
  int32_t bits = 0;
  std::memcpy(&bits, quad, sizeof bits);
  return hn::Set(I32(), bits);
}

HWY_INLINE IntVector LowHalves(IntVector bytes) {
  return hn::And(bytes, hn::Set(I32(), 0x0F0F0F0F));
}

template <typename Steps>
HWY_INLINE void RowTimesBytes(const StoredPanel& panel, const std::byte* x,
                              int32_t* out) {
  constexpr int kVectors = kPanelWidth / kLanes;
  constexpr bool kIsOffset = kQuadElement == Element::kUint8;
  const IntVector middle = hn::BitCast(I32(), hn::Set(U8(), 0x80));
  typename Steps::Sum sums[kVectors];
  typename Steps::Sum offsets[kVectors];
  QMILL_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = offsets[v] =
      Steps::From(hn::Zero(I32()));
  const std::byte* line = panel.weights;
  for (int64_t i = 0; i < panel.depth; i += 4, line += kLineBytes) {
    __builtin_prefetch(line + kFetchAhead, 0, 2);
    __builtin_prefetch(line + kFetchAhead + 64, 0, 2);
    const IntVector quad = Spread(x + i);
    QMILL_UNROLL for (int v = 0; v < kVectors; ++v) {
      const IntVector weights = LoadBytes(I32(), line + v * kVectorBytes);
      Steps::Add(quad, weights, sums[v]);
      if constexpr (kIsOffset) Steps::Add(middle, weights, offsets[v]);
    }
  }
  QMILL_UNROLL for (int v = 0; v < kVectors; ++v) hn::StoreU(
      Steps::Finish(sums[v] - offsets[v], nullptr), I32(), out + v * kLanes);
}

// The half bytes are the unsigned side of each product.
template <typename Steps>
HWY_INLINE void RowTimesHalves(const StoredPanel& panel, const std::byte* x,
                               const int32_t* offsets, int32_t* out) {
  constexpr int kVectors = kPanelWidth / kLanes;
  constexpr int kLines = StoredPanel::kBlock / 8;
  IntVector sums[kVectors];
  QMILL_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = hn::Zero(I32());
  for (int64_t b = 0; b < panel.depth / StoredPanel::kBlock; ++b) {
    const std::byte* block = panel.weights + b * kLines * kLineBytes;
    const std::byte* quads = x + b * StoredPanel::kBlock;
    QMILL_UNROLL for (int64_t at = 0; at < kLines * kLineBytes; at += 64)
        __builtin_prefetch(block + kFetchAhead + at, 0, 2);
    __builtin_prefetch(panel.steps + b * kPanelWidth + kFetchAhead / 8, 0, 2);
    QMILL_UNROLL for (int v = 0; v < kVectors; ++v) {
      auto low = Steps::From(hn::Set(I32(), offsets[b]));
      auto high = Steps::From(hn::Zero(I32()));
      QMILL_UNROLL for (int i = 0; i < kLines; ++i) {
        const IntVector both =
            LoadBytes(I32(), block + i * kLineBytes + v * kVectorBytes);
        Steps::Add(LowHalves(both), Spread(quads + 8 * i), low);
        Steps::Add(LowHalves(hn::ShiftRight<4>(both)),
                   Spread(quads + 8 * i + 4), high);
      }
      sums[v] += Steps::Finish(low + high, nullptr) *
                 LoadAs(I32(), panel.steps + b * kPanelWidth + v * kLanes);
    }
  }
  QMILL_UNROLL for (int v = 0; v < kVectors; ++v)
      hn::StoreU(sums[v], I32(), out + v * kLanes);
}

template <typename Steps>
void MultiplyRow(const StoredPanel& panel, const std::byte* x,
                 const int32_t* offsets, int32_t* sums) {
  if (panel.steps == nullptr) return RowTimesBytes<Steps>(panel, x, sums);
  RowTimesHalves<Steps>(panel, x, offsets, sums);
}

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4
constexpr auto kMultiplyRowOfSmallQuads = MultiplyRow<SmallQuadSteps>;
#else
constexpr std::nullptr_t kMultiplyRowOfSmallQuads = nullptr;
#endif

void UnpackPanel(const StoredPanel& panel, int64_t first_filter,
                 std::byte* quads) {
  constexpr int64_t kQuadBytes = 2 * kVectorBytes;
  const std::byte* const weights = panel.weights + 4 * first_filter;
  if (panel.steps == nullptr) {
    for (int64_t i = 0; i < panel.depth / 4; ++i)
      std::memcpy(quads + i * kQuadBytes, weights + i * kLineBytes, kQuadBytes);
    return;
  }
  constexpr int kLines = StoredPanel::kBlock / 8;
  for (int64_t b = 0; b < panel.depth / StoredPanel::kBlock; ++b) {
    QMILL_UNROLL for (int v = 0; v < 2; ++v) {
      // For a step below 0, (n - 8) * step is (15 - n - 7) * size. Sizes times
      // half bytes fit a byte, so two can be multiplied at once.
      const IntVector step = LoadAs(
          I32(), panel.steps + b * kPanelWidth + first_filter + v * kLanes);
      const IntVector flip = hn::BroadcastSignBit(step);
      const IntVector size = hn::Abs(step);
      const auto sizes =
          hn::BitCast(I16(), hn::Or(size, hn::ShiftLeft<16>(size)));
      const auto middle = hn::BitCast(
          U8(),
          sizes * hn::BitCast(I16(),
                              hn::Set(I32(), 0x08080808) -
                                  hn::And(flip, hn::Set(I32(), 0x01010101))));
      const auto put = [&](IntVector halves, int64_t line) HWY_ATTR {
        StoreBytes(
            hn::BitCast(U8(), hn::BitCast(I16(), LowHalves(halves)) * sizes) -
                middle,
            quads + line * kQuadBytes + v * kVectorBytes);
      };
      QMILL_UNROLL for (int64_t i = b * kLines; i < (b + 1) * kLines; ++i) {
        const std::byte* from = weights + i * kLineBytes + v * kVectorBytes;
        __builtin_prefetch(from + kFetchAhead, 0, 2);
        const IntVector both = hn::Xor(LoadBytes(I32(), from), flip);
        put(both, 2 * i);
        put(hn::ShiftRight<4>(both), 2 * i + 1);
      }
    }
  }
}

void ScalePanel(const ScaledSums& shared, const int32_t* sums, float* out) {
  const ScaledSums how = shared;
  const F32 d;
  for (int64_t c = 0; c < how.columns; c += kLanes) {
    const FloatVector scale = hn::LoadU(d, how.scales + c);
    const FloatVector bias = hn::LoadU(d, how.bias + c);
    const IntVector offset = hn::LoadU(I32(), sums + how.rows * 2 * kLanes + c);
    for (int64_t row = 0; row < how.rows; ++row) {
      const IntVector sum =
          hn::LoadU(I32(), sums + row * 2 * kLanes + c) - offset;
      const FloatVector y =
          hn::ConvertTo(d, sum) * scale * hn::Set(d, how.steps[row]) + bias;
      StoreFirst(ClipFloats(y, hn::Set(d, how.min), hn::Set(d, how.max)),
                 how.columns - c, out + row * how.stride + c);
    }
  }
}
