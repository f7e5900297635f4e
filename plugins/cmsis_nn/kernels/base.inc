/* Kernels are inlined into each layer, where shapes and types are constants,
   so the compiler keeps only the branches and loops that the layer takes. */
#if defined(__GNUC__) && defined(__OPTIMIZE__)
#define QM_KERNEL static inline __attribute__((always_inline, unused))
#define QM_LAYER static __attribute__((noinline))
#elif defined(__GNUC__)
#define QM_KERNEL static inline __attribute__((unused))
#define QM_LAYER static
#else
#define QM_KERNEL static inline
#define QM_LAYER static
#endif

#if defined(__clang__) || (defined(__GNUC__) && __GNUC__ >= 8)
#define QM_UNROLL _Pragma("GCC unroll 4")
#else
#define QM_UNROLL
#endif

#if defined(QMILL_PLAIN_C) || defined(__ARM_BIG_ENDIAN) || !defined(__GNUC__)
/* Plain C. */
#elif defined(__ARM_FEATURE_MVE)
#define QM_HELIUM
#include <arm_mve.h>
#elif defined(__ARM_FEATURE_SIMD32) && defined(__thumb2__)
#define QM_DSP
#endif

typedef enum { QM_INT8, QM_UINT8, QM_INT16, QM_INT32, QM_INT64 } qm_type;

QM_KERNEL int32_t qm_size(qm_type type) {
  return type == QM_INT64 ? 8 : type == QM_INT32 ? 4 : type == QM_INT16 ? 2 : 1;
}

QM_KERNEL const void* qm_at(qm_type type, const void* x, int32_t i) {
  return (const int8_t*)x + i * qm_size(type);
}

/* For types of up to 32 bits. */
QM_KERNEL int32_t qm_load(qm_type type, const void* x, int32_t i) {
  if (type == QM_INT8) return ((const int8_t*)x)[i];
  if (type == QM_UINT8) return ((const uint8_t*)x)[i];
  if (type == QM_INT16) return ((const int16_t*)x)[i];
  return ((const int32_t*)x)[i];
}

QM_KERNEL void qm_store(qm_type type, void* y, int32_t i, int32_t value) {
  if (type == QM_INT32) {
    ((int32_t*)y)[i] = value;
  } else if (type == QM_INT16) {
    ((int16_t*)y)[i] = (int16_t)value;
  } else {
    ((uint8_t*)y)[i] = (uint8_t)value;
  }
}

QM_KERNEL int32_t qm_min(int32_t a, int32_t b) { return a < b ? a : b; }
QM_KERNEL int32_t qm_max(int32_t a, int32_t b) { return a > b ? a : b; }

QM_KERNEL int64_t qm_clamp64(int64_t x, int64_t min, int64_t max) {
  return x < min ? min : x > max ? max : x;
}

QM_KERNEL int64_t qm_power_of_two(int32_t bits) { return (int64_t)1 << bits; }

QM_KERNEL int32_t qm_bit_width(int64_t x) {
  int32_t width = 0;
  for (; x != 0; x >>= 1) ++width;
  return width;
}

/* x * multiplier / 2^shift, with ties upward. */
QM_KERNEL int64_t qm_single_round(int64_t x, int32_t multiplier,
                                  int32_t shift) {
  return (((x * multiplier) >> (shift - 1)) + 1) >> 1;
}

/* The same, as if rounded at bit 31 first and then with ties away from 0. */
QM_KERNEL int64_t qm_double_round(int64_t x, int32_t multiplier,
                                  int32_t shift) {
  const int32_t nudge = shift <= 31 ? 0 : x < 0 ? -0x40000000 : 0x40000000;
  return (x * multiplier + nudge + qm_power_of_two(shift - 1)) >> shift;
}

QM_KERNEL int64_t qm_divide_ties_away(int64_t x, int64_t divisor) {
  return (x >= 0 ? x + divisor / 2 : x - divisor / 2) / divisor;
}

#ifdef QM_HELIUM
/* qm_load and qm_store, for four elements. */
QM_KERNEL int32x4_t qm_load_vector(qm_type type, const void* x, int32_t i) {
  if (type == QM_INT8) return vldrbq_s32((const int8_t*)x + i);
  if (type == QM_INT16) return vldrhq_s32((const int16_t*)x + i);
  if (type == QM_INT32) return vldrwq_s32((const int32_t*)x + i);
  return vreinterpretq_s32_u32(vldrbq_u32((const uint8_t*)x + i));
}

QM_KERNEL void qm_store_vector(qm_type type, void* y, int32_t i, int32x4_t x) {
  if (type == QM_INT32) {
    vstrwq_s32((int32_t*)y + i, x);
  } else if (type == QM_INT16) {
    vstrhq_s32((int16_t*)y + i, x);
  } else {
    vstrbq_s32((int8_t*)y + i, x);
  }
}
#endif
