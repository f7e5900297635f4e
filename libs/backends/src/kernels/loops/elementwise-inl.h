// Arithmetic, curves and conversions.

void Widen(const std::byte* in, Element element, int64_t count,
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

template <typename A, typename B, typename Function>
HWY_INLINE void MapCentered(const IntegerArithmetic& how, const std::byte* a,
                            const std::byte* b, int64_t count, int32_t* out,
                            Function function) {
  const I32 d;
  const IntVector a_zero = hn::Set(d, how.zero_points[0]);
  const IntVector b_zero = hn::Set(d, how.zero_points[1]);
#pragma GCC unroll 2
  for (int64_t i = 0; i < count; i += kLanes) {
    hn::StoreU(function(LoadAs(d, reinterpret_cast<const A*>(a) + i) - a_zero,
                        LoadAs(d, reinterpret_cast<const B*>(b) + i) - b_zero),
               d, out + i);
  }
}

// The operand of a sum, brought to the common scale.
class SumOperand {
 public:
  HWY_INLINE explicit SumOperand(const LaneRatios& ratios)
      : scales_(ratios.rounding != Rounding::kNone),
        left_(hn::LoadU(I32(), ratios.left.data())),
        scaler_(ratios, 0) {}

  HWY_INLINE IntVector operator()(IntVector x) const {
    return scales_ ? scaler_.Apply(x << left_, hn::Zero(I32())) : x << left_;
  }

 private:
  bool scales_;
  IntVector left_;
  Scaler<Rounding::kSigned> scaler_;
};

void CombineInts(const IntegerArithmetic& how, const std::byte* a,
                 const std::byte* b, int64_t count, int32_t* out) {
  VisitNarrow(how.element, [&]<typename T>(T) HWY_ATTR {
    if (how.arithmetic == Arithmetic::kMultiply) {
      return MapCentered<T, T>(how, a, b, count, out,
                               [](IntVector x, IntVector y)
                                   HWY_ATTR { return x * y; });
    }
    if (how.arithmetic == Arithmetic::kPrelu) {
      return MapCentered<T, int16_t>(
          how, a, b, count, out, [](IntVector x, IntVector slope) HWY_ATTR {
            return x * hn::IfThenElse(x < hn::Zero(I32()), slope,
                                      hn::Set(I32(), kSlopeOfOne));
          });
    }
    const SumOperand first(how.ratios[0]);
    const SumOperand second(how.ratios[1]);
    const bool adds = how.arithmetic == Arithmetic::kAdd;
    MapCentered<T, T>(
        how, a, b, count, out, [&](IntVector x, IntVector y) HWY_ATTR {
          return adds ? first(x) + second(y) : first(x) - second(y);
        });
  });
}

void CombineBytes(const FloatPlane& plane, const int8_t* a, const int8_t* b,
                  int64_t count, int8_t* out) {
  const F32 d;
  const hn::ScalableTag<int8_t> bytes;
  const FloatVector slopes[2] = {hn::Set(d, plane.slopes[0]),
                                 hn::Set(d, plane.slopes[1])};
  const FloatVector intercept = hn::Set(d, plane.intercept);
  const auto min = hn::Set(bytes, plane.min);
  const auto max = hn::Set(bytes, plane.max);
  const auto at = [&](int64_t i) HWY_ATTR {
    return Truncate(
        hn::MulAdd(LoadAs(d, a + i), slopes[0],
                   hn::MulAdd(LoadAs(d, b + i), slopes[1], intercept)));
  };
  for (int64_t i = 0; i < count; i += 4 * kLanes) {
    const auto sums = RestoreOrder(
        PackBytes(uint8_t{}, PackWords(at(i), at(i + kLanes)),
                  PackWords(at(i + 2 * kLanes), at(i + 3 * kLanes))));
    const auto results =
        hn::Xor(hn::BitCast(bytes, sums), hn::Set(bytes, INT8_MIN));
    StoreFirst(hn::Clamp(results, min, max), count - i, out + i);
  }
}

void CombineFloats(Arithmetic arithmetic, const float* a, const float* b,
                   int64_t count, float* out) {
  const F32 d;
  const auto each = [=](auto function) HWY_ATTR {
    for (int64_t i = 0; i < count; i += kLanes) {
      hn::StoreU(function(hn::LoadU(d, a + i), hn::LoadU(d, b + i)), d,
                 out + i);
    }
  };
  switch (arithmetic) {
    case Arithmetic::kAdd:
      return each([](FloatVector x, FloatVector y) HWY_ATTR { return x + y; });
    case Arithmetic::kSubtract:
      return each([](FloatVector x, FloatVector y) HWY_ATTR { return x - y; });
    case Arithmetic::kMultiply:
      return each([](FloatVector x, FloatVector y) HWY_ATTR { return x * y; });
    case Arithmetic::kPrelu:
      return each([=](FloatVector x, FloatVector y) HWY_ATTR {
        return x * hn::IfThenElse(x < hn::Zero(d), y, hn::Set(d, 1));
      });
  }
}

// Highway's own holds up to 104, where it has overflowed, and loses NaN.
HWY_INLINE FloatVector Exponential(FloatVector x) {
  return hn::IfThenElse(hn::IsNaN(x), x,
                        hn::Exp(F32(), hn::Min(x, hn::Set(F32(), 104))));
}

// In half the steps, for x <= 0. It gives 0 below -80, so that no later product
// is subnormal.
HWY_INLINE FloatVector Decay(FloatVector x) {
  const F32 d;
  // Adding this leaves the nearest whole number in the low bits.
  const FloatVector no_fraction = hn::Set(d, 0x1.8p23F);
  const FloatVector shifted = Fused(x, hn::Set(d, 1.44269504F), no_fraction);
  const FloatVector rest =
      Fused(shifted - no_fraction, hn::Set(d, -0.693147181F), x);
  FloatVector series = hn::Set(d, 0.00829031F);
  for (const float term : {0.0418979F, 0.166676F, 0.4999915F, 0.9999997F, 1.0F})
    series = Fused(series, rest, hn::Set(d, term));
  const IntVector power =
      hn::ShiftLeft<23>(hn::BitCast(I32(), shifted) + hn::Set(I32(), 127));
  return hn::IfThenZeroElse(x < hn::Set(d, -80),
                            series * hn::BitCast(d, power));
}

// The normal distribution function, by formula 7.1.26 of Abramowitz and Stegun.
HWY_INLINE FloatVector NormalShare(FloatVector x) {
  const F32 d;
  const FloatVector one = hn::Set(d, 1);
  const FloatVector t = one / Fused(hn::Abs(x), hn::Set(d, 0.23164189F), one);
  FloatVector series = hn::Set(d, 0.5307027145F);
  for (const float term :
       {-0.7265760135F, 0.7107068705F, -0.142248368F, 0.127414796F})
    series = Fused(series, t, hn::Set(d, term));
  const FloatVector tail = series * t * Decay(x * x * hn::Set(d, -0.5F));
  return hn::IfThenElse(x < hn::Zero(d), tail, one - tail);
}

// x times the sigmoid of `gate`, with the same bits on every CPU.
HWY_INLINE FloatVector Gated(FloatVector x, FloatVector gate) {
  const FloatVector small = Decay(hn::Neg(hn::Abs(gate)));
  return hn::IfThenElse(gate < hn::Zero(F32()), x * small, x) /
         (hn::Set(F32(), 1) + small);
}

void ApplyCurve(Curve curve, float alpha, float beta, const float* in,
                int64_t count, float* out) {
  const F32 d;
  const FloatVector one = hn::Set(d, 1);
  const auto each = [=](auto function) HWY_ATTR {
    for (int64_t i = 0; i < count; i += kLanes) {
      StoreFirst(function(hn::LoadU(d, in + i)), count - i, out + i);
    }
  };
  const auto ramp = [=](FloatVector x) HWY_ATTR {
    return ClipFloats(x * hn::Set(d, alpha) + hn::Set(d, beta), hn::Zero(d),
                      one);
  };
  switch (curve) {
    case Curve::kNegative:
      return each([](FloatVector x) HWY_ATTR { return hn::Neg(x); });
    case Curve::kExp:
      return each([](FloatVector x) HWY_ATTR { return Exponential(x); });
    case Curve::kSigmoid:
      return each([=](FloatVector x) HWY_ATTR {
        return one / (one + Exponential(hn::Neg(x)));
      });
    case Curve::kSilu:
      return each([](FloatVector x) HWY_ATTR { return Gated(x, x); });
    case Curve::kGelu:
      return each([](FloatVector x) HWY_ATTR { return x * NormalShare(x); });
    case Curve::kGeluTanh:
      return each([=](FloatVector x) HWY_ATTR {
        const FloatVector slope =
            Fused(x * x, hn::Set(d, 0.07135481627F), hn::Set(d, 1.595769122F));
        return Gated(x, x * slope);
      });
    case Curve::kHardSigmoid:
      return each(ramp);
    case Curve::kHardSwish:
      return each([=](FloatVector x) HWY_ATTR { return x * ramp(x); });
  }
}

void Interpolate(const int32_t* pairs, const int16_t* in, int64_t count,
                 int32_t* out) {
  const I32 d;
  for (int64_t i = 0; i < count; i += kLanes) {
    const IntVector x = LoadAs(d, in + i);
    const IntVector pair =
        hn::GatherIndex(d, pairs, hn::ShiftRight<7>(x) + hn::Set(d, 256));
    const IntVector below = hn::ShiftRight<16>(hn::ShiftLeft<16>(pair));
    const IntVector rise = hn::ShiftRight<16>(pair) - below;
    hn::StoreU(hn::ShiftLeft<7>(below) + rise * hn::And(x, hn::Set(d, 127)), d,
               out + i);
  }
}

void Quantize(const float* in, int64_t count, float scale, int32_t* out) {
  const F32 d;
  const FloatVector step = hn::Set(d, scale);
  const FloatVector inverse = hn::Set(d, 1 / scale);
  const FloatVector limit = hn::Set(d, 0x1p17F * scale);
#pragma GCC unroll 2
  for (int64_t i = 0; i < count; i += kLanes) {
    FloatVector x = hn::LoadU(d, in + i);
    x = hn::IfThenElseZero(x == x, hn::Clamp(x, hn::Neg(limit), limit));
    hn::StoreU(RoundToEven(Divided(x, step, inverse)), I32(), out + i);
  }
}

void Dequantize(const int32_t* in, int64_t count, float scale, float* out) {
  const F32 d;
  for (int64_t i = 0; i < count; i += kLanes) {
    StoreFirst(LoadAs(d, in + i) * hn::Set(d, scale), count - i, out + i);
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
    const IntVector result =
        hn::IfThenElse(hn::RebindMask(d, hn::IsNaN(x)), quiet_nan, rounded);
    StoreFirst(hn::DemoteTo(hn::Rebind<int16_t, I32>(), result), count - i,
               reinterpret_cast<int16_t*>(out) + i);
  }
}

void FromBfloat16(const uint16_t* in, int64_t count, float* out) {
  for (int64_t i = 0; i < count; i += kLanes) {
    StoreFirst(hn::BitCast(F32(), hn::ShiftLeft<16>(LoadAs(I32(), in + i))),
               count - i, out + i);
  }
}
