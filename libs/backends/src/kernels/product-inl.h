// The microkernel of convolution and matmul, compiled once for each target by
// simd.cc.

HWY_INLINE FloatVector Accumulate(FloatVector x, FloatVector weights,
                                  FloatVector sum) {
  return hn::MulAdd(x, weights, sum);
}

// Each lane holds two int16. Their products are summed in 32 bits, which is
// exact; the faster byte multiply of x86 saturates at 16.
HWY_INLINE IntVector Accumulate(IntVector x, IntVector weights, IntVector sum) {
  IntVector upper = hn::Zero(I32());
  const IntVector lower = hn::ReorderWidenMulAccumulate(
      I32(), hn::BitCast(I16(), x), hn::BitCast(I16(), weights),
      hn::Zero(I32()), upper);
  sum += hn::RearrangeToOddPlusEven(lower, upper);
#if HWY_ARCH_X86 && HWY_COMPILER_GCC_ACTUAL
  // Otherwise g++ gathers the products before the sums, and spills them.
  asm volatile("" : "+x"(sum.raw));
#endif
  return sum;
}

// Rows x Vectors sums stay in registers while the weights stream by.
template <typename Lane, bool Depthwise, int Rows, int Vectors>
HWY_INLINE void MultiplyRows(const PanelProduct& product, int64_t first_row) {
  const hn::ScalableTag<Lane> d;
  using Vector = hn::Vec<decltype(d)>;
  Vector sums[Rows][Vectors];
  const std::byte* rows[Rows];
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
    rows[r] = product.input + product.row_offsets[first_row + r];
    for (int v = 0; v < Vectors; ++v) {
      sums[r][v] =
          hn::LoadU(d, static_cast<const Lane*>(product.bias) + v * kLanes);
    }
  }
  const Lane* weights = static_cast<const Lane*>(product.weights);
  const Segment* segment = product.segments;
  const Segment* const last = segment + product.segment_count;
  do {
    int64_t at = segment->offset;
    const int64_t end = at + 4 * (Depthwise ? 1 : segment->steps);
    do {
      Vector panel[Vectors];
      for (int v = 0; v < Vectors; ++v)
        panel[v] = hn::LoadU(d, weights + v * kLanes);
      weights += Vectors * kLanes;
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) {
        Lane shared;
        std::memcpy(&shared, rows[r] + at, sizeof shared);
        for (int v = 0; v < Vectors; ++v) {
          const Vector x =
              Depthwise
                  ? hn::LoadU(d, reinterpret_cast<const Lane*>(rows[r] + at) +
                                     v * kLanes)
                  : hn::Set(d, shared);
          sums[r][v] = Accumulate(x, panel[v], sums[r][v]);
        }
      }
      at += 4;
    } while (at != end);
  } while (++segment != last);
  Lane* out = static_cast<Lane*>(product.sums) + first_row * 2 * kLanes;
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
    for (int v = 0; v < Vectors; ++v) {
      hn::StoreU(sums[r][v], d, out + (2 * r + v) * kLanes);
    }
  }
}

template <typename Lane, bool Depthwise, int Vectors>
HWY_NOINLINE void MultiplyAllRows(const PanelProduct& product) {
  int64_t row = 0;
  // Twelve sums, two weights, an input and a product fill 16 registers.
  for (; row + 6 <= product.rows && row + 8 != product.rows; row += 6) {
    MultiplyRows<Lane, Depthwise, 6, Vectors>(product, row);
  }
  for (; row + 4 <= product.rows; row += 4) {
    MultiplyRows<Lane, Depthwise, 4, Vectors>(product, row);
  }
  for (; row < product.rows; ++row) {
    MultiplyRows<Lane, Depthwise, 1, Vectors>(product, row);
  }
}

template <typename Lane, bool Depthwise>
void MultiplyPanel(const PanelProduct& product) {
  if (product.vectors == 2) return MultiplyAllRows<Lane, Depthwise, 2>(product);
  MultiplyAllRows<Lane, Depthwise, 1>(product);
}
