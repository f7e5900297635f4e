/* A function of an int16, by the 512 straight pieces of `table`. */
QM_KERNEL int32_t qm_interpolate(const int16_t* table, int64_t argument) {
  const int32_t x = (int32_t)qm_clamp64(argument, INT16_MIN, INT16_MAX);
  const int16_t* entry = table + 256 + (x >> 7);
  return entry[0] + (((entry[1] - entry[0]) * (x & 127) + 64) >> 7);
}

QM_KERNEL void qm_softmax16(const qm_softmax* s, const int16_t* exponentials,
                            const int16_t* reciprocals, const int16_t* x,
                            int16_t* y) {
  const int32_t max = qm_row_max(s, x);
  int64_t sum = 0;
  int32_t width, reciprocal;
  for (int32_t i = 0; i < s->size; ++i) {
    const int64_t argument = qm_argument(s, x[i * s->step] - max);
    y[i * s->step] =
        (int16_t)qm_interpolate(exponentials, argument + INT16_MAX);
    sum += y[i * s->step];
  }
  /* The sum is (1 + fraction) * 2^(width - 1). */
  width = qm_bit_width(sum);
  reciprocal = qm_interpolate(reciprocals,
                              qm_single_round(sum, 0x20000, width) - 0x18000);
  for (int32_t i = 0; i < s->size; ++i) {
    y[i * s->step] = (int16_t)qm_clamp64(
        qm_single_round(y[i * s->step], reciprocal, width - 1), 0, INT16_MAX);
  }
}
