/* Output i reads the input at (i * step + offset) / denominator. */
typedef struct {
  int32_t input, output, step, offset, denominator;
} qm_sampler;

typedef struct {
  int32_t below, above;
  int64_t weight_below, weight_above;
} qm_sample;

QM_KERNEL qm_sample qm_sample_at(const qm_sampler* s, int32_t i) {
  const int64_t position = qm_clamp64((int64_t)i * s->step + s->offset, 0,
                                      (int64_t)(s->input - 1) * s->denominator);
  const int32_t below = (int32_t)(position / s->denominator);
  const int64_t rest = position % s->denominator;
  const qm_sample sample = {below, qm_min(below + 1, s->input - 1),
                            s->denominator - rest, rest};
  return sample;
}

/* One image. */
QM_KERNEL void qm_resize(qm_type type, int linear, int32_t channels,
                         const qm_sampler* rows, const qm_sampler* columns,
                         const void* x, void* y) {
  const int64_t total = (int64_t)rows->denominator * columns->denominator;
  int32_t out = 0;
  for (int32_t i = 0; i < rows->output; ++i) {
    const qm_sample v = qm_sample_at(rows, i);
    const void* top = qm_at(type, x, v.below * columns->input * channels);
    const void* bottom = qm_at(type, x, v.above * columns->input * channels);
    for (int32_t j = 0; j < columns->output; ++j) {
      const qm_sample h = qm_sample_at(columns, j);
      for (int32_t c = 0; c < channels; ++c, ++out) {
        const int32_t left = h.below * channels + c;
        const int32_t right = h.above * channels + c;
        int32_t value = qm_load(type, top, left);
        if (linear) {
          const int64_t upper = h.weight_below * value +
                                h.weight_above * qm_load(type, top, right);
          const int64_t lower = h.weight_below * qm_load(type, bottom, left) +
                                h.weight_above * qm_load(type, bottom, right);
          value = (int32_t)qm_divide_ties_away(
              v.weight_below * upper + v.weight_above * lower, total);
        }
        qm_store(type, y, out, value);
      }
    }
  }
}
