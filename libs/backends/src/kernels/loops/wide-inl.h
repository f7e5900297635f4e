// Sums that outgrow their lanes.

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
