// Loads and stores. Each file here is compiled once for each target by simd.cc.

using I32 = hn::ScalableTag<int32_t>;
using I16 = hn::Repartition<int16_t, I32>;
using I64 = hn::Repartition<int64_t, I32>;
using F32 = hn::ScalableTag<float>;
using F64 = hn::ScalableTag<double>;
using U8 = hn::ScalableTag<uint8_t>;
using IntVector = hn::Vec<I32>;
using FloatVector = hn::Vec<F32>;
using DoubleVector = hn::Vec<F64>;

constexpr int64_t kLanes = hn::MaxLanes(I32());
constexpr int64_t kDoubles = hn::MaxLanes(F64());
constexpr int64_t kVectorBytes = 4 * kLanes;
static_assert(kLanes <= kMaxLanes);
// Whether part of a vector is as quick to store as all of it.
constexpr bool kHasMasks = HWY_TARGET == HWY_AVX3;

template <typename T>
using LaneOf = std::conditional_t<std::is_same_v<T, float>, float, int32_t>;

// Calls `visit` with a value of the element's type.
template <typename Visitor>
HWY_INLINE void VisitNarrow(Element element, Visitor visit) {
  if (element == Element::kInt8) return visit(int8_t{});
  if (element == Element::kUint8) return visit(uint8_t{});
  visit(int16_t{});
}

template <typename Visitor>
HWY_INLINE void VisitElement(Element element, Visitor visit) {
  if (element == Element::kFloat) return visit(float{});
  if (element == Element::kInt32) return visit(int32_t{});
  VisitNarrow(element, visit);
}

template <typename D, typename T>
HWY_INLINE hn::Vec<D> LoadAs(D d, const T* from) {
  if constexpr (std::is_same_v<T, hn::TFromD<D>>) {
    return hn::LoadU(d, from);
  } else if constexpr (std::is_same_v<D, F32>) {
    return hn::ConvertTo(d, LoadAs(I32(), from));
  } else {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<T, D>(), from));
  }
}

template <typename D>
HWY_INLINE hn::Vec<D> LoadBytes(D d, const std::byte* from) {
  return hn::LoadU(d, reinterpret_cast<const hn::TFromD<D>*>(from));
}

template <typename V>
HWY_INLINE void StoreBytes(V vector, std::byte* to) {
  const hn::DFromV<V> d;
  hn::StoreU(vector, d, reinterpret_cast<hn::TFromD<decltype(d)>*>(to));
}

// Copies fewer than Limit elements. Fixed sizes keep the copies inline.
template <int64_t Limit, typename T>
HWY_INLINE void CopyFew(const T* from, int64_t count, T* to) {
  if constexpr (Limit > 1) {
    const int64_t half = count & (Limit / 2);
    if (half != 0) std::memcpy(to, from, Limit / 2 * sizeof(T));
    CopyFew<Limit / 2>(from + half, count, to + half);
  }
}

// Stores no more than `count` lanes.
template <typename V, typename T>
HWY_INLINE void StoreFirst(V lanes, int64_t count, T* to) {
  const hn::DFromV<V> d;
  constexpr int64_t kAll = hn::MaxLanes(d);
  if (HWY_LIKELY(count >= kAll)) return hn::StoreU(lanes, d, to);
#if HWY_TARGET == HWY_AVX3
  hn::BlendedStore(lanes, hn::FirstN(d, count), d, to);
#else
  T all[kAll];
  hn::StoreU(lanes, d, all);
  CopyFew<kAll>(all, count, to);
#endif
}

// a * b + c, rounded once on every CPU. Doubles hold the product exactly.
HWY_INLINE FloatVector Fused(FloatVector a, FloatVector b, FloatVector c) {
#if HWY_TARGET == HWY_SSE4
  const hn::Half<F32> half;
  const auto part = [&](auto of) HWY_ATTR {
    const auto wide = [&](FloatVector x)
                          HWY_ATTR { return hn::PromoteTo(F64(), of(x)); };
    return hn::DemoteTo(half, wide(a) * wide(b) + wide(c));
  };
  return hn::Combine(
      F32(),
      part([&](FloatVector x) HWY_ATTR { return hn::UpperHalf(half, x); }),
      part([&](FloatVector x) HWY_ATTR { return hn::LowerHalf(half, x); }));
#else
  return hn::MulAdd(a, b, c);
#endif
}

// x / y as a division would round it, if nothing overflows or underflows
// (Brisebarre, Muller and Raina, 2004). `inverse` is 1 / y.
HWY_INLINE FloatVector Divided(FloatVector x, FloatVector y,
                               FloatVector inverse) {
  if (HWY_NATIVE_FMA == 0) return x / y;
  const FloatVector guess = x * inverse;
  return hn::MulAdd(hn::NegMulAdd(guess, y, x), inverse, guess);
}

// Highway's own conversions guard against an overflow that cannot happen here.
HWY_INLINE IntVector Truncate(FloatVector x) {
#if HWY_TARGET == HWY_AVX3
  return {_mm512_cvttps_epi32(x.raw)};
#elif HWY_TARGET == HWY_AVX2
  return {_mm256_cvttps_epi32(x.raw)};
#else
  return hn::ConvertTo(I32(), x);
#endif
}

HWY_INLINE IntVector RoundToEven(FloatVector x) {
#if HWY_TARGET == HWY_AVX3
  return {_mm512_cvtps_epi32(x.raw)};
#elif HWY_TARGET == HWY_AVX2
  return {_mm256_cvtps_epi32(x.raw)};
#else
  return hn::NearestInt(x);
#endif
}

// Keeps NaN, as std::clamp does.
HWY_INLINE FloatVector ClipFloats(FloatVector x, FloatVector min,
                                  FloatVector max) {
#if HWY_ARCH_X86
  // These give their second operand unless the first wins.
  return hn::Min(max, hn::Max(min, x));
#else
  return hn::IfThenElse(x < min, min, hn::IfThenElse(max < x, max, x));
#endif
}
