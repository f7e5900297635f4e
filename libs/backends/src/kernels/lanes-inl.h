// Loads, stores and requantization, compiled once for each target by simd.cc.

using I32 = hn::ScalableTag<int32_t>;
using I16 = hn::Repartition<int16_t, I32>;
using I64 = hn::Repartition<int64_t, I32>;
using F32 = hn::ScalableTag<float>;
using IntVector = hn::Vec<I32>;
using FloatVector = hn::Vec<F32>;

constexpr int64_t kLanes = hn::MaxLanes(I32());
static_assert(kLanes <= kMaxLanes);

template <typename T>
using LaneOf = std::conditional_t<std::is_same_v<T, float>, float, int32_t>;

// Calls `visit` with a value of the element's type.
template <typename Visitor>
HWY_INLINE void VisitElement(Element element, Visitor visit) {
  switch (element) {
    case Element::kInt8:
      return visit(int8_t{});
    case Element::kUint8:
      return visit(uint8_t{});
    case Element::kInt16:
      return visit(int16_t{});
    case Element::kInt32:
      return visit(int32_t{});
    case Element::kFloat:
      return visit(float{});
  }
}

template <typename D, typename T>
HWY_INLINE hn::Vec<D> LoadAs(D d, const T* from) {
  if constexpr (std::is_same_v<T, hn::TFromD<D>>) {
    return hn::LoadU(d, from);
  } else {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<T, D>(), from));
  }
}

template <typename T, typename V>
HWY_INLINE void StoreAs(V lanes, T* to) {
  const hn::Rebind<T, I32> d;
  if constexpr (sizeof(T) == 4) {
    hn::StoreU(lanes, d, to);
  } else {
    hn::StoreU(hn::DemoteTo(d, lanes), d, to);
  }
}

template <typename T, typename V>
HWY_INLINE void StoreFirst(V lanes, int64_t count, T* to) {
  if (HWY_LIKELY(count >= kLanes)) return StoreAs(lanes, to);
  T all[kLanes];
  StoreAs(lanes, all);
  // Fixed sizes keep these copies inline.
  const T* from = all;
#pragma GCC unroll 4
  for (int64_t piece = kLanes / 2; piece > 0; piece /= 2) {
    if ((count & piece) == 0) continue;
    std::memcpy(to, from, piece * sizeof(T));
    to += piece;
    from += piece;
  }
}

// The LaneRatios of one vector of channels, in registers.
class Scaler {
 public:
  HWY_INLINE Scaler(const LaneRatios& ratios, int64_t first)
      : left_(hn::LoadU(I32(), &ratios.left[first])),
        even_multiplier_(hn::LoadU(I32(), &ratios.multiplier[first])),
        odd_multiplier_(hn::Shuffle2301(even_multiplier_)),
        below_zero_(hn::LoadU(I32(), &ratios.below_zero[first])),
        right_(hn::LoadU(I32(), &ratios.right[first])),
        even_rounding_(hn::LoadU(I64(), &ratios.even_rounding[first / 2])),
        odd_rounding_(hn::LoadU(I64(), &ratios.odd_rounding[first / 2])) {}

  template <bool TiesToEven>
  HWY_INLINE IntVector Apply(IntVector x, IntVector zero_point) const {
    const I32 d;
    x = x << left_;
    const IntVector even =
        hn::BitCast(d, hn::MulEven(x, even_multiplier_) + even_rounding_);
    const IntVector odd = hn::BitCast(
        d, hn::MulEven(hn::Shuffle2301(x), odd_multiplier_) + odd_rounding_);
    const IntVector high = hn::OddEven(odd, hn::Shuffle2301(even));
    if constexpr (TiesToEven) {
      // A tie has been rounded up, leaving no remainder: make it even.
      const IntVector whole = high >> right_;
      const IntVector remainder = hn::Or(
          hn::OddEven(hn::Shuffle2301(odd), even), high - (whole << right_));
      const IntVector low_bit =
          hn::IfThenElseZero(remainder == hn::Zero(d), hn::Set(d, 1));
      return hn::AndNot(low_bit, whole + zero_point);
    } else {
      const IntVector nudge = hn::And(hn::BroadcastSignBit(x), below_zero_);
      return ((high + nudge) >> right_) + zero_point;
    }
  }

 private:
  IntVector left_;
  IntVector even_multiplier_;
  IntVector odd_multiplier_;
  IntVector below_zero_;
  IntVector right_;
  hn::Vec<I64> even_rounding_;
  hn::Vec<I64> odd_rounding_;
};

// Stores one vector of channels, for every row of the tile.
template <typename T, typename Finish>
HWY_INLINE void StoreColumn(const Tile& tile, int64_t channel, Finish finish) {
  const hn::ScalableTag<LaneOf<T>> d;
  const auto* sums = static_cast<const LaneOf<T>*>(tile.sums) + channel;
  T* out = reinterpret_cast<T*>(tile.out) + channel;
  const int64_t count = tile.channels - channel;
  const int64_t sums_stride = tile.sums_stride;
  const int64_t out_stride = tile.out_stride;
  for (int64_t left = tile.rows; left > 0; --left) {
    StoreFirst(finish(hn::LoadU(d, sums)), count, out);
    sums += sums_stride;
    out += out_stride;
  }
}

// Keeps NaN, as std::clamp does.
HWY_INLINE FloatVector ClipFloats(FloatVector x, FloatVector min,
                                  FloatVector max) {
  return hn::IfThenElse(x < min, min, hn::IfThenElse(max < x, max, x));
}

template <typename T>
HWY_INLINE void StoreTileAs(const Epilogue& epilogue, const Tile& tile) {
  for (int64_t c = 0; c < tile.channels; c += kLanes) {
    if constexpr (std::is_same_v<T, float>) {
      const FloatVector min = hn::Set(F32(), epilogue.float_min);
      const FloatVector max = hn::Set(F32(), epilogue.float_max);
      StoreColumn<T>(tile, c, [=](FloatVector x) HWY_ATTR {
        return ClipFloats(x, min, max);
      });
    } else {
      const IntVector min = hn::Set(I32(), epilogue.min);
      const IntVector max = hn::Set(I32(), epilogue.max);
      if (epilogue.ratios.left.empty()) {
        StoreColumn<T>(tile, c, [=](IntVector x) HWY_ATTR {
          return hn::Clamp(x, min, max);
        });
        continue;
      }
      const IntVector zero_point = hn::Set(I32(), epilogue.zero_point);
      const Scaler scaler(epilogue.ratios, tile.first_ratio + c);
      if (epilogue.ratios.ties_to_even) {
        StoreColumn<T>(tile, c, [&](IntVector x) HWY_ATTR {
          return hn::Clamp(scaler.Apply<true>(x, zero_point), min, max);
        });
      } else {
        StoreColumn<T>(tile, c, [&](IntVector x) HWY_ATTR {
          return hn::Clamp(scaler.Apply<false>(x, zero_point), min, max);
        });
      }
    }
  }
}

HWY_NOINLINE void StoreTile(const Epilogue& epilogue, const Tile& tile) {
  VisitElement(epilogue.element,
               [&]<typename T>(T) HWY_ATTR { StoreTileAs<T>(epilogue, tile); });
}

void StoreRun(const Epilogue& epilogue, const void* sums, int64_t count,
              std::byte* out) {
  const int64_t whole = count / kLanes * kLanes;
  StoreTile(epilogue, {sums, kLanes, whole / kLanes, kLanes, 0, out, kLanes});
  if (whole == count) return;
  VisitElement(epilogue.element,
               [&]<typename T>(T) { out += whole * sizeof(T); });
  StoreTile(epilogue, {static_cast<const int32_t*>(sums) + whole, 0, 1,
                       count - whole, 0, out, 0});
}

void Widen16(const std::byte* in, Element element, int64_t count,
             int32_t zero_point, int16_t* out) {
  VisitElement(element, [=]<typename T>(T) HWY_ATTR {
    if constexpr (sizeof(T) <= 2) {
      const I16 d;
      const auto offset = hn::Set(d, static_cast<int16_t>(zero_point));
      for (int64_t i = 0; i < count; i += 2 * kLanes) {
        hn::StoreU(LoadAs(d, reinterpret_cast<const T*>(in) + i) - offset, d,
                   out + i);
      }
    }
  });
}

void Widen32(const std::byte* in, Element element, int64_t count,
             int32_t zero_point, int32_t limit, int32_t* out) {
  VisitElement(element, [=]<typename T>(T) HWY_ATTR {
    if constexpr (std::is_integral_v<T>) {
      const I32 d;
      const IntVector offset = hn::Set(d, zero_point);
      const IntVector max = hn::Set(d, limit);
      const IntVector min = hn::Set(d, -limit - 1);
      for (int64_t i = 0; i < count; i += kLanes) {
        const IntVector x =
            LoadAs(d, reinterpret_cast<const T*>(in) + i) - offset;
        hn::StoreU(hn::Clamp(x, min, max), d, out + i);
      }
    }
  });
}
