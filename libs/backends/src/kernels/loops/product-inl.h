// The microkernel of convolution and matmul. A Steps type says how four bytes
// of input meet a vector of weights.

// Without this, g++ gathers the products before the sums, and spills them.
template <typename V>
HWY_INLINE void KeepInRegister([[maybe_unused]] V& vector) {
#if HWY_ARCH_X86 && HWY_COMPILER_GCC_ACTUAL
  asm volatile("" : "+v"(vector.raw));
#endif
}

template <typename LaneType>
struct PlainSums {
  using Lane = LaneType;
  using D = hn::ScalableTag<Lane>;
  using Sum = hn::Vec<D>;
  static constexpr int64_t kWeightBytes = kVectorBytes;
  // Twelve sums, two weights, an input and a product fill 16 registers.
  static constexpr bool kTakesSixRows = true;

  static HWY_INLINE Sum From(Sum first) { return first; }
  static HWY_INLINE Sum Start(const Lane* bias) { return hn::LoadU(D(), bias); }
  static HWY_INLINE Sum Finish(Sum sum, const Lane*) { return sum; }
  static HWY_INLINE Sum Weights(const std::byte* from) {
    return LoadBytes(D(), from);
  }
};

struct FloatSteps : PlainSums<float> {
  static HWY_INLINE void Add(FloatVector x, FloatVector weights, Sum& sum) {
    sum = hn::MulAdd(x, weights, sum);
  }
};

#if HWY_ARCH_X86
// g++ copies a sum twice in each step unless assembly has it in this type.
struct AssemblySums : PlainSums<int32_t> {
  using Sum = int32_t __attribute__((vector_size(kVectorBytes)));

  static HWY_INLINE Sum From(IntVector first) {
    return reinterpret_cast<Sum>(first.raw);
  }
  static HWY_INLINE Sum Start(const Lane* bias) {
    Sum sum;
    std::memcpy(&sum, bias, sizeof sum);
    return sum;
  }
  static HWY_INLINE IntVector Finish(Sum sum, const Lane*) {
    return {reinterpret_cast<decltype(IntVector().raw)>(sum)};
  }
};
#endif

#if HWY_TARGET == HWY_AVX3
using PairSums = AssemblySums;
#else
using PairSums = PlainSums<int32_t>;
#endif

// The products of two int16 are summed in 32 bits, which is exact. The faster
// byte multiply of AVX2 saturates at 16.
struct PairSteps : PairSums {
#if HWY_TARGET == HWY_NEON
  // Each product has its own lane until the end.
  using Sum = int32x4x2_t;

  static HWY_INLINE Sum Start(const Lane*) {
    return {vdupq_n_s32(0), vdupq_n_s32(0)};
  }
  static HWY_INLINE void Add(IntVector x, IntVector weights, Sum& sum) {
    const int16x8_t a = vreinterpretq_s16_s32(x.raw);
    const int16x8_t b = vreinterpretq_s16_s32(weights.raw);
    sum.val[0] = vmlal_s16(sum.val[0], vget_low_s16(a), vget_low_s16(b));
    sum.val[1] = vmlal_high_s16(sum.val[1], a, b);
  }
  static HWY_INLINE IntVector Finish(Sum sum, const Lane* bias) {
    return IntVector(vpaddq_s32(sum.val[0], sum.val[1])) +
           hn::LoadU(I32(), bias);
  }
#elif HWY_TARGET == HWY_AVX3
  // This target is used only with VNNI.
  static HWY_INLINE void Add(IntVector x, IntVector weights, Sum& sum) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(x.raw), "v"(weights.raw));
  }
#else
  static HWY_INLINE void Add(IntVector x, IntVector weights, Sum& sum) {
    IntVector unused = hn::Zero(I32());
    sum = hn::ReorderWidenMulAccumulate(
        I32(), hn::BitCast(I16(), x), hn::BitCast(I16(), weights), sum, unused);
    KeepInRegister(sum);
  }
#endif
};

struct BytePairSteps : PairSteps {
  static constexpr int64_t kWeightBytes = kVectorBytes / 2;

  static HWY_INLINE IntVector Weights(const std::byte* from) {
    return hn::BitCast(I32(),
                       LoadAs(I16(), reinterpret_cast<const int8_t*>(from)));
  }
};

// The dot products are written in assembly, so that the loop around them needs
// no target of its own.
#if HWY_TARGET == HWY_NEON
constexpr Element kQuadElement = Element::kInt8;

// Instructions are given by their encoding. GNU as takes their names only after
// `.arch`, which would replace the build's own, such as SVE.
#define QMILL_NUMBER_REGISTERS                        \
  ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,"     \
  "16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n" \
  ".set .Lqmill_v\\n, \\n\n"                          \
  ".endr\n"

struct QuadSteps : PlainSums<int32_t> {
  static HWY_INLINE void Add(IntVector x, IntVector weights, Sum& sum) {
    // `sdot %0.4s, %1.16b, %2.16b`
    asm(QMILL_NUMBER_REGISTERS
        ".inst 0x4e809400 | .Lqmill_%0 | (.Lqmill_%1 << 5) | (.Lqmill_%2 << 16)"
        : "+w"(sum.raw)
        : "w"(x.raw), "w"(weights.raw));
  }
};
#else
constexpr Element kQuadElement = Element::kUint8;

// AVX-VNNI and AVX-512 encode the same instruction differently.
template <bool Vex>
struct QuadSteps : AssemblySums {
  static HWY_INLINE void Add(IntVector x, IntVector weights, Sum& sum) {
    if constexpr (Vex) {
      asm("%{vex%} vpdpbusd %2, %1, %0"
          : "+x"(sum)
          : "x"(x.raw), "x"(weights.raw));
    } else {
      asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x.raw), "v"(weights.raw));
    }
  }
};
#endif

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4
struct SmallQuadSteps : PlainSums<int32_t> {
  // A register goes to the ones.
  static constexpr bool kTakesSixRows = false;

  static HWY_INLINE void Add(IntVector x, IntVector weights, Sum& sum) {
#if HWY_TARGET == HWY_AVX2
    const hn::Vec<I16> pairs{_mm256_maddubs_epi16(x.raw, weights.raw)};
#else
    const hn::Vec<I16> pairs{_mm_maddubs_epi16(x.raw, weights.raw)};
#endif
    PairSteps::Add(hn::BitCast(I32(), pairs), hn::Set(I32(), 0x10001), sum);
  }
};
#endif

// Rows x Vectors sums stay in registers while the weights stream by.
template <typename Steps, bool Depthwise, int Rows, int Vectors, typename Sink>
HWY_INLINE void MultiplyRows(const PanelProduct& product, int64_t first_row,
                             const Sink& sink) {
  using Lane = typename Steps::Lane;
  constexpr int64_t kStepBytes = Vectors * Steps::kWeightBytes;
  const hn::ScalableTag<Lane> d;
  const auto* bias = static_cast<const Lane*>(product.bias);
  typename Steps::Sum sums[Rows][Vectors];
  const std::byte* rows[Rows];
  QMILL_UNROLL for (int r = 0; r < Rows; ++r) {
    rows[r] = product.input + product.row_offsets[first_row + r];
    QMILL_UNROLL for (int v = 0; v < Vectors; ++v) {
      sums[r][v] = Steps::Start(bias + v * kLanes);
    }
  }
  const auto step = [&](const std::byte* weights,
                        int64_t at) __attribute__((always_inline)) HWY_ATTR {
    hn::Vec<decltype(d)> panel[Vectors];
    QMILL_UNROLL for (int v = 0; v < Vectors; ++v) {
      panel[v] = Steps::Weights(weights + v * Steps::kWeightBytes);
    }
    QMILL_UNROLL for (int r = 0; r < Rows; ++r) {
      Lane shared;
      std::memcpy(&shared, rows[r] + at, sizeof shared);
      QMILL_UNROLL for (int v = 0; v < Vectors; ++v) {
        Steps::Add(Depthwise ? LoadBytes(d, rows[r] + at + v * kVectorBytes)
                             : hn::Set(d, shared),
                   panel[v], sums[r][v]);
      }
    }
  };
  // Each group of rows fetches a quarter of the weights that come next.
  const int64_t ahead =
      product.prefetch_distance + first_row / 4 % 4 * kStepBytes;
  const std::byte* weights = product.weights;
  const Segment* segment = product.segments;
  const Segment* const last = segment + product.segment_count;
  do {
    int64_t at = segment->offset;
    if constexpr (Depthwise) {
      step(weights, at);
      weights += kStepBytes;
      continue;
    }
    const int64_t end = at + 4 * segment->steps;
    for (; at + 16 <= end; at += 16, weights += 4 * kStepBytes) {
      QMILL_UNROLL for (int64_t line = 0; line < kStepBytes; line += 64)
          __builtin_prefetch(weights + ahead + line, 0, 2);
      QMILL_UNROLL for (int i = 0; i < 4; ++i) {
        step(weights + i * kStepBytes, at + 4 * i);
      }
    }
#pragma GCC unroll 1
    for (; at != end; at += 4, weights += kStepBytes) step(weights, at);
  } while (++segment != last);
  hn::Vec<decltype(d)> whole[Rows][Vectors];
  QMILL_UNROLL for (int r = 0; r < Rows; ++r) {
    QMILL_UNROLL for (int v = 0; v < Vectors; ++v) {
      whole[r][v] = Steps::Finish(sums[r][v], bias + v * kLanes);
    }
  }
  sink.Take(whole, first_row);
}

// A sink that leaves the sums in memory.
class ToSums {
 public:
  HWY_INLINE explicit ToSums(const PanelProduct& product)
      : sums_(static_cast<std::byte*>(product.sums)) {}

  template <typename V, int Rows, int Vectors>
  HWY_INLINE void Take(const V (&sums)[Rows][Vectors],
                       int64_t first_row) const {
    QMILL_UNROLL for (int r = 0; r < Rows; ++r) {
      QMILL_UNROLL for (int v = 0; v < Vectors; ++v) {
        StoreBytes(sums[r][v],
                   sums_ + (2 * (first_row + r) + v) * kVectorBytes);
      }
    }
  }

 private:
  std::byte* sums_;
};

// A sink that stores results. Without masks, the panel has whole vectors.
template <typename T, Rounding Mode, int Vectors>
class ToResults {
 public:
  HWY_INLINE explicit ToResults(const PanelProduct& product)
      : finish_(*product.epilogue, product.tile->first_ratio),
        out_(reinterpret_cast<T*>(product.tile->out)),
        offsets_(product.tile->row_offsets),
        count_(kHasMasks ? product.tile->channels : Vectors * kLanes) {}

  template <typename V, int Rows>
  HWY_INLINE void Take(const V (&sums)[Rows][Vectors],
                       int64_t first_row) const {
    QMILL_UNROLL for (int first = 0; first < Rows; first += 4 / Vectors) {
      V group[4];
      T* rows[4 / Vectors];
      QMILL_UNROLL for (int i = 0; i < 4; ++i) {
        // The last row fills a short group.
        const int r = std::min(first + i / Vectors, Rows - 1);
        group[i] = sums[r][i % Vectors];
        rows[i / Vectors] = out_ + offsets_[first_row + r];
      }
      finish_(group, rows, count_);
    }
  }

 private:
  Finisher<T, Mode, Vectors> finish_;
  T* out_;
  const int32_t* offsets_;
  int64_t count_;
};

template <typename Steps, bool Depthwise, int Vectors, typename Sink>
HWY_NOINLINE void MultiplyAllRows(const PanelProduct& shared) {
  const PanelProduct product = shared;
  const Sink sink(product);
  int64_t row = 0;
  // Six sums are too few to hide the latency of a step.
  if constexpr (Vectors == 1 && !Depthwise) {
    for (; row + 11 <= product.rows || row + 8 == product.rows; row += 8)
      MultiplyRows<Steps, Depthwise, 8, Vectors>(product, row, sink);
  }
  // One or two rows alone are slow, so 7 and 8 are split otherwise.
  if constexpr (Steps::kTakesSixRows && (Vectors == 2 || Depthwise)) {
    for (; row + 9 <= product.rows || row + 6 == product.rows; row += 6) {
      MultiplyRows<Steps, Depthwise, 6, Vectors>(product, row, sink);
    }
  }
  for (; row + 4 <= product.rows; row += 4) {
    MultiplyRows<Steps, Depthwise, 4, Vectors>(product, row, sink);
  }
  if (row + 3 == product.rows) {
    return MultiplyRows<Steps, Depthwise, 3, Vectors>(product, row, sink);
  }
  for (; row < product.rows; ++row) {
    MultiplyRows<Steps, Depthwise, 1, Vectors>(product, row, sink);
  }
}

template <typename Steps, bool Depthwise, int Vectors>
HWY_INLINE void MultiplyVectors(const PanelProduct& product) {
  using enum Rounding;
  const auto into = [&]<typename T, Rounding Mode>() HWY_ATTR {
    MultiplyAllRows<Steps, Depthwise, Vectors, ToResults<T, Mode, Vectors>>(
        product);
  };
  const Tile* tile = product.tile;
  if constexpr (Vectors == 2 || kHasMasks) {
    if (tile != nullptr && (kHasMasks || tile->channels == 2 * kLanes)) {
      if constexpr (std::is_same_v<Steps, FloatSteps>) {
        return into.template operator()<float, kNone>();
      } else if (HaveLines(product.epilogue->ratios, tile->first_ratio,
                           tile->first_ratio + (Vectors - 1) * kLanes)) {
        return IsRamp(*product.epilogue)
                   ? into.template operator()<int8_t, kRamp>()
                   : into.template operator()<int8_t, kLine>();
      }
    }
  }
  MultiplyAllRows<Steps, Depthwise, Vectors, ToSums>(product);
  if (tile != nullptr) StoreTile(*product.epilogue, *tile);
}

template <typename Steps, bool Depthwise>
void MultiplyPanel(const PanelProduct& product) {
  if (product.vectors == 1)
    return MultiplyVectors<Steps, Depthwise, 1>(product);
  MultiplyVectors<Steps, Depthwise, 2>(product);
}

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4
constexpr auto kMultiplySmallQuads = MultiplyPanel<SmallQuadSteps, false>;
#else
constexpr std::nullptr_t kMultiplySmallQuads = nullptr;
#endif

void MultiplyFewRows(const PanelProduct& product) {
  for (int64_t row = 0; row < product.rows; ++row) {
    if (product.vectors == 1) {
      MultiplyRows<BytePairSteps, false, 1, 1>(product, row, ToSums(product));
    } else {
      MultiplyRows<BytePairSteps, false, 1, 2>(product, row, ToSums(product));
    }
  }
  if (product.tile != nullptr) StoreTile(*product.epilogue, *product.tile);
}
