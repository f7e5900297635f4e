// Loops along whole rows: norms, softmax and rotation.

// The largest of what `load` makes of a row, in every lane.
template <typename Load>
HWY_INLINE auto LargestOf(int64_t size, Load load) {
  const hn::DFromV<decltype(load(0))> d;
  const int64_t whole = size / kLanes * kLanes;
  auto a = hn::IfThenElse(hn::FirstN(d, size - whole), load(whole),
                          hn::Set(d, hn::GetLane(load(0))));
  auto b = a;
  int64_t i = 0;
  for (; i + 2 * kLanes <= whole; i += 2 * kLanes) {
    a = hn::Max(a, load(i));
    b = hn::Max(b, load(i + kLanes));
  }
  if (i < whole) a = hn::Max(a, load(i));
  return hn::MaxOfLanes(d, hn::Max(a, b));
}

float Largest(const float* in, int64_t size) {
  return hn::GetLane(LargestOf(
      size, [=](int64_t i) HWY_ATTR { return hn::LoadU(F32(), in + i); }));
}

float LargestSize(const float* in, int64_t size) {
  // As integers, sizes keep their order, and NaN is above them all.
  const IntVector bits = LargestOf(size, [=](int64_t i) HWY_ATTR {
    return hn::BitCast(I32(), hn::Abs(hn::LoadU(F32(), in + i)));
  });
  return hn::GetLane(hn::BitCast(F32(), bits));
}

void RoundToBytes(const float* in, int64_t size, float factor, std::byte* out) {
  const auto steps = [=](int64_t i) HWY_ATTR {
    return hn::NearestInt(hn::LoadU(F32(), in + std::min(i, size)) *
                          hn::Set(F32(), factor));
  };
  const auto flip = hn::Set(U8(), kQuadElement == Element::kUint8 ? 0x80 : 0);
  for (int64_t i = 0; i < size; i += 4 * kLanes) {
    const auto bytes = RestoreOrder(
        PackBytes(int8_t{}, PackWords(steps(i), steps(i + kLanes)),
                  PackWords(steps(i + 2 * kLanes), steps(i + 3 * kLanes))));
    StoreBytes(hn::Xor(hn::BitCast(U8(), bytes), flip), out + i);
  }
}

void ScaleSums(const ScaledSums& shared, std::byte* sums) {
  const ScaledSums how = shared;
  const F32 d;
  for (int64_t c = 0; c < how.columns; c += kLanes) {
    const FloatVector scale = hn::LoadU(d, how.scales + c);
    const FloatVector bias = hn::LoadU(d, how.bias + c);
    const int64_t count = how.columns - c;
    for (int64_t row = 0; row < how.rows; ++row) {
      std::byte* const at = sums + 4 * (row * how.stride + c);
      // Past the columns, another thread may be writing.
      int32_t few[kLanes] = {};
      if (count < kLanes) std::memcpy(few, at, 4 * count);
      const IntVector sum =
          count < kLanes ? hn::LoadU(I32(), few) : LoadBytes(I32(), at);
      const FloatVector y =
          hn::ConvertTo(d, sum) * scale * hn::Set(d, how.steps[row]) + bias;
      StoreFirst(ClipFloats(y, hn::Set(d, how.min), hn::Set(d, how.max)), count,
                 reinterpret_cast<float*>(at));
    }
  }
}

void Softmax(float factor, float if_hidden, int64_t size, float* values) {
  const F32 d;
  const float max = Largest(values, size);
  if (max == -HUGE_VALF) {
    std::fill_n(values, size, if_hidden);
    return;
  }
  const auto power = [=](int64_t i) HWY_ATTR {
    return Decay((hn::LoadU(d, values + i) - hn::Set(d, max)) *
                 hn::Set(d, factor));
  };
  const int64_t whole = size / kLanes * kLanes;
  const FloatVector rest =
      hn::IfThenElseZero(hn::FirstN(d, size - whole), power(whole));
  FloatVector sum = rest;
#pragma GCC unroll 2
  for (int64_t i = 0; i < whole; i += kLanes) {
    const FloatVector y = power(i);
    hn::StoreU(y, d, values + i);
    sum += y;
  }
  const FloatVector share = hn::Set(d, 1) / hn::SumOfLanes(d, sum);
  for (int64_t i = 0; i < whole; i += kLanes)
    hn::StoreU(hn::LoadU(d, values + i) * share, d, values + i);
  StoreFirst(rest * share, size - whole, values + whole);
}

RowSums LoadRow(const std::byte* in, Element element, int64_t size,
                double zero_point, double* values) {
  const F64 d;
  auto sum = hn::Zero(d);
  auto squares = hn::Zero(d);
  VisitElement(element, [&]<typename T>(T) HWY_ATTR {
    const hn::Rebind<LaneOf<T>, F64> half;
    const auto take = [&](int64_t i) HWY_ATTR {
      return hn::PromoteTo(d,
                           LoadAs(half, reinterpret_cast<const T*>(in) + i)) -
             hn::Set(d, zero_point);
    };
    const auto put = [&](DoubleVector x, int64_t i) HWY_ATTR {
      hn::StoreU(x, d, values + i);
      sum += x;
      squares += x * x;
    };
    int64_t i = 0;
    for (; i + kDoubles <= size; i += kDoubles) put(take(i), i);
    if (i < size) put(hn::IfThenElseZero(hn::FirstN(d, size - i), take(i)), i);
  });
  return {hn::GetLane(hn::SumOfLanes(d, sum)),
          hn::GetLane(hn::SumOfLanes(d, squares))};
}

HWY_INLINE DoubleVector Normalized(const NormRow& row, int64_t i) {
  const F64 d;
  return hn::MulSub(hn::LoadU(d, row.values + i), hn::Set(d, row.count),
                    hn::Set(d, row.offset)) *
         hn::Set(d, row.factor);
}

void NormalizeFloats(const NormRow& shared, float* out) {
  const NormRow row = shared;
  const F64 d;
  const hn::Rebind<float, F64> half;
  for (int64_t i = 0; i < row.size; i += kDoubles) {
    const DoubleVector y =
        hn::MulAdd(Normalized(row, i), hn::LoadU(d, row.gain + i),
                   hn::LoadU(d, row.bias + i));
    hn::StoreU(hn::DemoteTo(half, y), half, out + i);
  }
}

bool NormalizeInts(const NormRow& shared, int32_t* out) {
  const NormRow row = shared;
  const F64 d;
  const hn::Rebind<int32_t, F64> half;
  DoubleVector farthest = hn::Zero(d);
  for (int64_t i = 0; i < row.size; i += kDoubles) {
    const DoubleVector x = Normalized(row, i);
    const DoubleVector whole = hn::Round(x);
    farthest = hn::Max(farthest, hn::Abs(x - whole));
    const DoubleVector y = hn::Floor(hn::MulAdd(
        whole, hn::LoadU(d, row.gain + i), hn::LoadU(d, row.bias + i)));
    hn::StoreU(hn::DemoteTo(half, y), half, out + i);
  }
  // A quotient is under 2^27, and so within 2^-24 of the true one.
  return hn::GetLane(hn::MaxOfLanes(d, farthest)) < 0.5 - 0x1p-22;
}

int64_t LookUpBelowMax(const std::byte* in, Element element, int64_t size,
                       const int32_t* table, int32_t last, int dropped_bits,
                       int32_t* out) {
  const I32 d;
  const hn::RebindToUnsigned<I32> u;
  auto sums = hn::Zero(u);
  VisitNarrow(element, [&]<typename T>(T) HWY_ATTR {
    const T* x = reinterpret_cast<const T*>(in);
    const int64_t whole = size / kLanes * kLanes;
    const auto in_rest = hn::FirstN(d, size - whole);
    IntVector max =
        hn::IfThenElse(in_rest, LoadAs(d, x + whole), hn::Set(d, x[0]));
    for (int64_t i = 0; i < whole; i += kLanes)
      max = hn::Max(max, LoadAs(d, x + i));
    max = hn::MaxOfLanes(d, max);
    const auto entries = [&](IntVector values) HWY_ATTR {
      return hn::GatherIndex(d, table, hn::Min(max - values, hn::Set(d, last)));
    };
    const auto put = [&](IntVector found, int64_t i) HWY_ATTR {
      hn::StoreU(found, d, out + i);
      sums += hn::ShiftRightSame(
          hn::BitCast(u, found) + hn::Set(u, (1 << dropped_bits) / 2),
          dropped_bits);
    };
    for (int64_t i = 0; i < whole; i += kLanes)
      put(entries(LoadAs(d, x + i)), i);
    put(hn::IfThenElseZero(in_rest, entries(hn::IfThenElse(
                                        in_rest, LoadAs(d, x + whole), max))),
        whole);
  });
  uint32_t lanes[kLanes];
  hn::StoreU(sums, u, lanes);
  int64_t sum = 0;
  for (const uint32_t lane : lanes) sum += lane;
  return sum;
}

void ScaleLanes(int32_t multiplier, int shift, int64_t count, int32_t* values) {
  const I32 d;
  for (int64_t i = 0; i < count; i += kLanes) {
    const IntVector product = hn::LoadU(d, values + i) * hn::Set(d, multiplier);
    hn::StoreU(
        hn::ShiftRightSame(product + hn::Set(d, 1 << (shift - 1)), shift), d,
        values + i);
  }
}

template <typename T>
void Rotate(int64_t block, int64_t count, T* values) {
  const hn::ScalableTag<T> d;
  // The butterflies within a vector. `other` holds each lane's partner.
  const auto within = [&](auto x, auto other, int32_t bit) HWY_ATTR {
    if (bit >= block) return x;
    const auto is_upper = hn::TestBit(hn::Iota(I32(), 0), hn::Set(I32(), bit));
    return hn::IfThenElse(hn::RebindMask(d, is_upper), other - x, x + other);
  };
  const auto load = [&](int64_t i) HWY_ATTR {
    auto x = hn::LoadU(d, values + i);
    x = within(x, hn::Shuffle2301(x), 1);
    x = within(x, hn::Shuffle1032(x), 2);
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
    x = within(x, hn::SwapAdjacentBlocks(x), 4);
#endif
#if HWY_TARGET == HWY_AVX3
    x = within(x, hn::ConcatLowerUpper(d, x, x), 8);
#endif
    return x;
  };
  // The usual block does its first steps in registers.
  constexpr int kHeld = std::min<int>(8, 64 / kLanes);
  const int64_t done = block >= kHeld * kLanes ? kHeld * kLanes : kLanes;
  for (int64_t i = 0; i < count; i += done) {
    if (done == kLanes) {
      hn::StoreU(load(i), d, values + i);
      continue;
    }
    hn::Vec<decltype(d)> x[kHeld];
    QMILL_UNROLL for (int v = 0; v < kHeld; ++v) x[v] = load(i + v * kLanes);
    QMILL_UNROLL for (int half = 1; half < kHeld; half *= 2) {
      QMILL_UNROLL for (int pair = 0; pair < kHeld / 2; ++pair) {
        const int low = pair + (pair & -half);
        const auto other = x[low + half];
        x[low + half] = x[low] - other;
        x[low] += other;
      }
    }
    QMILL_UNROLL for (int v = 0; v < kHeld; ++v)
        hn::StoreU(x[v], d, values + i + v * kLanes);
  }
  for (int64_t half = done; half < block; half *= 2) {
    for (int64_t pair = 0; pair < count / 2; pair += kLanes) {
      T* const low = values + pair + (pair & -half);
      const auto a = hn::LoadU(d, low);
      const auto b = hn::LoadU(d, low + half);
      hn::StoreU(a + b, d, low);
      hn::StoreU(a - b, d, low + half);
    }
  }
}
