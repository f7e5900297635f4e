QM_KERNEL int32_t qm_q31_product(int32_t a, int32_t b) {
  return (int32_t)(((int64_t)a * b + 0x40000000) >> 31);
}

QM_KERNEL int32_t qm_shift_ties_away(int32_t x, int32_t shift) {
  return (((x + (x >> 31)) >> (shift - 1)) + 1) >> 1;
}

/* e^x in Q31 for Q5.26 x <= 0: a Taylor series at -1/8 for the last quarter,
   times e^(-1/4), e^(-1/2), e^-1... for the bits of the whole quarters. */
QM_LAYER int32_t qm_exp(int32_t x) {
  const int32_t exp_of_minus_eighth = 1895147668;
  const int32_t third = 715827883;
  const int32_t rest = (x & 0xFFFFFF) - 0x1000000;
  const int32_t quarters = (rest - x) >> 24;
  const int32_t d = rest * 32 + 0x10000000;
  const int32_t d2 = qm_q31_product(d, d);
  const int32_t d3 = qm_q31_product(d2, d);
  const int32_t d4 = qm_q31_product(d2, d2);
  const int32_t higher = qm_shift_ties_away(
      qm_q31_product(qm_shift_ties_away(d4, 2) + d3, third) + d2, 1);
  int32_t result;
  if (x == 0) return INT32_MAX;
  result =
      exp_of_minus_eighth + qm_q31_product(exp_of_minus_eighth, d + higher);
  if (quarters & 1) result = qm_q31_product(result, 1672461947);
  if (quarters & 2) result = qm_q31_product(result, 1302514674);
  if (quarters & 4) result = qm_q31_product(result, 790015084);
  if (quarters & 8) result = qm_q31_product(result, 290630308);
  if (quarters & 16) result = qm_q31_product(result, 39332535);
  if (quarters & 32) result = qm_q31_product(result, 720401);
  if (quarters & 64) result = qm_q31_product(result, 242);
  return result;
}

/* 1 / (1 + x) in Q31 for Q31 x in [0, 1): three Newton steps in Q2.29, from
   48/17 - 32/17 * (1 + x) / 2. */
QM_LAYER int32_t qm_reciprocal(int32_t x) {
  const int32_t half = (x >> 1) + 0x40000000;
  int32_t estimate = 1515870810 + qm_q31_product(half, -1010580540);
  for (int32_t i = 0; i < 3; ++i) {
    const int32_t error = 0x20000000 - qm_q31_product(half, estimate);
    estimate += 4 * qm_q31_product(estimate, error);
  }
  return estimate >= 0x40000000 ? INT32_MAX : 2 * estimate;
}

/* Differences beyond `radius` would overflow Q5.26, and count as zero. */
QM_KERNEL int32_t qm_weight_of(const qm_softmax* s, int32_t radius,
                               int32_t difference) {
  return difference < -radius ? 0 : qm_exp((int32_t)qm_argument(s, difference));
}

QM_KERNEL void qm_softmax8(const qm_softmax* s, int32_t radius, const void* x,
                           void* y) {
  const int32_t max = qm_row_max(s, x);
  int64_t sum = 0;
  int32_t width, reciprocal;
  for (int32_t i = 0; i < s->size; ++i) {
    const int32_t difference = qm_load(s->type, x, i * s->step) - max;
    sum += qm_shift_ties_away(qm_weight_of(s, radius, difference), 12);
  }
  width = qm_bit_width(sum);
  sum = width <= 32 ? sum << (32 - width) : sum >> (width - 32);
  reciprocal = qm_reciprocal((int32_t)(sum - qm_power_of_two(31)));
  for (int32_t i = 0; i < s->size; ++i) {
    const int32_t difference = qm_load(s->type, x, i * s->step) - max;
    const int32_t share =
        qm_q31_product(reciprocal, qm_weight_of(s, radius, difference));
    const int32_t steps = width > 28 ? 0 : qm_shift_ties_away(share, width + 3);
    qm_store(s->type, y, i * s->step,
             qm_min(steps, 255) - (s->type == QM_INT8 ? 128 : 0));
  }
}
