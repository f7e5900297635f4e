// Sums that outgrow their lanes.

RowSizes MeasureRows(const int16_t* in, int64_t rows, int64_t size) {
  const F32 d;
  FloatVector most_sum = hn::Zero(d);
  FloatVector most_squares = hn::Zero(d);
  for (int64_t row = 0; row < rows; ++row, in += size) {
    FloatVector sum[4];
    FloatVector squares[4];
    QMILL_UNROLL for (int v = 0; v < 4; ++v) sum[v] = squares[v] = hn::Zero(d);
    const auto add = [&](FloatVector x, int v) HWY_ATTR {
      sum[v] += hn::Abs(x);
      squares[v] = hn::MulAdd(x, x, squares[v]);
    };
    int64_t i = 0;
    for (; i + 4 * kLanes <= size; i += 4 * kLanes) {
      QMILL_UNROLL for (int v = 0; v < 4; ++v)
          add(LoadAs(d, in + i + v * kLanes), v);
    }
    for (; i < size; i += kLanes)
      add(hn::IfThenElseZero(hn::FirstN(d, size - i), LoadAs(d, in + i)), 0);
    most_sum =
        hn::Max(most_sum, hn::SumOfLanes(d, sum[0] + sum[1] + sum[2] + sum[3]));
    most_squares = hn::Max(
        most_squares,
        hn::SumOfLanes(d, squares[0] + squares[1] + squares[2] + squares[3]));
  }
  return {hn::GetLane(most_sum), hn::GetLane(most_squares)};
}

void AddWide(const int32_t* sums, int64_t count, double factor, bool starts,
             double* totals) {
  const F64 d;
  const hn::Rebind<int32_t, F64> half;
  for (int64_t i = 0; i < count; i += kDoubles) {
    const DoubleVector before = starts ? hn::Zero(d) : hn::LoadU(d, totals + i);
    hn::StoreU(hn::MulAdd(hn::PromoteTo(d, hn::LoadU(half, sums + i)),
                          hn::Set(d, factor), before),
               d, totals + i);
  }
}

void NarrowWide(const WideSums& shared, int32_t* out) {
  const WideSums wide = shared;
  const F64 d;
  const hn::Rebind<int32_t, F64> half;
  const DoubleVector limit = hn::Set(d, 0x1p20);
  for (int64_t at = 0; at < wide.rows * 2 * kLanes; at += 2 * kLanes) {
    QMILL_UNROLL for (int64_t i = 0; i < 2 * kLanes; i += kDoubles) {
      const DoubleVector sum =
          hn::LoadU(d, wide.totals + at + i) + hn::LoadU(d, wide.bias + i);
      const DoubleVector y =
          hn::MulAdd(sum, hn::LoadU(d, wide.ratios + i), hn::Set(d, 0.5));
      hn::StoreU(
          hn::DemoteTo(half, hn::Floor(hn::Clamp(y, hn::Neg(limit), limit))),
          half, out + at + i);
    }
  }
}
