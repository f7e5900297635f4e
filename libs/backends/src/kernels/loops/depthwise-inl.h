// Float depthwise layers, whose time would mostly go to staging. A block of
// results stays in registers, and each input is loaded once for all of them.

constexpr int kBlockLines = 2;
constexpr int kBlockWidth = 4;

// At an edge, some rows or columns are padding, or some results not wanted.
template <int Size, int Down, int Across, bool AtEdge>
HWY_INLINE void DepthwiseBlock(const DepthwiseLines& how, int64_t x) {
  constexpr int kRows = (kBlockLines - 1) * Down + Size;
  constexpr int kColumns = (kBlockWidth - 1) * Across + Size;
  const F32 d;
  const int64_t left = x * Across - how.leading_pad;
  const float* weights = how.weights;
  for (int64_t c = 0; c < how.channels;
       c += kLanes, weights += (Size * Size + 1) * kLanes) {
    FloatVector sums[kBlockLines][kBlockWidth];
    QMILL_UNROLL for (int i = 0; i < kBlockLines * kBlockWidth; ++i)
        sums[i / kBlockWidth][i % kBlockWidth] = hn::Load(d, weights);
    QMILL_UNROLL for (int row = 0; row < kRows; ++row) {
      const float* from = how.rows[row];
      if (from == nullptr) continue;
      from += left * how.channels + c;
      QMILL_UNROLL for (int column = 0; column < kColumns;
                        ++column, from += how.channels) {
        if (AtEdge && static_cast<uint64_t>(left + column) >=
                          static_cast<uint64_t>(how.columns))
          continue;
        const FloatVector value = hn::LoadU(d, from);
        QMILL_UNROLL for (int i = 0; i < kBlockLines * kBlockWidth; ++i) {
          const int y = row - i / kBlockWidth * Down;
          const int tap = column - i % kBlockWidth * Across;
          if (y < 0 || y >= Size || tap < 0 || tap >= Size) continue;
          FloatVector& sum = sums[i / kBlockWidth][i % kBlockWidth];
          sum = hn::MulAdd(
              value, hn::Load(d, weights + (1 + y * Size + tap) * kLanes), sum);
        }
      }
    }
    QMILL_UNROLL for (int line = 0; line < kBlockLines; ++line) {
      if (line == how.lines) break;
      float* to = how.out + (line * how.width + x) * how.channels + c;
      QMILL_UNROLL for (int i = 0; i < kBlockWidth; ++i, to += how.channels) {
        if (AtEdge && x + i >= how.width) break;
        StoreFirst(
            ClipFloats(sums[line][i], hn::Set(d, how.min), hn::Set(d, how.max)),
            how.channels - c, to);
      }
    }
  }
}

template <int Size, int Down, int Across>
void SlideDepthwise(const DepthwiseLines& shared) {
  const DepthwiseLines how = shared;
  for (int64_t x = 0; x < how.width; x += kBlockWidth) {
    const int64_t left = x * Across - how.leading_pad;
    if (left >= 0 && x + kBlockWidth <= how.width &&
        left + (kBlockWidth - 1) * Across + Size <= how.columns) {
      DepthwiseBlock<Size, Down, Across, false>(how, x);
    } else {
      DepthwiseBlock<Size, Down, Across, true>(how, x);
    }
  }
}

DepthwiseLoop FindDepthwiseLoop(int64_t size, int64_t down, int64_t across) {
  if (size == 3 && down == 2 && across == 2) return SlideDepthwise<3, 2, 2>;
  if (down != 1 || across != 1) return nullptr;
  if (size == 3) return SlideDepthwise<3, 1, 1>;
  return size == 5 ? SlideDepthwise<5, 1, 1> : nullptr;
}
