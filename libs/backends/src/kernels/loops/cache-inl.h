// Attention over a cache. Lanes never hold parts of one sum, so the bits are
// the same at any width.

constexpr int kQueries = CacheQueries::kRows;
constexpr int64_t kCacheBlock = CacheQueries::kBlock;

// Adds rows times a matrix of bytes to two vectors of sums for each row.
HWY_INLINE void AddRowsTimesBytes(const float* const (&rows)[kQueries],
                                  int64_t depth, const int8_t* matrix,
                                  int64_t stride, float* sums,
                                  int64_t sums_stride) {
  const F32 d;
  FloatVector held[kQueries][2];
  QMILL_UNROLL for (int i = 0; i < 2 * kQueries; ++i) held[i / 2][i % 2] =
      hn::LoadU(d, sums + i / 2 * sums_stride + i % 2 * kLanes);
  for (int64_t k = 0; k < depth; ++k, matrix += stride) {
    const FloatVector line[2] = {LoadAs(d, matrix), LoadAs(d, matrix + kLanes)};
    QMILL_UNROLL for (int i = 0; i < 2 * kQueries; ++i) held[i / 2][i % 2] =
        Fused(hn::Set(d, rows[i / 2][k]), line[i % 2], held[i / 2][i % 2]);
  }
  QMILL_UNROLL for (int i = 0; i < 2 * kQueries; ++i) hn::StoreU(
      held[i / 2][i % 2], d, sums + i / 2 * sums_stride + i % 2 * kLanes);
}

HWY_INLINE FloatVector LoadSteps(const int8_t* codes) {
  return hn::BitCast(
      F32(), hn::ShiftLeft<21>(LoadAs(I32(), codes) + hn::Set(I32(), 127 * 4)));
}

// Turns a row's products into weights for the stored values. Gives their sum.
float WeighCached(const CacheQueries& how, int64_t seen, int64_t padded,
                  float* scores) {
  const F32 d;
  const auto key_steps = [&](int64_t j) {
    return how.head + j / kCacheBlock * 2 * kCacheBlock * (how.size + 1) +
           2 * kCacheBlock * how.size + j % kCacheBlock;
  };
  for (int64_t j = 0; j < seen; j += kLanes)
    hn::StoreU(hn::LoadU(d, scores + j) * LoadSteps(key_steps(j)) *
                   hn::Set(d, how.scale),
               d, scores + j);
  const FloatVector max = hn::Set(d, Largest(scores, seen));
  float sums[kCacheBlock] = {};
  for (int64_t j = 0; j < padded; j += kLanes) {
    const FloatVector power = hn::IfThenElseZero(
        hn::FirstN(d, std::clamp<int64_t>(seen - j, 0, kLanes)),
        Decay(hn::LoadU(d, scores + j) - max));
    hn::StoreU(hn::LoadU(d, sums + j % kCacheBlock) + power, d,
               sums + j % kCacheBlock);
    hn::StoreU(power * LoadSteps(key_steps(j) + kCacheBlock), d, scores + j);
  }
  QMILL_UNROLL for (int64_t half = kCacheBlock / 2; half > 0; half /= 2) {
    QMILL_UNROLL for (int64_t i = 0; i < half; ++i) sums[i] += sums[i + half];
  }
  return sums[0];
}

void Attend(const CacheQueries& how, float* scratch) {
  const auto whole = [](int64_t n) {
    return (n + kCacheBlock - 1) / kCacheBlock * kCacheBlock;
  };
  const int64_t most = *std::max_element(how.seen, how.seen + kQueries);
  const int64_t padded = whole(most);
  const int64_t stride = padded + whole(how.size);
  const auto block_of = [&](int64_t j) {
    return how.head + 2 * j * (how.size + 1);
  };
  std::fill_n(scratch, kQueries * stride, 0);
  for (int64_t j = 0; j < padded; j += kCacheBlock) {
    for (int64_t at = 0; at < kCacheBlock; at += 2 * kLanes)
      AddRowsTimesBytes(how.queries, how.size, block_of(j) + at, kCacheBlock,
                        scratch + j + at, stride);
  }
  float sums[kQueries];
  for (int r = 0; r < kQueries; ++r)
    sums[r] = WeighCached(how, how.seen[r], padded, scratch + r * stride);
  for (int64_t j = 0; j < padded; j += kCacheBlock) {
    const float* weights[kQueries];
    for (int r = 0; r < kQueries; ++r) weights[r] = scratch + r * stride + j;
    for (int64_t c = 0; c < how.size; c += 2 * kLanes) {
      AddRowsTimesBytes(weights, std::min(most - j, kCacheBlock),
                        block_of(j) + kCacheBlock * how.size + c, how.size,
                        scratch + padded + c, stride);
    }
  }
  for (int r = 0; r < kQueries; ++r) {
    for (int64_t c = 0; c < how.size; c += kLanes) {
      StoreFirst(hn::LoadU(F32(), scratch + r * stride + padded + c) *
                     hn::Set(F32(), 1 / sums[r]),
                 how.size - c, how.results[r] + c);
    }
  }
}
