// Copies rows of an image into a padded band, in the form of a Packing.

template <typename T>
HWY_INLINE const T* RowOf(const Staging& staging, const std::byte* image,
                          int64_t y) {
  if (y < 0 || y >= staging.image_rows) {
    return reinterpret_cast<const T*>(staging.padding_row);
  }
  return reinterpret_cast<const T*>(image) + y * staging.row_elements;
}

// Writes a row between its pads, and returns its end. convert(i, to) writes
// Step elements from index i on.
template <int64_t Step, typename Staged, typename V, typename Convert>
HWY_INLINE Staged* StageRow(const Staging& staging, int64_t elements, V padding,
                            Staged* to, Convert convert) {
  const auto pad = [&](int64_t count) HWY_ATTR {
#pragma GCC unroll 1
    for (int64_t i = 0; i < count; i += kVectorBytes / sizeof(Staged)) {
      // Keeps this short loop from becoming a call of memset.
      asm("" : "+r"(i));
      StoreBytes(padding, reinterpret_cast<std::byte*>(to + i));
    }
    to += count;
  };
  pad(staging.leading);
#pragma GCC unroll 2
  for (int64_t i = 0; i < elements; i += Step) convert(i, to + i);
  to += elements;
  pad(staging.trailing);
  return to;
}

template <typename T, typename D, typename Convert>
HWY_INLINE void StageRows(const Staging staging, const std::byte* image,
                          int64_t first_row, int64_t count, D d,
                          hn::Vec<D> padding, std::byte* band,
                          Convert convert) {
  auto* to = reinterpret_cast<hn::TFromD<D>*>(band);
  const int64_t end = first_row + count;
  // Without pads, the rows are one run.
  const bool joins = staging.leading + staging.trailing == 0 &&
                     first_row >= 0 && end <= staging.image_rows;
  const int64_t run = joins ? count : 1;
  for (int64_t y = first_row; y < end; y += run) {
    const T* from = RowOf<T>(staging, image, y);
    to = StageRow<hn::MaxLanes(d)>(staging, run * staging.row_elements, padding,
                                   to, [&](int64_t i, auto* at) HWY_ATTR {
                                     hn::StoreU(convert(from + i), d, at);
                                   });
  }
}

void StageFloats(const Staging& staging, const std::byte* image,
                 int64_t first_row, int64_t count, std::byte* band) {
  StageRows<float>(
      staging, image, first_row, count, F32(), hn::Zero(F32()), band,
      [](const float* from) HWY_ATTR { return hn::LoadU(F32(), from); });
}

void StagePairs(const Staging& staging, const std::byte* image,
                int64_t first_row, int64_t count, std::byte* band) {
  const auto zero_point = hn::Set(I16(), staging.zero_point);
  VisitNarrow(staging.element, [&]<typename T>(T) HWY_ATTR {
    StageRows<T>(staging, image, first_row, count, I16(), hn::Zero(I16()), band,
                 [=](const T* from)
                     HWY_ATTR { return LoadAs(I16(), from) - zero_point; });
  });
}

HWY_INLINE hn::Vec<U8> FlipForQuads(const Staging& staging) {
  return hn::Set(U8(), staging.element == kQuadElement ? 0 : 0x80);
}

// The bytes keep their zero point, and change sign if the dot product asks.
template <bool ForQuads>
void StageBytes(const Staging& staging, const std::byte* image,
                int64_t first_row, int64_t count, std::byte* band) {
  const auto flip = ForQuads ? FlipForQuads(staging) : hn::Zero(U8());
  StageRows<uint8_t>(staging, image, first_row, count, U8(),
                     hn::Xor(hn::Set(U8(), staging.zero_point), flip), band,
                     [=](const uint8_t* from) HWY_ATTR {
                       return hn::Xor(hn::LoadU(U8(), from), flip);
                     });
}

// Spreads groups of four bytes so that interleaving within each 16 bytes, as
// x86 does, leaves them in order.
HWY_INLINE hn::Vec<U8> SpreadGroups(hn::Vec<U8> bytes) {
#if HWY_TARGET == HWY_AVX2
  return {_mm256_permutevar8x32_epi32(
      bytes.raw, _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7))};
#else
  return RestoreOrder(bytes);
#endif
}

// Each staged row interleaves four of the image, from every other one on.
void StageRowQuads(const Staging& shared, const std::byte* image,
                   int64_t first_row, int64_t count, std::byte* band) {
  Staging staging = shared;
  staging.image_rows = std::min(staging.image_rows, first_row + count);
  const U8 d;
  const auto flip = FlipForQuads(staging);
  const auto padding = hn::Xor(hn::Set(d, staging.zero_point), flip);
  auto* to = reinterpret_cast<int32_t*>(band);
  for (int64_t y = first_row; y + 3 <= first_row + count; y += 2) {
    const uint8_t* rows[4];
    for (int i = 0; i < 4; ++i) rows[i] = RowOf<uint8_t>(staging, image, y + i);
    const auto convert = [&](int64_t i, int32_t* at) HWY_ATTR {
      hn::Vec<U8> x[4];
      QMILL_UNROLL for (int r = 0; r < 4; ++r) {
        x[r] = SpreadGroups(hn::Xor(hn::LoadU(d, rows[r] + i), flip));
      }
      const auto put = [&](auto above, auto below, int32_t* half) HWY_ATTR {
        const auto a = hn::BitCast(I16(), above);
        const auto b = hn::BitCast(I16(), below);
        auto* const words = reinterpret_cast<int16_t*>(half);
        hn::StoreU(hn::InterleaveLower(I16(), a, b), I16(), words);
        hn::StoreU(hn::InterleaveUpper(I16(), a, b), I16(), words + 2 * kLanes);
      };
      put(hn::InterleaveLower(d, x[0], x[1]),
          hn::InterleaveLower(d, x[2], x[3]), at);
      put(hn::InterleaveUpper(d, x[0], x[1]),
          hn::InterleaveUpper(d, x[2], x[3]), at + 2 * kLanes);
    };
    to = StageRow<kVectorBytes>(staging, staging.row_elements, padding, to,
                                convert);
  }
}

// Each staged row interleaves two of the image.
void StageRowPairs(const Staging& shared, const std::byte* image,
                   int64_t first_row, int64_t count, std::byte* band) {
  Staging staging = shared;
  staging.image_rows = std::min(staging.image_rows, first_row + count);
  VisitNarrow(staging.element, [&]<typename T>(T) HWY_ATTR {
    // Wider vectors would interleave each of their halves on its own.
    const hn::CappedTag<T, std::min<int64_t>(2 * kLanes, 16 / sizeof(T))> d;
    constexpr int64_t kStep = hn::MaxLanes(d);
    const hn::Rebind<int16_t, decltype(d)> words;
    const auto zero_point = hn::Set(words, staging.zero_point);
    const auto put = [&](auto pairs, int32_t* to) HWY_ATTR {
      auto* at = reinterpret_cast<int16_t*>(to);
      if constexpr (sizeof(T) == 1) {
        hn::StoreU(hn::PromoteTo(words, pairs) - zero_point, words, at);
      } else {
        hn::StoreU(pairs - zero_point, words, at);
      }
    };
    auto* to = reinterpret_cast<int32_t*>(band);
    for (int64_t y = first_row; y < first_row + count; y += 2) {
      const T* upper = RowOf<T>(staging, image, y);
      const T* lower = RowOf<T>(staging, image, y + 1);
      to = StageRow<kStep>(staging, staging.row_elements, hn::Zero(I32()), to,
                           [&](int64_t i, int32_t* at) HWY_ATTR {
                             const auto a = hn::LoadU(d, upper + i);
                             const auto b = hn::LoadU(d, lower + i);
                             put(hn::InterleaveLower(d, a, b), at);
                             put(hn::InterleaveUpper(d, a, b), at + kStep / 2);
                           });
    }
  });
}

// Each copy overwrites what the one before it overran. With `Segments` 0 their
// count is not known, and a run may take several copies.
template <size_t Bytes, int Segments>
HWY_INLINE void GatherBy(const Gathering how, const std::byte* band,
                         std::byte* to) {
  const hn::CappedTag<uint8_t, Bytes> d;
  const std::byte* starts[std::max(Segments, 1)];
  QMILL_UNROLL for (int s = 0; s < Segments; ++s) starts[s] =
      band + how.segments[s].offset;
  for (int64_t p = 0; p < how.pixels; ++p, to += how.stride) {
    const int64_t pixel = how.pixel_offsets[p];
    QMILL_UNROLL for (int s = 0; s < Segments; ++s)
        StoreBytes(LoadBytes(d, starts[s] + pixel), to + s * how.run);
    for (int64_t s = 0; Segments == 0 && s < how.segment_count; ++s) {
      const std::byte* const from = band + pixel + how.segments[s].offset;
      for (int64_t i = 0; i < how.run; i += hn::MaxLanes(d))
        StoreBytes(LoadBytes(d, from + i), to + s * how.run + i);
    }
  }
}

void Gather(const Gathering& how, const std::byte* band, std::byte* rows) {
  const auto short_runs = [&]<size_t Bytes>() HWY_ATTR {
    if (how.segment_count == 3) return GatherBy<Bytes, 3>(how, band, rows);
    if (how.segment_count == 5) return GatherBy<Bytes, 5>(how, band, rows);
    if (how.segment_count == 7) return GatherBy<Bytes, 7>(how, band, rows);
    GatherBy<Bytes, 0>(how, band, rows);
  };
  if (how.run <= 16) return short_runs.template operator()<16>();
  if (how.run <= std::min<int64_t>(kVectorBytes, 32))
    return short_runs.template operator()<32>();
  GatherBy<64, 0>(how, band, rows);
}
