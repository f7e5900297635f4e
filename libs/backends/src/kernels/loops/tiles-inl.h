// Products of bytes on AMX, whose tiles hold 16 rows of up to 16 steps.

#if HWY_TARGET == HWY_AVX3
constexpr int kTileRows = 16;
constexpr int kTileSteps = 16;

// Tiles 0 to 3 are sums, 4 and 5 input, and 6 and 7 weights. Another library in
// this thread may count on its own layout, so that is put back.
class TileLayout {
 public:
  explicit TileLayout(int steps) {
    Config own{.palette = 1};
    for (int t = 0; t < 8; ++t) {
      own.row_bytes[t] = t == 4 || t == 5 ? 4 * steps : kVectorBytes;
      own.rows[t] = t >= 6 ? steps : kTileRows;
    }
    asm volatile("sttilecfg %0" : "=m"(before_));
    asm volatile("ldtilecfg %0" ::"m"(own));
  }
  ~TileLayout() { asm volatile("ldtilecfg %0" ::"m"(before_)); }

 private:
  struct alignas(64) Config {
    uint8_t palette;
    uint8_t reserved[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
  };
  Config before_;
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
HWY_INLINE void AddTiles() {
  asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(Sums), "i"(Input),
               "i"(Weights));
}

// One or two tiles of rows, from rows `first` on, times the whole panel.
template <bool Two>
HWY_INLINE void MultiplyTiles(const PanelProduct& product, int steps,
                              int64_t stride, const int64_t (&first)[2]) {
  constexpr int64_t kLine = 2 * kVectorBytes;
  const auto* bias = static_cast<const std::byte*>(product.bias);
  const std::byte* const top = product.input + product.row_offsets[first[0]];
  const std::byte* const bottom =
      product.input + product.row_offsets[first[Two]];
  LoadTile<0>(bias, 0);
  LoadTile<1>(bias + kVectorBytes, 0);
  if constexpr (Two) {
    LoadTile<2>(bias, 0);
    LoadTile<3>(bias + kVectorBytes, 0);
  }
  const std::byte* weights = product.weights;
  // Each pair of tiles fetches a quarter of the weights that come next.
  const int64_t ahead = product.prefetch_distance +
                        first[0] / (2 * kTileRows) % 4 * steps * kLine / 4;
  for (int64_t s = 0; s < product.segment_count; ++s) {
    const Segment segment = product.segments[s];
    for (int64_t at = segment.offset; at < segment.offset + 4 * segment.steps;
         at += 4 * steps) {
      for (int64_t byte = 0; byte < steps * kLine / 4; byte += 64)
        __builtin_prefetch(weights + ahead + byte, 0, 2);
      LoadTile<6>(weights, kLine);
      LoadTile<4>(top + at, stride);
      AddTiles<0, 4, 6>();
      LoadTile<7>(weights + kVectorBytes, kLine);
      AddTiles<1, 4, 7>();
      if constexpr (Two) {
        LoadTile<5>(bottom + at, stride);
        AddTiles<2, 5, 6>();
        AddTiles<3, 5, 7>();
      }
      weights += steps * kLine;
    }
  }
  auto* const sums = static_cast<std::byte*>(product.sums);
  SaveTile<0>(sums + first[0] * kLine, kLine);
  SaveTile<1>(sums + first[0] * kLine + kVectorBytes, kLine);
  if constexpr (Two) {
    SaveTile<2>(sums + first[1] * kLine, kLine);
    SaveTile<3>(sums + first[1] * kLine + kVectorBytes, kLine);
  }
}

// The most steps that divide each segment, which are all of one length.
int StepsOfTile(const PanelProduct& product) {
  int steps = kTileSteps;
  while (product.segments[0].steps % steps != 0) --steps;
  return steps;
}

// A tile reads rows at one stride. Past the end of a line of pixels those are
// the wrong ones, and the next tile writes over their sums.
void MultiplyPanelInTiles(const PanelProduct& shared) {
  const PanelProduct product = shared;
  const int32_t* const offsets = product.row_offsets;
  const int64_t rows = product.rows;
  const int steps = StepsOfTile(product);
  const int64_t stride = rows >= kTileRows ? offsets[1] - offsets[0] : 0;
  if (stride <= 0 || product.vectors != 2 || steps < kTileSteps / 2 ||
      product.segment_count * product.segments[0].steps < 2 * kTileSteps ||
      offsets[5] - offsets[0] != 5 * stride)
    return MultiplyPanel<QuadSteps<false>, false>(product);
  const auto run_from = [&](int64_t row) {
    int64_t count = 1;
    while (count < kTileRows &&
           offsets[row + count] == offsets[row] + count * stride)
      ++count;
    return count;
  };
  int64_t done = 0;
  // Where the next tile starts, or -1. The last may overlap the one before.
  const auto next_tile = [&]() -> int64_t {
    const int64_t row = std::min(done, rows - kTileRows);
    const int64_t end = row + run_from(row);
    if (end <= done ||
        offsets[row] + (kTileRows - 1) * stride > offsets[rows - 1])
      return -1;
    done = end;
    return row;
  };
  {
    const TileLayout layout(steps);
    for (int64_t first[2]; (first[0] = next_tile()) >= 0;) {
      first[1] = next_tile();
      if (first[1] >= 0) {
        MultiplyTiles<true>(product, steps, stride, first);
      } else {
        MultiplyTiles<false>(product, steps, stride, first);
      }
    }
  }
  PanelProduct rest = product;
  rest.row_offsets += done;
  rest.rows -= done;
  rest.sums = static_cast<int32_t*>(product.sums) + done * 2 * kLanes;
  MultiplyAllRows<QuadSteps<false>, false, 2, ToSums>(rest);
  if (product.tile != nullptr) StoreTile(*product.epilogue, *product.tile);
}
#endif
