#include "kernels/simd.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <iostream>
#include <type_traits>

#include "kernels/self_check.h"

#if defined(__aarch64__)
#include <sys/auxv.h>
#elif defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

// Only targets that the tests cover are compiled. The loops keep vectors in
// arrays, which those of SVE do not allow.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
// Some virtual machines hide these instructions, which no loop uses.
#define HWY_DISABLE_PCLMUL_AES
#define HWY_COMPILE_ALL_ATTAINABLE
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd.cc"
#include "hwy/foreach_target.h"
// These must follow it.
#include "hwy/contrib/math/math-inl.h"
#include "hwy/highway.h"

// An array of vectors stays in registers only if each loop over it is unrolled.
#define QMILL_UNROLL _Pragma("GCC unroll 16")

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || \
    HWY_TARGET == HWY_SSE4 || (HWY_TARGET == HWY_NEON && HWY_ARCH_ARM_A64)
HWY_BEFORE_NAMESPACE();
namespace qmill::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Each builds on those before it.
#include "kernels/loops/lanes-inl.h"
//
#include "kernels/loops/epilogue-inl.h"
//
#include "kernels/loops/bytes-inl.h"
#include "kernels/loops/depthwise-inl.h"
#include "kernels/loops/elementwise-inl.h"
#include "kernels/loops/product-inl.h"
#include "kernels/loops/rows-inl.h"
#include "kernels/loops/spatial-inl.h"
#include "kernels/loops/staging-inl.h"
#include "kernels/loops/wide-inl.h"
#include "kernels/loops/winograd-inl.h"
//
#include "kernels/loops/cache-inl.h"
#include "kernels/loops/octets-inl.h"
#include "kernels/loops/panel-inl.h"
#include "kernels/loops/tiles-inl.h"

constexpr Simd kTable = {
    .isa = HWY_TARGET == HWY_AVX2   ? "avx2"
           : HWY_TARGET == HWY_SSE4 ? "sse4"
                                    : "neon",
    .lanes = kLanes,
    .quad_element = kQuadElement,
    .has_pair_product = HWY_TARGET == HWY_AVX3,
    .stage = {StageFloats, StagePairs, StagePairs, StageBytes<true>,
              StageBytes<true>, nullptr, nullptr, StageFloats, StageRowPairs,
              StageRowQuads},
    .multiply = {MultiplyPanel<FloatSteps, false>,
                 MultiplyPanel<PairSteps, false>, MultiplyFewRows, nullptr,
                 kMultiplySmallQuads, nullptr, nullptr,
                 MultiplyPanel<FloatSteps, true>,
                 MultiplyPanel<PairSteps, true>},
    .gather = Gather,
    .depthwise = FindDepthwiseLoop,
    .to_winograd = {ToWinograd<int16_t>, ToWinograd<float>, ToLargeWinograd},
    .from_winograd = {FromWinograd<int32_t>, FromWinograd<float>,
                      FromLargeWinograd},
    .store = StoreTile,
    .store_run = StoreRun,
    .pool = Pool,
    .blend_columns = BlendColumns,
    .blend_rows = BlendRows,
    .widen = Widen,
    .combine_ints = CombineInts,
    .combine_bytes = HWY_NATIVE_FMA != 0 ? CombineBytes : nullptr,
    .combine_floats = CombineFloats,
    .curve = ApplyCurve,
    .look_up = LookUp,
    .shuffle = ShuffleBytes,
    .copy_runs = CopyRuns,
    .transpose = Transpose,
    .interleave = Interleave,
    .quantize = Quantize,
    .dequantize = Dequantize,
    .to_bfloat16 = ToBfloat16,
    .from_bfloat16 = FromBfloat16,
    .add_wide = AddWide,
    .narrow_wide = NarrowWide,
    .measure_rows = MeasureRows,
    .largest = Largest,
    .load_row = LoadRow,
    .normalize_floats = NormalizeFloats,
    .normalize_ints = NormalizeInts,
    .look_up_below_max = LookUpBelowMax,
    .scale_lanes = ScaleLanes,
    .interpolate = Interpolate,
    .rotate = Rotate<int32_t>,
    .rotate_floats = Rotate<float>,
    .largest_size = LargestSize,
    .round_to_bytes = RoundToBytes,
    .scale_sums = ScaleSums,
    .scale_panel = ScalePanel,
    .multiply_row = kMultiplyRowOfSmallQuads,
    .unpack_panel = UnpackPanel,
    .attend = Attend,
    .softmax = Softmax,
};

template <typename Steps>
constexpr Simd WithDotProduct(const char* isa) {
  Simd table = kTable;
  table.isa = isa;
  table.multiply[static_cast<int>(Packing::kQuads)] =
      MultiplyPanel<Steps, false>;
  table.multiply[static_cast<int>(Packing::kDepthwiseQuads)] =
      MultiplyPanel<Steps, true>;
  table.multiply_row = MultiplyRow<Steps>;
  return table;
}

#if HWY_TARGET == HWY_AVX3
constexpr Simd kVnniTable = WithDotProduct<QuadSteps<false>>("avx512");
constexpr Simd kVbmiTable = [] {
  Simd table = kVnniTable;
  table.look_up = LookUpInHalves;
  return table;
}();
constexpr Simd kAmxTable = [] {
  Simd table = kVbmiTable;
  table.isa = "amx";
  table.stage[static_cast<int>(Packing::kTiles)] = StageBytes<false>;
  table.multiply[static_cast<int>(Packing::kTiles)] = MultiplyTiles<false>;
  table.stage[static_cast<int>(Packing::kSplitTiles)] = StagePlanes;
  table.multiply[static_cast<int>(Packing::kSplitTiles)] = MultiplyTiles<true>;
  return table;
}();
#elif HWY_TARGET == HWY_AVX2
constexpr Simd kAvxVnniTable = WithDotProduct<QuadSteps<true>>("vnni");
constexpr Simd kAvx512VnniTable = WithDotProduct<QuadSteps<false>>("vnni");
#elif HWY_TARGET == HWY_NEON
constexpr Simd kDotTable = WithDotProduct<QuadSteps>("neon_dot");
constexpr Simd kI8mmTable = [] {
  Simd table = kDotTable;
  table.isa = "neon_i8mm";
  table.multiply[static_cast<int>(Packing::kQuads)] = MultiplyPanelInOctets;
  return table;
}();
#endif

}  // namespace
}  // namespace qmill::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace qmill {
namespace {

#if HWY_TARGETS & HWY_AVX3
// Linux gives the tiles only to a process that asks.
bool MayUseTiles() {
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  constexpr unsigned kTilesOfBytes = 3 << 24;
  unsigned registers[4] = {};
  __get_cpuid_count(7, 0, &registers[0], &registers[1], &registers[2],
                    &registers[3]);
  return (registers[3] & kTilesOfBytes) == kTilesOfBytes &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}
#endif

std::vector<const Simd*> DetectSimd() {
  std::vector<const Simd*> tables;
#if HWY_ARCH_X86
  // Unlike Highway's own test, this asks whether the system saves the
  // registers.
  const bool has_avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("f16c");
#endif
#if HWY_TARGETS & HWY_AVX3
  if (has_avx2 && __builtin_cpu_supports("avx512vnni") &&
      __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq")) {
    const bool has_vbmi = __builtin_cpu_supports("avx512vbmi");
    if (has_vbmi && MayUseTiles()) tables.push_back(&N_AVX3::kAmxTable);
    tables.push_back(has_vbmi ? &N_AVX3::kVbmiTable : &N_AVX3::kVnniTable);
  }
#endif
#if HWY_TARGETS & HWY_AVX2
  if (has_avx2) {
    if (__builtin_cpu_supports("avxvnni")) {
      tables.push_back(&N_AVX2::kAvxVnniTable);
    } else if (__builtin_cpu_supports("avx512vnni") &&
               __builtin_cpu_supports("avx512vl")) {
      tables.push_back(&N_AVX2::kAvx512VnniTable);
    }
    tables.push_back(&N_AVX2::kTable);
  }
#endif
#if HWY_TARGETS & HWY_SSE4
  if (__builtin_cpu_supports("sse4.2")) tables.push_back(&N_SSE4::kTable);
#endif
#if HWY_ARCH_ARM_A64
  // Every such CPU has NEON. Highway would also ask for AES, which no loop
  // uses.
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) {
    if ((getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0)
      tables.push_back(&N_NEON::kI8mmTable);
    tables.push_back(&N_NEON::kDotTable);
  }
  tables.push_back(&N_NEON::kTable);
#endif
  return tables;
}

}  // namespace

const std::vector<const Simd*>& SupportedSimd() {
  static const auto* const kSupported =
      new std::vector(SoundTables(DetectSimd(), std::cerr));
  return *kSupported;
}

const Simd* FindSimd(std::string_view isa) {
  for (const Simd* simd : SupportedSimd()) {
    if (isa == simd->isa) return simd;
  }
  return nullptr;
}

}  // namespace qmill
#endif
