// Pooling, arithmetic and conversions, compiled once for each target by
// simd.cc.

HWY_INLINE FloatVector Averaged(FloatVector sum, int64_t count) {
  return sum / hn::Set(F32(), static_cast<float>(count));
}

// Half away from zero. A float quotient truncates exactly below 2^24.
HWY_INLINE IntVector Averaged(IntVector sum, int64_t count) {
  const IntVector half = hn::Set(I32(), static_cast<int32_t>(count / 2));
  const IntVector nudged =
      hn::IfThenElse(sum < hn::Zero(I32()), sum - half, sum + half);
  return hn::ConvertTo(I32(), Averaged(hn::ConvertTo(F32(), nudged), count));
}

template <typename T, bool TakesMax>
HWY_INLINE void PoolAs(const PoolWindow& window, LaneOf<T>* out) {
  const hn::ScalableTag<LaneOf<T>> d;
  for (int64_t c = 0; c < window.channels; c += kLanes) {
    const T* row = reinterpret_cast<const T*>(window.first) + c;
    auto result = TakesMax ? LoadAs(d, row) : hn::Set(d, window.initial_sum);
    for (int64_t y = 0; y < window.rows; ++y, row += window.row_stride) {
      for (int64_t x = 0; x < window.columns; ++x) {
        const auto value = LoadAs(d, row + x * window.column_stride);
        result = TakesMax ? hn::Max(result, value) : result + value;
      }
    }
    if (window.reduction == Reduction::kAverage) {
      result = Averaged(result, window.rows * window.columns);
    }
    hn::StoreU(result, d, out + c);
  }
}

void Pool(const PoolWindow& window, void* out) {
  VisitElement(window.element, [&]<typename T>(T) HWY_ATTR {
    auto* lanes = static_cast<LaneOf<T>*>(out);
    if (window.reduction == Reduction::kMax)
      return PoolAs<T, true>(window, lanes);
    PoolAs<T, false>(window, lanes);
  });
}

void Scale(const LaneRatios& ratios, int32_t* values, int64_t count) {
  const I32 d;
  const Scaler scaler(ratios, 0);
  for (int64_t i = 0; i < count; i += kLanes) {
    hn::StoreU(scaler.Apply<false>(hn::LoadU(d, values + i), hn::Zero(d)), d,
               values + i);
  }
}

template <typename Lane>
void Combine(Arithmetic arithmetic, const Lane* a, const Lane* b, int64_t count,
             Lane* out) {
  const hn::ScalableTag<Lane> d;
  using Vector = hn::Vec<decltype(d)>;
  const auto each = [=](auto function) HWY_ATTR {
    for (int64_t i = 0; i < count; i += kLanes) {
      hn::StoreU(function(hn::LoadU(d, a + i), hn::LoadU(d, b + i)), d,
                 out + i);
    }
  };
  switch (arithmetic) {
    case Arithmetic::kAdd:
      return each([](Vector x, Vector y) HWY_ATTR { return x + y; });
    case Arithmetic::kSubtract:
      return each([](Vector x, Vector y) HWY_ATTR { return x - y; });
    case Arithmetic::kMultiply:
      return each([](Vector x, Vector y) HWY_ATTR { return x * y; });
    case Arithmetic::kPrelu:
      return each([=](Vector x, Vector y) HWY_ATTR {
        const Lane one = std::is_integral_v<Lane> ? kSlopeOfOne : 1;
        return x * hn::IfThenElse(x < hn::Zero(d), y, hn::Set(d, one));
      });
  }
}

void Quantize(const float* in, int64_t count, float scale, int32_t zero_point,
              int32_t* out) {
  const F32 d;
  const FloatVector limit = hn::Set(d, 0x1p24F);
  for (int64_t i = 0; i < count; i += kLanes) {
    FloatVector steps = hn::LoadU(d, in + i) / hn::Set(d, scale);
    steps = hn::IfThenZeroElse(hn::IsNaN(steps), steps);
    steps = hn::Clamp(steps, hn::Neg(limit), limit);
    hn::StoreU(hn::NearestInt(steps) + hn::Set(I32(), zero_point), I32(),
               out + i);
  }
}

void Dequantize(const int32_t* in, int64_t count, float scale, float* out) {
  const F32 d;
  for (int64_t i = 0; i < count; i += kLanes) {
    StoreFirst(hn::ConvertTo(d, hn::LoadU(I32(), in + i)) * hn::Set(d, scale),
               count - i, out + i);
  }
}

void ToBfloat16(const float* in, int64_t count, uint16_t* out) {
  const I32 d;
  for (int64_t i = 0; i < count; i += kLanes) {
    const FloatVector x = hn::LoadU(F32(), in + i);
    const IntVector bits = hn::BitCast(d, x);
    const IntVector upper = hn::ShiftRight<16>(bits);
    const IntVector rounded = hn::ShiftRight<16>(bits + hn::Set(d, 0x7FFF) +
                                                 hn::And(upper, hn::Set(d, 1)));
    const IntVector quiet_nan = hn::Or(upper, hn::Set(d, 0x40));
    StoreFirst(
        hn::IfThenElse(hn::RebindMask(d, hn::IsNaN(x)), quiet_nan, rounded),
        count - i, reinterpret_cast<int16_t*>(out) + i);
  }
}

void FromBfloat16(const uint16_t* in, int64_t count, float* out) {
  for (int64_t i = 0; i < count; i += kLanes) {
    StoreFirst(hn::BitCast(F32(), hn::ShiftLeft<16>(LoadAs(I32(), in + i))),
               count - i, out + i);
  }
}
