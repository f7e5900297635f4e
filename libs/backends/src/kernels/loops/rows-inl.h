// Loops along whole rows: norms, softmax and rotation.

float Largest(const float* in, int64_t size) {
  const F32 d;
  const int64_t whole = size / kLanes * kLanes;
  FloatVector max = hn::IfThenElse(hn::FirstN(d, size - whole),
                                   hn::LoadU(d, in + whole), hn::Set(d, in[0]));
  for (int64_t i = 0; i < whole; i += kLanes)
    max = hn::Max(max, hn::LoadU(d, in + i));
  return hn::GetLane(hn::MaxOfLanes(d, max));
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
    const auto is_upper = hn::TestBit(hn::Iota(I32(), 0), hn::Set(I32(), bit));
    return hn::IfThenElse(hn::RebindMask(d, is_upper), other - x, x + other);
  };
  const auto load = [&](int64_t i) HWY_ATTR {
    auto x = hn::LoadU(d, values + i);
    x = within(x, hn::Shuffle2301(x), 1);
    x = within(x, hn::Shuffle1032(x), 2);
#if HWY_TARGET == HWY_AVX2
    x = within(x, hn::SwapAdjacentBlocks(x), 4);
#endif
    return x;
  };
  for (int64_t i = 0; i < count; i += kLanes)
    hn::StoreU(load(i), d, values + i);
  for (int64_t half = kLanes; half < block; half *= 2) {
    for (int64_t pair = 0; pair < count / 2; pair += kLanes) {
      T* const low = values + pair + (pair & -half);
      const auto a = hn::LoadU(d, low);
      const auto b = hn::LoadU(d, low + half);
      hn::StoreU(a + b, d, low);
      hn::StoreU(a - b, d, low + half);
    }
  }
}
