typedef enum {
  QM_ADD,
  QM_SUB,
  QM_MUL,
  QM_PRELU,
  QM_MAXIMUM,
  QM_MINIMUM
} qm_operator;

/* `step` is 0 where an operand is broadcast. The ratio is for add and sub. */
typedef struct {
  qm_type type;
  int32_t step, zero, multiplier, shift;
} qm_operand;

typedef struct {
  qm_operator op;
  /* For prelu, `left_shift` is the fraction bits of the slope. */
  int32_t count, left_shift;
  qm_operand a, b;
  qm_stage stage;
} qm_binary;

QM_KERNEL int32_t qm_term(const qm_binary* p, const qm_operand* o,
                          const void* x, int32_t i) {
  const int32_t value = qm_load(o->type, x, i * o->step) - o->zero;
  if (p->op > QM_SUB) return value;
  return (int32_t)qm_double_round(value * ((int32_t)1 << p->left_shift),
                                  o->multiplier, o->shift);
}

#ifdef QM_HELIUM
QM_KERNEL int32x4_t qm_terms(const qm_binary* p, const qm_operand* o,
                             const void* x, int32_t i) {
  int32x4_t values;
  if (o->step == 0) return vdupq_n_s32(qm_term(p, o, x, 0));
  values = vsubq_n_s32(qm_load_vector(o->type, x, i), o->zero);
  if (p->op > QM_SUB) return values;
  values = vshlq_r_s32(values, p->left_shift);
  if (o->shift == 31) return vqrdmulhq_n_s32(values, o->multiplier);
  return qm_round_vector(values, vdupq_n_s32(o->multiplier),
                         vdupq_n_s32(o->shift));
}
#endif

/* One run of `count` elements. With a ratio for each channel, it is a pixel. */
QM_KERNEL void qm_combine(const qm_binary* p, const void* a, const void* b,
                          const int32_t* ratios, void* y) {
  int32_t done = 0;
#ifdef QM_HELIUM
  if (qm_has_vector_form(&p->stage)) {
    done = p->count - p->count % 4;
    for (int32_t i = 0; i < done; i += 4) {
      const int32x4_t u = qm_terms(p, &p->a, a, i);
      const int32x4_t v = qm_terms(p, &p->b, b, i);
      const int32x4_t x =
          p->op == QM_ADD       ? vaddq_s32(u, v)
          : p->op == QM_SUB     ? vsubq_s32(u, v)
          : p->op == QM_MUL     ? vmulq_s32(u, v)
          : p->op == QM_MAXIMUM ? vmaxq_s32(u, v)
          : p->op == QM_MINIMUM
              ? vminq_s32(u, v)
              : vmulq_s32(u, vpselq_s32(v, vdupq_n_s32(1 << p->left_shift),
                                        vcmpltq_n_s32(u, 0)));
      qm_put_vector(&p->stage, ratios, i, x, y, i);
    }
  }
#endif
  for (int32_t i = done; i < p->count; ++i) {
    const int32_t u = qm_term(p, &p->a, a, i);
    const int32_t v = qm_term(p, &p->b, b, i);
    const int32_t x = p->op == QM_ADD       ? u + v
                      : p->op == QM_SUB     ? u - v
                      : p->op == QM_MUL     ? u * v
                      : p->op == QM_MAXIMUM ? qm_max(u, v)
                      : p->op == QM_MINIMUM
                          ? qm_min(u, v)
                          : u * (u < 0 ? v : 1 << p->left_shift);
    qm_put(&p->stage, ratios, i, x, y, i);
  }
}
