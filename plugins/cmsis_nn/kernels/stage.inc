typedef enum {
  QM_WIDE,
  QM_DOUBLE_ROUND,
  QM_SINGLE_ROUND,
  QM_TIES_EVEN
} qm_method;

/* How a sum becomes an element of the result. With one ratio for each channel,
   the layer's `ratios` hold all the multipliers, and then all the shifts. */
typedef struct {
  qm_type type;
  qm_method method;
  int32_t ratios;
  int32_t multiplier;
  int32_t least_shift;
  int32_t source_zero, zero, min, max;
} qm_stage;

typedef struct {
  int32_t multiplier, shift;
} qm_ratio;

/* A channel's shift lies `step` after its multiplier. */
QM_KERNEL qm_ratio qm_ratio_at(const qm_stage* s, const int32_t* ratios,
                               int32_t channel, int32_t step) {
  const qm_ratio ratio = {
      s->ratios > 1 ? ratios[channel] : s->multiplier,
      s->ratios > 1 ? ratios[step + channel] : s->least_shift};
  return ratio;
}

/* Any method, for a sum of up to 48 bits. */
QM_KERNEL void qm_scale48(const qm_stage* s, qm_ratio ratio, int64_t x, void* y,
                          int32_t i) {
  const int32_t multiplier = ratio.multiplier, shift = ratio.shift;
  x = (int64_t)((uint64_t)x << 16) >> 16;
  if (s->type == QM_INT64) {
    ((int64_t*)y)[i] = x;
    return;
  }
  x -= s->source_zero;
  if (s->method == QM_DOUBLE_ROUND) {
    x = s->zero + qm_double_round(x, multiplier, shift);
  } else if (s->method == QM_SINGLE_ROUND) {
    x = s->zero + qm_single_round(x, multiplier, shift);
  } else {
    x = x * multiplier + s->zero * qm_power_of_two(shift);
    x = (x + qm_power_of_two(shift - 1) - 1 + ((x >> shift) & 1)) >> shift;
  }
  qm_store(s->type, y, i, (int32_t)qm_clamp64(x, s->min, s->max));
}

QM_KERNEL int32_t qm_limit(const qm_stage* s, int32_t x) {
#if defined(QM_DSP) || defined(QM_HELIUM)
  if (s->min == INT8_MIN && s->max == INT8_MAX) {
    __asm__("ssat %0, #8, %0" : "+r"(x));
    return x;
  }
#endif
  return qm_min(qm_max(x, s->min), s->max);
}

/* qm_scale48 for 32 bits. A ratio under 1/4 needs only the product's top word.
 */
QM_KERNEL void qm_scale(const qm_stage* s, qm_ratio ratio, int32_t x, void* y,
                        int32_t i) {
  if (s->method == QM_WIDE) {
    qm_store(s->type, y, i, x);
  } else if (s->method == QM_TIES_EVEN || s->least_shift < 33 ||
             s->source_zero != 0) {
    qm_scale48(s, ratio, x, y, i);
  } else {
    /* Under a Relu, it does not matter how a negative sum is rounded. */
    const int32_t sign = s->min >= s->zero ? 0 : x >> 31;
    const int32_t nudge = s->method == QM_SINGLE_ROUND
                              ? 0
                              : (int32_t)((uint32_t)sign << 31 | 0x40000000);
    const int64_t product = (int64_t)x * ratio.multiplier;
    const int32_t halves =
        (int32_t)((product + nudge) >> 32) >> (ratio.shift - 33);
    qm_store(s->type, y, i, qm_limit(s, (halves + 1 + 2 * s->zero) >> 1));
  }
}

/* Those two, with the ratio of a channel. */
QM_KERNEL void qm_put48(const qm_stage* s, const int32_t* ratios,
                        int32_t channel, int64_t x, void* y, int32_t i) {
  qm_scale48(s, qm_ratio_at(s, ratios, channel, s->ratios), x, y, i);
}

QM_KERNEL void qm_put(const qm_stage* s, const int32_t* ratios, int32_t channel,
                      int32_t x, void* y, int32_t i) {
  qm_scale(s, qm_ratio_at(s, ratios, channel, s->ratios), x, y, i);
}

#ifdef QM_HELIUM
QM_KERNEL int qm_has_vector_form(const qm_stage* s) {
  return s->source_zero == 0 &&
         (s->method == QM_WIDE ||
          (s->method == QM_DOUBLE_ROUND && s->least_shift > 31) ||
          (s->method == QM_SINGLE_ROUND && s->least_shift > 32));
}

/* qm_double_round, for shifts over 31. */
QM_KERNEL int32x4_t qm_round_vector(int32x4_t x, int32x4_t multipliers,
                                    int32x4_t shifts) {
  const int32x4_t high = vqrdmulhq_s32(x, multipliers);
  return vrshlq_s32(vaddq_s32(high, vshrq_n_s32(x, 31)),
                    vsubq_s32(vdupq_n_s32(31), shifts));
}

/* Four sums times their ratios, where qm_has_vector_form. */
QM_KERNEL int32x4_t qm_scale_vector(const qm_stage* s, int32x4_t x,
                                    int32x4_t multipliers, int32x4_t shifts) {
  if (s->method == QM_SINGLE_ROUND) {
    return vrshlq_s32(vmulhq_s32(x, multipliers),
                      vsubq_s32(vdupq_n_s32(32), shifts));
  }
  if (s->min < s->zero) return qm_round_vector(x, multipliers, shifts);
  return vrshlq_s32(vqrdmulhq_s32(x, multipliers),
                    vsubq_s32(vdupq_n_s32(31), shifts));
}

/* qm_put for four channels, likewise. */
QM_KERNEL void qm_put_vector(const qm_stage* s, const int32_t* ratios,
                             int32_t channel, int32x4_t x, void* y, int32_t i) {
  if (s->method != QM_WIDE) {
    x = s->ratios > 1
            ? qm_scale_vector(s, x, vldrwq_s32(ratios + channel),
                              vldrwq_s32(ratios + s->ratios + channel))
            : qm_scale_vector(s, x, vdupq_n_s32(s->multiplier),
                              vdupq_n_s32(s->least_shift));
    x = vmaxq_s32(vaddq_n_s32(x, s->zero), vdupq_n_s32(s->min));
    x = vminq_s32(x, vdupq_n_s32(s->max));
  }
  qm_store_vector(s->type, y, i, x);
}
#endif
