typedef enum { QM_SUM, QM_LARGEST, QM_SMALLEST } qm_fold;

/* `rows` of `count` elements each, less `zero`, become one. */
typedef struct {
  qm_fold fold;
  qm_type type;
  int32_t rows, count, zero;
  qm_stage stage;
} qm_reduction;

QM_KERNEL void qm_reduce(const qm_reduction* r, const void* x, void* y) {
  /* Sums may wrap around. */
  const uint32_t zeros = (uint32_t)r->zero * (uint32_t)r->rows;
  int32_t done = 0;
#ifdef QM_HELIUM
  if (qm_has_vector_form(&r->stage)) done = r->count - r->count % 4;
  for (int32_t i = 0; i < done; i += 4) {
    int32x4_t result = qm_load_vector(r->type, x, i);
    for (int32_t row = 1; row < r->rows; ++row) {
      const int32x4_t values = qm_load_vector(r->type, x, row * r->count + i);
      result = r->fold == QM_SUM       ? vaddq_s32(result, values)
               : r->fold == QM_LARGEST ? vmaxq_s32(result, values)
                                       : vminq_s32(result, values);
    }
    qm_put_vector(&r->stage, NULL, 0, vsubq_n_s32(result, (int32_t)zeros), y,
                  i);
  }
#endif
  for (int32_t i = done; i < r->count; ++i) {
    int32_t result = qm_load(r->type, x, i);
    for (int32_t row = 1; row < r->rows; ++row) {
      const int32_t value = qm_load(r->type, x, row * r->count + i);
      result = r->fold == QM_SUM ? (int32_t)((uint32_t)result + (uint32_t)value)
               : r->fold == QM_LARGEST ? qm_max(result, value)
                                       : qm_min(result, value);
    }
    qm_put(&r->stage, NULL, 0, (int32_t)((uint32_t)result - zeros), y, i);
  }
}
