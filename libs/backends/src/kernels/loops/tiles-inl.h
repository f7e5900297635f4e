// Products of bytes on AMX, whose tiles hold 16 rows of 16 steps.

#if HWY_TARGET == HWY_AVX3
// Loading a layout takes as long as a small product, so qmill's stays in place,
// unless another library in this thread counts on its own.
class TileLayout {
 public:
  TileLayout() {
    static constexpr Config kOwn = {
        .palette = 1,
        .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
        .rows = {16, 16, 16, 16, 16, 16, 16, 16}};
    asm volatile("sttilecfg %0" : "=m"(before_));
    const bool differs = std::memcmp(&before_, &kOwn, sizeof kOwn) != 0;
    restores_ = differs && before_.palette != 0;
    if (differs) asm volatile("ldtilecfg %0" ::"m"(kOwn));
  }
  ~TileLayout() {
    if (restores_) asm volatile("ldtilecfg %0" ::"m"(before_));
  }

 private:
  struct alignas(64) Config {
    uint8_t palette;
    uint8_t reserved[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
  };
  Config before_;
  bool restores_;
};

template <int Tile>
HWY_INLINE void LoadTile(const void* from, int64_t stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride),
               "i"(Tile)
               : "memory");
}

template <int Tile>
HWY_INLINE void SaveTile(void* to, int64_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"(stride),
               "i"(Tile)
               : "memory");
}

template <int Sums, int Input, int Weights>
HWY_INLINE void AddTiles(bool is_signed) {
  if (is_signed) {
    asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(Sums), "i"(Input),
                 "i"(Weights));
  } else {
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(Sums), "i"(Input),
                 "i"(Weights));
  }
}

constexpr int64_t kSumLanes = 2 * kLanes;
constexpr int64_t kGroupLanes = kTileSide * kSumLanes;

// Sends a few rows of sums through any epilogue.
class AnyEpilogue {
 public:
  HWY_INLINE explicit AnyEpilogue(const PanelProduct& product)
      : epilogue_(product.epilogue) {
    if (product.tile == nullptr) return;
    slice_ = *product.tile;
    storer_ = StorerOf(*epilogue_, slice_, 0);
  }

  HWY_INLINE void Store(const int32_t* sums, const int32_t* offsets,
                        int64_t rows) {
    slice_.sums = sums;
    slice_.rows = rows;
    slice_.row_offsets = offsets;
    storer_(*epilogue_, slice_, 0);
  }

 private:
  const Epilogue* epilogue_;
  Tile slice_{};
  Storer storer_ = nullptr;
};

// The same without a call, for two whole vectors.
template <typename T, Rounding Mode>
class KnownEpilogue {
 public:
  HWY_INLINE explicit KnownEpilogue(const PanelProduct& product)
      : finish_(*product.epilogue, product.tile->first_ratio),
        out_(reinterpret_cast<T*>(product.tile->out)) {}

  HWY_INLINE void Store(const int32_t* sums, const int32_t* offsets,
                        int64_t rows) const {
    const auto put =
        [&](const int32_t* a, const int32_t* b, int32_t first, int32_t second)
            __attribute__((always_inline)) HWY_ATTR {
              finish_({hn::Load(I32(), a), hn::Load(I32(), a + kLanes),
                       hn::Load(I32(), b), hn::Load(I32(), b + kLanes)},
                      {out_ + first, out_ + second}, kSumLanes);
            };
    for (; rows >= 2; rows -= 2, sums += 2 * kSumLanes, offsets += 2)
      put(sums, sums + kSumLanes, offsets[0], offsets[1]);
    if (rows == 1) put(sums, sums, offsets[0], offsets[0]);
  }

 private:
  Finisher<T, Mode, 2> finish_;
  T* out_;
};

// Tiles 0 to 3 are sums, 4 and 5 input, and 6 and 7 weights. A block is two
// groups of rows, or the two planes of one.
// Their sums are held, and go through the epilogue a few rows at a time while
// the tiles work on the next block.
template <bool Split, int Vectors, typename Sink>
HWY_NOINLINE void MultiplyBlocks(const PanelProduct& shared) {
  constexpr int64_t kLine = Vectors * kVectorBytes;
  constexpr int64_t kBlock = Split ? kTileSide : 2 * kTileSide;
  alignas(64) static constexpr int32_t kZeros[kLanes] = {};
  const PanelProduct product = shared;
  const TileInput form = product.tiles;
  const int64_t rounds =
      product.segment_count * product.segments[0].steps / kTileSide;
  const int64_t slice = 2 * ((kBlock / 2 + rounds - 1) / rounds);
  const int64_t blocks = (product.rows + kBlock - 1) / kBlock;
  const int64_t lines_ahead = product.prefetch_distance == 0
                                  ? 0
                                  : (Vectors * kTileSide + blocks - 1) / blocks;
  const std::byte* ahead = product.weights + product.prefetch_distance;
  const auto* const bias = static_cast<const int32_t*>(product.bias);
  const bool top_is_signed = !Split && form.is_signed;
  const bool bottom_is_signed = Split || form.is_signed;
  const TileLayout layout;
  Sink sink(product);
  alignas(64) int32_t held[2 * kGroupLanes];
  const int32_t* held_offsets = nullptr;
  int64_t held_rows = 0;
  int64_t stored = 0;
  const auto store = [&](int64_t most) __attribute__((always_inline)) HWY_ATTR {
    const int64_t rows = std::min(most, held_rows - stored);
    if (rows == 0) return;
    int32_t* const sums = held + stored * kSumLanes;
    for (int64_t i = 0; Split && i < rows * kSumLanes; i += kLanes) {
      IntVector low = hn::Load(I32(), sums + i);
      IntVector high = hn::Load(I32(), sums + kGroupLanes + i);
      if (form.saturates) {
        high =
            hn::Clamp(high + hn::ShiftRight<8>(low), hn::Set(I32(), -(1 << 23)),
                      hn::Set(I32(), (1 << 23) - 1));
        low &= hn::Set(I32(), 0xFF);
      }
      hn::Store(low + hn::ShiftLeft<8>(high), I32(), sums + i);
    }
    sink.Store(sums, held_offsets + stored, rows);
    stored += rows;
  };
  for (int64_t next = 0; next < product.rows; next += kBlock) {
    int64_t first = next;
    int64_t count = std::min(kBlock, product.rows - first);
    const bool has_bottom = Split || count > kTileSide;
    // The second group, or else the only one, may overlap the rows before it.
    int64_t second = kTileSide;
    if (form.is_regular && has_bottom) second = count - kTileSide;
    if (form.is_regular && !has_bottom) {
      first = product.rows - kTileSide;
      count = kTileSide;
    }
    const std::byte* const top = product.input + product.row_offsets[first];
    const std::byte* const bottom =
        Split ? top + form.plane_bytes
              : product.input +
                    product.row_offsets[first + (has_bottom ? second : 0)];
    LoadTile<0>(bias, 0);
    LoadTile<2>(Split ? kZeros : bias, 0);
    if constexpr (Vectors == 2) {
      LoadTile<1>(bias + kLanes, 0);
      LoadTile<3>(Split ? kZeros : bias + kLanes, 0);
    }
    const std::byte* weights = product.weights;
    const bool reloads = rounds > 1 || next == 0;
    for (int64_t s = 0; s < product.segment_count; ++s) {
      const Segment segment = product.segments[s];
      for (int64_t at = segment.offset; at < segment.offset + 4 * segment.steps;
           at += 4 * kTileSide, weights += kTileSide * kLine) {
        if (reloads) LoadTile<6>(weights, kLine);
        LoadTile<4>(top + at, form.stride);
        AddTiles<0, 4, 6>(top_is_signed);
        if constexpr (Vectors == 2) {
          if (reloads) LoadTile<7>(weights + kVectorBytes, kLine);
          AddTiles<1, 4, 7>(top_is_signed);
        }
        if (has_bottom) {
          LoadTile<5>(bottom + at, form.stride);
          AddTiles<2, 5, 6>(bottom_is_signed);
          if constexpr (Vectors == 2) AddTiles<3, 5, 7>(bottom_is_signed);
        }
        for (int64_t i = 0; i < lines_ahead; ++i, ahead += 64)
          __builtin_prefetch(ahead, 0, 2);
        store(slice);
      }
    }
    int32_t* sums = held;
    if (product.tile == nullptr) {
      sums = static_cast<int32_t*>(product.sums) + first * kSumLanes;
    } else {
      held_offsets = product.tile->row_offsets + first;
      held_rows = count;
      stored = 0;
    }
    SaveTile<0>(sums, 4 * kSumLanes);
    if constexpr (Vectors == 2) SaveTile<1>(sums + kLanes, 4 * kSumLanes);
    if (!has_bottom) continue;
    SaveTile<2>(sums + second * kSumLanes, 4 * kSumLanes);
    if constexpr (Vectors == 2)
      SaveTile<3>(sums + second * kSumLanes + kLanes, 4 * kSumLanes);
  }
  store(kBlock);
}

// With Split, there must be an epilogue, and the rows are not regular.
template <bool Split>
void MultiplyTiles(const PanelProduct& product) {
  using enum Rounding;
  if (product.vectors == 1)
    return MultiplyBlocks<Split, 1, AnyEpilogue>(product);
  if (const Tile* tile = product.tile;
      tile != nullptr && tile->channels == kSumLanes) {
    const Epilogue& epilogue = *product.epilogue;
    if constexpr (Split) {
      if (epilogue.element == Element::kInt16 &&
          epilogue.ratios.rounding == kPlain)
        return MultiplyBlocks<true, 2, KnownEpilogue<int16_t, kPlain>>(product);
    } else if (HaveLines(epilogue.ratios, tile->first_ratio,
                         tile->first_ratio + kLanes)) {
      return IsRamp(epilogue)
                 ? MultiplyBlocks<false, 2, KnownEpilogue<int8_t, kRamp>>(
                       product)
                 : MultiplyBlocks<false, 2, KnownEpilogue<int8_t, kLine>>(
                       product);
    }
  }
  MultiplyBlocks<Split, 2, AnyEpilogue>(product);
}

void StagePlanes(const Staging& shared, const std::byte* image,
                 int64_t first_row, int64_t count, std::byte* band) {
  const Staging staging = shared;
  const hn::Half<U8> half;
  const auto zero_point = hn::Set(I16(), staging.zero_point);
  // The even bytes of a vector, and then the odd ones.
  static constexpr auto kEvensFirst = [] {
    std::array<uint8_t, kVectorBytes> order{};
    for (int i = 0; i < kVectorBytes; ++i) order[i] = 2 * i % 64 + i / 32;
    return order;
  }();
  const auto evens_first = hn::LoadU(U8(), kEvensFirst.data());
  const auto put = [&](hn::Vec<I16> x, std::byte* to) HWY_ATTR {
    auto bytes = hn::BitCast(U8(), x);
    asm("vpermb %0, %1, %0" : "+v"(bytes.raw) : "v"(evens_first.raw));
    StoreBytes(hn::LowerHalf(half, bytes), to);
    StoreBytes(hn::UpperHalf(half, bytes), to + staging.plane_bytes);
  };
  const auto pad = [&](int64_t elements) HWY_ATTR {
    for (int64_t i = 0; i < elements; i += 2 * kLanes)
      put(hn::Zero(I16()), band + i);
    band += elements;
  };
  for (int64_t y = first_row; y < first_row + count; ++y) {
    const int16_t* const from = RowOf<int16_t>(staging, image, y);
    pad(staging.leading);
    for (int64_t i = 0; i < staging.row_elements; i += 2 * kLanes)
      put(hn::LoadU(I16(), from + i) - zero_point, band + i);
    band += staging.row_elements;
    pad(staging.trailing);
  }
}
#endif
