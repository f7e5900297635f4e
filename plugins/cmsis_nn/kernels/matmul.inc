/* A row of `depth` elements times a matrix of `columns`. */
typedef struct {
  qm_type type;
  int32_t depth, columns, a_zero, b_zero;
  qm_stage stage;
} qm_product;

QM_KERNEL void qm_multiply(const qm_product* p, const void* a, const void* b,
                           const int32_t* ratios, void* y) {
  int32_t done = 0;
#ifdef QM_HELIUM
  if (p->type != QM_INT16 && qm_has_vector_form(&p->stage)) {
    done = p->columns - p->columns % 4;
  }
  for (int32_t i = 0; i < done; i += 4) {
    int32x4_t sums = vdupq_n_s32(0);
    for (int32_t k = 0; k < p->depth; ++k) {
      const int32x4_t row = qm_load_vector(p->type, b, k * p->columns + i);
      sums = vmlaq_n_s32(sums, vsubq_n_s32(row, p->b_zero),
                         qm_load(p->type, a, k) - p->a_zero);
    }
    qm_put_vector(&p->stage, ratios, i, sums, y, i);
  }
#endif
  for (int32_t i = done; i < p->columns; ++i) {
    /* Each may wrap around, and only one is used. */
    uint32_t sum = 0;
    uint64_t long_sum = 0;
    for (int32_t k = 0; k < p->depth; ++k) {
      const int32_t product =
          (qm_load(p->type, a, k) - p->a_zero) *
          (qm_load(p->type, b, k * p->columns + i) - p->b_zero);
      sum += (uint32_t)product;
      long_sum += (uint64_t)product;
    }
    if (p->type == QM_INT16) {
      qm_put48(&p->stage, ratios, i, (int64_t)long_sum, y, i);
    } else {
      qm_put(&p->stage, ratios, i, (int32_t)sum, y, i);
    }
  }
}
