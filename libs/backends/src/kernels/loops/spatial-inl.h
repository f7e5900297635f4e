// Pooling and linear resizing, one axis at a time. Pixels are written in order,
// each over what the one before it overran.

// Half away from zero. A float quotient truncates exactly below 2^24.
HWY_INLINE IntVector RoundedQuotient(FloatVector sum, int32_t divisor) {
  const int32_t half = divisor / 2;
  const FloatVector nudge = hn::CopySignToAbs(hn::Set(F32(), half), sum);
  return Truncate(Divided(sum + nudge, hn::Set(F32(), divisor),
                          hn::Set(F32(), 1.0F / divisor)));
}

template <bool TakesMax, typename D, typename T>
HWY_INLINE hn::Vec<D> ReduceRun(D d, const T* from, int64_t count,
                                int64_t stride) {
  hn::Vec<D> result = LoadAs(d, from);
#pragma GCC unroll 1
  for (int64_t i = 1; i < count; ++i) {
    const hn::Vec<D> next = LoadAs(d, from += stride);
    result = TakesMax ? hn::Max(result, next) : result + next;
  }
  return result;
}

template <typename T, typename Lane, bool TakesMax>
HWY_INLINE void PoolAs(const PoolLine line, Lane* row, Lane* out) {
  const hn::ScalableTag<Lane> d;
  constexpr int64_t kStep = hn::MaxLanes(d);
  const T* first = reinterpret_cast<const T*>(line.first_row);
  for (int64_t i = 0; i < line.row_elements && line.rows > 0; i += kStep) {
    hn::StoreU(ReduceRun<TakesMax>(d, first + i, line.rows, line.row_stride), d,
               row + i);
  }
  for (int64_t s = 0; s < line.span_count; ++s, out += line.channels) {
    const PoolSpan span = line.spans[s];
    const int64_t taps = line.rows * span.count;
    for (int64_t c = 0; c < line.channels; c += kStep) {
      if (HWY_UNLIKELY(taps == 0)) {
        hn::StoreU(hn::Zero(d), d, out + c);
        continue;
      }
      auto result = ReduceRun<TakesMax>(d, row + span.first_element + c,
                                        span.count, line.column_stride);
      if constexpr (!TakesMax && std::is_same_v<T, float>) {
        result = result / hn::Set(d, taps);
      } else if constexpr (!TakesMax) {
        result = line.reduction == Reduction::kAverage
                     ? RoundedQuotient(hn::ConvertTo(F32(), result), taps)
                     : result + hn::Set(d, line.initial_sum);
      }
      hn::StoreU(result, d, out + c);
    }
  }
}

void Pool(const PoolLine& line, std::byte* row, std::byte* out) {
  VisitElement(line.element, [&]<typename T>(T) HWY_ATTR {
    if (line.reduction == Reduction::kMax) {
      return PoolAs<T, T, true>(line, reinterpret_cast<T*>(row),
                                reinterpret_cast<T*>(out));
    }
    PoolAs<T, LaneOf<T>, false>(line, reinterpret_cast<LaneOf<T>*>(row),
                                reinterpret_cast<LaneOf<T>*>(out));
  });
}

template <typename T>
HWY_INLINE FloatVector Blended(const T* below, const T* above, Blend blend) {
  const F32 d;
  return hn::MulAdd(LoadAs(d, below), hn::Set(d, blend.below_weight),
                    LoadAs(d, above) * hn::Set(d, blend.above_weight));
}

void BlendColumns(const std::byte* row, Element element, const Blend* blends,
                  int64_t count, int64_t channels, float* out) {
  VisitElement(element, [&]<typename T>(T) HWY_ATTR {
    const T* from = reinterpret_cast<const T*>(row);
    for (int64_t x = 0; x < count; ++x) {
      const Blend blend = blends[x];
      for (int64_t c = 0; c < channels; c += kLanes) {
        hn::StoreU(
            Blended(from + blend.below + c, from + blend.above + c, blend),
            F32(), out + x * channels + c);
      }
    }
  });
}

// The quotient of a sum and a half never lies near a whole number.
void BlendRowsInDoubles(const float* below, const float* above, Blend blend,
                        int32_t divisor, int64_t count, int32_t* out) {
  const F64 d;
  const hn::Rebind<float, F64> floats;
  const hn::Rebind<int32_t, F64> ints;
  const auto load = [&](const float* from, float weight) HWY_ATTR {
    return hn::PromoteTo(d, hn::LoadU(floats, from)) * hn::Set(d, weight);
  };
  const int32_t half = divisor / 2;
  for (int64_t i = 0; i < count; i += kDoubles) {
    const DoubleVector sum = load(below + i, blend.below_weight) +
                             load(above + i, blend.above_weight);
    const DoubleVector nudge = hn::CopySignToAbs(hn::Set(d, half + 0.5), sum);
    hn::StoreU(hn::DemoteTo(ints, (sum + nudge) * hn::Set(d, 1.0 / divisor)),
               ints, out + i);
  }
}

void BlendRows(const float* below, const float* above, const Blend& shared,
               int32_t divisor, bool is_wide, int64_t count, void* out) {
  const Blend blend = shared;
  if (is_wide) {
    return BlendRowsInDoubles(below, above, blend, divisor, count,
                              static_cast<int32_t*>(out));
  }
  for (int64_t i = 0; i < count; i += kLanes) {
    const FloatVector sum = Blended(below + i, above + i, blend);
    std::byte* to = static_cast<std::byte*>(out) + 4 * i;
    if (divisor == 0) {
      StoreBytes(sum, to);
    } else {
      StoreBytes(RoundedQuotient(sum, divisor), to);
    }
  }
}
