/* A row of `size` elements, `step` apart. The ratio takes a difference of
   logits to the argument of the exponential. */
typedef struct {
  qm_type type;
  int32_t size, step, multiplier, shift;
} qm_softmax;

QM_KERNEL int32_t qm_row_max(const qm_softmax* s, const void* x) {
  int32_t max = INT32_MIN;
  for (int32_t i = 0; i < s->size; ++i) {
    max = qm_max(max, qm_load(s->type, x, i * s->step));
  }
  return max;
}

QM_KERNEL int64_t qm_argument(const qm_softmax* s, int32_t difference) {
  if (s->shift == 0) return (int64_t)difference * s->multiplier;
  return qm_double_round(difference, s->multiplier, s->shift);
}
