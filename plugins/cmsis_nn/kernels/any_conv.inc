/* For what the faster kernels leave: uint8, weights that have a zero point or
   are not constant, and int16 products whose sum may pass 32 bits. */
QM_KERNEL void qm_convolve_any(const qm_conv* c, const void* x,
                               qm_type weight_type, int32_t weight_zero,
                               const void* weights, const void* bias,
                               const int32_t* ratios, void* y) {
  const qm_window* w = &c->window;
  const int32_t depth = w->channels / c->groups;
  for (int32_t pixel = 0; pixel < qm_pixels(w); ++pixel) {
    const qm_place at = qm_place_of(w, pixel);
    const qm_taps rows = qm_taps_at(&w->rows, at.row);
    const qm_taps columns = qm_taps_at(&w->columns, at.column);
    for (int32_t f = 0; f < c->filters; ++f) {
      const int32_t source =
          qm_source(w, at.image, rows.source, columns.source) +
          f / (c->filters / c->groups) * depth;
      const int32_t out = pixel * c->filters + f;
      int64_t sum =
          c->long_sums ? ((const int64_t*)bias)[f] : ((const int32_t*)bias)[f];
      for (int32_t i = 0; i < rows.count; ++i) {
        for (int32_t j = 0; j < columns.count; ++j) {
          const int32_t from = source + qm_tap_offset(w, i, j);
          const int32_t tap =
              (f * w->rows.kernel + rows.first + i) * w->columns.kernel +
              columns.first + j;
          for (int32_t k = 0; k < depth; ++k) {
            sum +=
                (qm_load(w->type, x, from + k) - c->input_zero) *
                (qm_load(weight_type, weights, tap * depth + k) - weight_zero);
          }
        }
      }
      if (c->long_sums) {
        qm_put48(&c->stage, ratios, f, sum, y, out);
      } else {
        qm_put(&c->stage, ratios, f, (int32_t)sum, y, out);
      }
    }
  }
}
