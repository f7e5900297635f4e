// Requantization, and the way of sums into a result.

// The LaneRatios of one vector of channels.
template <Rounding Mode>
class Scaler {
 public:
  HWY_INLINE Scaler() {}
  HWY_INLINE Scaler(const LaneRatios& ratios, int64_t first) {
    if constexpr (Mode != Rounding::kNone) {
      left_ = hn::LoadU(I32(), &ratios.left[first]);
      multiplier_[0] = hn::LoadU(I32(), &ratios.multiplier[first]);
      multiplier_[1] = hn::Shuffle2301(multiplier_[0]);
      right_ = hn::LoadU(I32(), &ratios.right[first]);
      QMILL_UNROLL for (int i = 0; i < 4; ++i) {
        addend_[i / 2][i % 2] =
            hn::LoadU(I64(), &ratios.addend[i / 2][i % 2][first / 2]);
      }
    }
  }

  // The zero point is not added, but where ties go depends on it.
  HWY_INLINE IntVector Apply(IntVector x, IntVector zero_point) const {
    if constexpr (Mode == Rounding::kNone) return x;
    if constexpr (Mode >= Rounding::kGeneral) x = x << left_;
    const IntVector even = Product<0>(x);
    const IntVector odd = Product<1>(hn::Shuffle2301(x));
    const IntVector high = hn::OddEven(odd, hn::Shuffle2301(even));
    const IntVector whole = high >> right_;
    if constexpr (Mode == Rounding::kTiesToEven) {
      // A tie has been rounded up, leaving no remainder: make it even.
      const IntVector remainder = hn::Or(
          hn::OddEven(hn::Shuffle2301(odd), even), high - (whole << right_));
      const IntVector is_odd = hn::And(whole + zero_point, hn::Set(I32(), 1));
      return whole - hn::IfThenElseZero(remainder == hn::Zero(I32()), is_odd);
    }
    return whole;
  }

 private:
  template <int Parity>
  HWY_INLINE IntVector Product(IntVector x) const {
    const auto product = hn::MulEven(x, multiplier_[Parity]);
    auto addend = addend_[0][Parity];
    if constexpr (Mode == Rounding::kSigned || Mode == Rounding::kGeneral) {
      // As doubles, x86 chooses by the sign in one instruction.
      const hn::Repartition<double, I32> d;
      addend = hn::BitCast(
          I64(), hn::IfNegativeThenElse(hn::BitCast(d, product),
                                        hn::BitCast(d, addend_[1][Parity]),
                                        hn::BitCast(d, addend)));
    }
    return hn::BitCast(I32(), product + addend);
  }

  IntVector left_;
  IntVector multiplier_[2];
  IntVector right_;
  hn::Vec<I64> addend_[2][2];
};

template <Rounding Mode>
  requires(Mode == Rounding::kRamp || Mode == Rounding::kLine)
class Scaler<Mode> {
 public:
  HWY_INLINE Scaler() {}
  HWY_INLINE Scaler(const LaneRatios& ratios, int64_t first)
      : slope_(hn::LoadU(F32(), &ratios.slope[first])),
        intercept_(hn::LoadU(F32(), &ratios.intercept[first])) {}

  HWY_INLINE IntVector Apply(IntVector sums, IntVector) const {
    const FloatVector x = hn::ConvertTo(F32(), sums);
    FloatVector intercept = intercept_;
    if constexpr (Mode == Rounding::kLine) {
      intercept =
          HWY_TARGET == HWY_AVX3
              ? hn::CopySignToAbs(intercept, x)
              : hn::IfNegativeThenElse(x, hn::Neg(intercept), intercept);
    }
    return Truncate(hn::MulAdd(x, slope_, intercept));
  }

 private:
  FloatVector slope_;
  FloatVector intercept_;
};

template <>
class Scaler<Rounding::kShift> {
 public:
  HWY_INLINE Scaler() {}
  HWY_INLINE Scaler(const LaneRatios& ratios, int64_t)
      : addend_(hn::Set(I32(), ratios.addend[0][0][0] >> 30)),
        less_(hn::Set(I32(),
                      (ratios.addend[0][0][0] - ratios.addend[1][0][0]) >> 30)),
        right_(hn::Set(I32(), ratios.right[0] + 2)) {}

  HWY_INLINE IntVector Apply(IntVector x, IntVector) const {
    return (x + addend_ - hn::And(hn::BroadcastSignBit(x), less_)) >> right_;
  }

 private:
  IntVector addend_;
  IntVector less_;
  IntVector right_;
};

// Whether one or two vectors of channels all have their FloatLine.
HWY_INLINE bool HaveLines(const LaneRatios& ratios, int64_t first,
                          int64_t second) {
  return HWY_NATIVE_FMA != 0 && !ratios.slope.empty() &&
         hn::AllFalse(F32(),
                      hn::IsNaN(hn::LoadU(F32(), &ratios.slope[first]) +
                                hn::LoadU(F32(), &ratios.slope[second])));
}

// Saturating packs. On x86 each works within 16 bytes of a vector, and
// RestoreOrder mends that.
#if HWY_TARGET == HWY_NEON
HWY_INLINE hn::Vec<I16> PackWords(IntVector a, IntVector b) {
  return hn::Vec<I16>(vqmovn_high_s32(vqmovn_s32(a.raw), b.raw));
}
HWY_INLINE auto PackBytes(int8_t, hn::Vec<I16> a, hn::Vec<I16> b) {
  return hn::Vec128<int8_t>(vqmovn_high_s16(vqmovn_s16(a.raw), b.raw));
}
HWY_INLINE auto PackBytes(uint8_t, hn::Vec<I16> a, hn::Vec<I16> b) {
  return hn::Vec128<uint8_t>(vqmovun_high_s16(vqmovun_s16(a.raw), b.raw));
}
#elif HWY_TARGET == HWY_AVX3
HWY_INLINE hn::Vec<I16> PackWords(IntVector a, IntVector b) {
  return {_mm512_packs_epi32(a.raw, b.raw)};
}
template <typename T>
HWY_INLINE hn::Vec512<T> PackBytes(T, hn::Vec<I16> a, hn::Vec<I16> b) {
  return {std::is_signed_v<T> ? _mm512_packs_epi16(a.raw, b.raw)
                              : _mm512_packus_epi16(a.raw, b.raw)};
}
#elif HWY_TARGET == HWY_AVX2
HWY_INLINE hn::Vec<I16> PackWords(IntVector a, IntVector b) {
  return {_mm256_packs_epi32(a.raw, b.raw)};
}
template <typename T>
HWY_INLINE hn::Vec256<T> PackBytes(T, hn::Vec<I16> a, hn::Vec<I16> b) {
  return {std::is_signed_v<T> ? _mm256_packs_epi16(a.raw, b.raw)
                              : _mm256_packus_epi16(a.raw, b.raw)};
}
#else
HWY_INLINE hn::Vec<I16> PackWords(IntVector a, IntVector b) {
  return {_mm_packs_epi32(a.raw, b.raw)};
}
template <typename T>
HWY_INLINE hn::Vec128<T> PackBytes(T, hn::Vec<I16> a, hn::Vec<I16> b) {
  return {std::is_signed_v<T> ? _mm_packs_epi16(a.raw, b.raw)
                              : _mm_packus_epi16(a.raw, b.raw)};
}
#endif

template <typename V>
HWY_INLINE V RestoreOrder(V packed) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (sizeof(hn::TFromV<V>) == 2) {
    return {_mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7),
                                     packed.raw)};
  }
  return {_mm512_permutexvar_epi32(
      _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15),
      packed.raw)};
#elif HWY_TARGET == HWY_AVX2
  if constexpr (sizeof(hn::TFromV<V>) == 2) {
    return {_mm256_permute4x64_epi64(packed.raw, 0b11'01'10'00)};
  }
  return {_mm256_permutevar8x32_epi32(
      packed.raw, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))};
#else
  return packed;
#endif
}

// Turns four vectors of sums into results. They span `Vectors` of channels.
template <typename T, Rounding Mode, int Vectors>
class Finisher {
 public:
  using Sums = hn::Vec<hn::ScalableTag<LaneOf<T>>>[4];

  HWY_INLINE Finisher(const Epilogue& epilogue, int64_t first_ratio)
      : zero_point_(hn::Set(I32(), epilogue.zero_point)),
        word_zero_point_(hn::Set(I16(), epilogue.zero_point)) {
    QMILL_UNROLL for (int v = 0; v < Vectors; ++v) {
      scalers_[v] = {epilogue.ratios, first_ratio + v * kLanes};
    }
    if constexpr (std::is_integral_v<T>) {
      min_ = hn::Set(D(), std::max<int32_t>(epilogue.min, hwy::LimitsMin<T>()));
      max_ = hn::Set(D(), std::min<int32_t>(epilogue.max, hwy::LimitsMax<T>()));
    } else {
      min_ = hn::Set(D(), epilogue.float_min);
      max_ = hn::Set(D(), epilogue.float_max);
    }
  }

  HWY_INLINE void operator()(const Sums& sums, T* out) const {
    if constexpr (sizeof(T) == 4) {
      QMILL_UNROLL for (int i = 0; i < 4; ++i) Put(sums[i], out + i * kLanes);
    } else if constexpr (sizeof(T) == 2) {
      QMILL_UNROLL for (int i = 0; i < 4; i += 2) {
        Put(RestoreOrder(PackWords(Scaled(sums, i) + zero_point_,
                                   Scaled(sums, i + 1) + zero_point_)),
            out + i * kLanes);
      }
    } else {
      const auto low = PackWords(Scaled(sums, 0), Scaled(sums, 1));
      const auto high = PackWords(Scaled(sums, 2), Scaled(sums, 3));
      if constexpr (Mode == Rounding::kRamp) {
        const auto bytes = RestoreOrder(PackBytes(uint8_t{}, low, high));
        return hn::StoreU(hn::Xor(hn::BitCast(D(), bytes), min_), D(), out);
      }
      Put(RestoreOrder(PackBytes(T{}, hn::SaturatedAdd(low, word_zero_point_),
                                 hn::SaturatedAdd(high, word_zero_point_))),
          out);
    }
  }

  // Stores `count` channels of each row that the sums hold.
  HWY_INLINE void operator()(const Sums& sums, T* const (&rows)[4 / Vectors],
                             int64_t count) const {
    constexpr int64_t kWidth = Vectors * kLanes;
    alignas(kVectorBytes) T results[4 * kLanes];
    (*this)(sums, results);
    const hn::CappedTag<T, kWidth> d;
    constexpr int64_t kPiece = hn::MaxLanes(d);
    if (!kHasMasks && HWY_UNLIKELY(count < kWidth)) {
      QMILL_UNROLL for (int r = 0; r < 4 / Vectors; ++r)
          CopyFew<kWidth>(results + r * kWidth, count, rows[r]);
      return;
    }
    QMILL_UNROLL for (int r = 0; r < 4 / Vectors; ++r) {
      QMILL_UNROLL for (int64_t i = 0; i < kWidth; i += kPiece) {
        // Only the last piece can be short.
        StoreFirst(hn::Load(d, results + r * kWidth + i),
                   kHasMasks && i + kPiece == kWidth ? count - i : kPiece,
                   rows[r] + i);
      }
    }
  }

 private:
  using D = hn::ScalableTag<T>;

  HWY_INLINE IntVector Scaled(const Sums& sums, int i) const {
    return scalers_[i % Vectors].Apply(sums[i], zero_point_);
  }
  HWY_INLINE void Put(hn::Vec<D> results, T* out) const {
    if constexpr (std::is_same_v<T, float>) {
      hn::StoreU(ClipFloats(results, min_, max_), D(), out);
    } else {
      hn::StoreU(hn::Clamp(results, min_, max_), D(), out);
    }
  }

  Scaler<Mode> scalers_[Vectors];
  IntVector zero_point_;
  hn::Vec<I16> word_zero_point_;
  hn::Vec<D> min_;
  hn::Vec<D> max_;
};

// Stores one or two vectors of channels, for every row of the tile.
template <typename T, Rounding Mode, int Vectors>
HWY_NOINLINE void StoreColumns(const Epilogue& epilogue, const Tile& shared,
                               int64_t channel) {
  const Tile tile = shared;
  constexpr int64_t kRows = 4 / Vectors;
  const hn::ScalableTag<LaneOf<T>> d;
  const Finisher<T, Mode, Vectors> finish(epilogue, tile.first_ratio + channel);
  const auto* sums = static_cast<const LaneOf<T>*>(tile.sums) + channel;
  T* out = reinterpret_cast<T*>(tile.out) + channel;
  const int32_t* offsets = tile.row_offsets;
  const int64_t count = tile.channels - channel;
  const int64_t stride = tile.sums_stride;
  // The last rows overlap those before them. Too few rows go one at a time.
  const int64_t step = tile.rows >= kRows ? 1 : 0;
  const int64_t advance = tile.rows >= kRows ? kRows : 1;
  const int64_t last = tile.rows - advance;
  for (int64_t row = 0;; row = std::min(row + advance, last)) {
    const LaneOf<T>* first = sums + row * stride;
    hn::Vec<decltype(d)> loaded[4];
    T* rows[kRows];
    QMILL_UNROLL for (int i = 0; i < 4; ++i) {
      loaded[i] = hn::LoadU(
          d, first + i / Vectors * step * stride + i % Vectors * kLanes);
      rows[i / Vectors] = out + offsets[row + i / Vectors * step];
    }
    finish(loaded, rows, count);
    if (row == last) return;
  }
}

template <typename Lane, typename Finish, typename T>
HWY_INLINE void FinishGroup(const Finish& finish, const Lane* sums, T* out) {
  const hn::ScalableTag<Lane> d;
  finish({hn::LoadU(d, sums), hn::LoadU(d, sums + kLanes),
          hn::LoadU(d, sums + 2 * kLanes), hn::LoadU(d, sums + 3 * kLanes)},
         out);
}

template <typename T, Rounding Mode>
HWY_NOINLINE void StoreRunAs(const Epilogue& epilogue, const LaneOf<T>* sums,
                             int64_t count, T* out) {
  constexpr int64_t kGroup = 4 * kLanes;
  const Finisher<T, Mode, 1> finish(epilogue, 0);
  for (; count >= kGroup; count -= kGroup, sums += kGroup, out += kGroup) {
    FinishGroup(finish, sums, out);
  }
  if (count == 0) return;
  const hn::ScalableTag<LaneOf<T>> d;
  hn::Vec<decltype(d)> rest[4];
  QMILL_UNROLL for (int i = 0; i < 4; ++i) {
    rest[i] = hn::LoadU(d, sums + std::min(i * kLanes, count));
  }
  T results[kGroup];
  finish(rest, results);
  CopyFew<kGroup>(results, count, out);
}

// For a tile of one row, whose ratios are each used once. Returns how many
// channels it stored.
HWY_NOINLINE int64_t StoreOnlyRow(const Epilogue& epilogue, const Tile& tile) {
  int8_t* out = reinterpret_cast<int8_t*>(tile.out) + tile.row_offsets[0];
  int64_t c = 0;
  for (; c + 4 * kLanes <= tile.channels; c += 4 * kLanes) {
    FinishGroup(
        Finisher<int8_t, Rounding::kSigned, 4>(epilogue, tile.first_ratio + c),
        static_cast<const int32_t*>(tile.sums) + c, out + c);
  }
  return c;
}

HWY_INLINE bool IsRamp(const Epilogue& epilogue) {
  return epilogue.zero_point == INT8_MIN && epilogue.min == INT8_MIN &&
         epilogue.max == INT8_MAX;
}

// Calls visit<T, Mode>(). Only the usual types have loops for short forms.
template <typename Visitor>
HWY_INLINE void VisitEpilogue(const Epilogue& epilogue, bool has_lines,
                              Visitor visit) {
  using enum Rounding;
  const Rounding mode = epilogue.ratios.rounding;
  if (epilogue.element == Element::kInt8) {
    if (has_lines && IsRamp(epilogue))
      return visit.template operator()<int8_t, kRamp>();
    if (has_lines) return visit.template operator()<int8_t, kLine>();
    if (mode == kPlain) return visit.template operator()<int8_t, kPlain>();
    if (mode == kSigned) return visit.template operator()<int8_t, kSigned>();
  }
  if (epilogue.element == Element::kInt16 && mode == kPlain)
    return visit.template operator()<int16_t, kPlain>();
  VisitElement(epilogue.element, [&]<typename T>(T) HWY_ATTR {
    if constexpr (sizeof(T) < 4) {
      if (mode == kTiesToEven) {
        return visit.template operator()<T, kTiesToEven>();
      }
      if (mode != kNone) return visit.template operator()<T, kGeneral>();
    }
    visit.template operator()<T, kNone>();
  });
}

using Storer = void (*)(const Epilogue&, const Tile&, int64_t channel);

// The StoreColumns for the tile's channels from that one on.
Storer StorerOf(const Epilogue& epilogue, const Tile& tile, int64_t channel) {
  const bool has_two = channel + kLanes < tile.channels;
  const int64_t ratio = tile.first_ratio + channel;
  Storer storer = nullptr;
  VisitEpilogue(
      epilogue,
      HaveLines(epilogue.ratios, ratio, has_two ? ratio + kLanes : ratio),
      [&]<typename T, Rounding Mode>() HWY_ATTR {
        storer = has_two ? StoreColumns<T, Mode, 2> : StoreColumns<T, Mode, 1>;
      });
  return storer;
}

void StoreTile(const Epilogue& epilogue, const Tile& tile) {
  int64_t c = 0;
  if (const Rounding mode = epilogue.ratios.rounding;
      tile.rows == 1 && epilogue.element == Element::kInt8 &&
      (mode == Rounding::kPlain || mode == Rounding::kSigned)) {
    c = StoreOnlyRow(epilogue, tile);
  }
  for (; c < tile.channels; c += 2 * kLanes)
    StorerOf(epilogue, tile, c)(epilogue, tile, c);
}

void StoreRun(const Epilogue& epilogue, const void* sums, int64_t count,
              std::byte* out) {
  if (epilogue.element == Element::kInt16 && epilogue.ratios.only_shifts) {
    return StoreRunAs<int16_t, Rounding::kShift>(
        epilogue, static_cast<const int32_t*>(sums), count,
        reinterpret_cast<int16_t*>(out));
  }
  VisitEpilogue(epilogue, HaveLines(epilogue.ratios, 0, 0),
                [&]<typename T, Rounding Mode>() HWY_ATTR {
                  StoreRunAs<T, Mode>(epilogue,
                                      static_cast<const LaneOf<T>*>(sums),
                                      count, reinterpret_cast<T*>(out));
                });
}
