#include "kernels/simd.h"

#include <cstring>
#include <type_traits>

// Only targets that the tests cover are compiled. The loops keep vectors in
// arrays, which those of SVE do not allow.
#define HWY_DISABLED_TARGETS                                               \
  (HWY_SSSE3 | HWY_AVX3 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | \
   HWY_SVE2_128)
#define HWY_COMPILE_ALL_ATTAINABLE
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4
HWY_BEFORE_NAMESPACE();
namespace qmill::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

#include "kernels/lanes-inl.h"
// These two build on it.
#include "kernels/elementwise-inl.h"
#include "kernels/product-inl.h"

constexpr Simd kTable = {
    .isa = HWY_TARGET == HWY_AVX2 ? "avx2" : "sse4",
    .lanes = kLanes,
    .widen16 = Widen16,
    .widen32 = Widen32,
    .multiply = {{MultiplyPanel<int32_t, false>, MultiplyPanel<int32_t, true>},
                 {MultiplyPanel<float, false>, MultiplyPanel<float, true>}},
    .store = StoreTile,
    .store_run = StoreRun,
    .pool = Pool,
    .scale = Scale,
    .combine_ints = Combine<int32_t>,
    .combine_floats = Combine<float>,
    .quantize = Quantize,
    .dequantize = Dequantize,
    .to_bfloat16 = ToBfloat16,
    .from_bfloat16 = FromBfloat16,
};

}  // namespace
}  // namespace qmill::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace qmill {

const std::vector<const Simd*>& SupportedSimd() {
  static const auto* const kSupported = [] {
    auto* tables = new std::vector<const Simd*>();
    [[maybe_unused]] const int64_t targets = hwy::SupportedTargets();
#if HWY_TARGETS & HWY_AVX2
    if ((targets & HWY_AVX2) != 0) tables->push_back(&N_AVX2::kTable);
#endif
#if HWY_TARGETS & HWY_SSE4
    if ((targets & HWY_SSE4) != 0) tables->push_back(&N_SSE4::kTable);
#endif
    return tables;
  }();
  return *kSupported;
}

}  // namespace qmill
#endif
