/* One tap of four channels. */
#if defined(QM_HELIUM)
typedef int32x4_t qm_lanes;

QM_KERNEL qm_lanes qm_begin_lanes(const qm_conv* c, const int32_t* table,
                                  int32_t channel) {
  return c->long_sums ? vdupq_n_s32(0) : vldrwq_s32(table + channel);
}

QM_KERNEL qm_lanes qm_add_tap(const qm_conv* c, qm_lanes sums, const void* x,
                              const int8_t* w) {
  int32x4_t values = qm_load_vector(c->window.type, x, 0);
  if (c->input_zero != 0) values = vsubq_n_s32(values, c->input_zero);
  return vaddq_s32(sums, vmulq_s32(values, vldrbq_s32(w)));
}

QM_KERNEL void qm_end_lanes(const qm_conv* c, const int32_t* table,
                            int32_t channel, qm_lanes lanes, void* y,
                            int32_t i) {
  if (!c->long_sums && qm_has_vector_form(&c->stage)) {
    qm_put_vector(&c->stage, table + c->filters, channel, lanes, y, i);
  } else {
    const qm_sums sums = {(uint32_t)lanes[0], (uint32_t)lanes[1],
                          (uint32_t)lanes[2], (uint32_t)lanes[3]};
    qm_end_four(c, table, channel, 4, sums, y, i);
  }
}
#else
typedef qm_sums qm_lanes;

#ifdef QM_DSP
QM_KERNEL void qm_add_halves(uint32_t* low, uint32_t* high, uint32_t x,
                             uint32_t w) {
  __asm__ volatile("smlabb %0, %2, %3, %0\n\tsmlatt %1, %2, %3, %1"
                   : "+&r"(*low), "+r"(*high)
                   : "r"(x), "r"(w)
                   : "memory");
}
#endif

QM_KERNEL qm_lanes qm_begin_lanes(const qm_conv* c, const int32_t* table,
                                  int32_t channel) {
  return qm_begin_four(c, table, channel, 4);
}

QM_KERNEL qm_lanes qm_add_tap(const qm_conv* c, qm_lanes sums, const void* x,
                              const int8_t* w) {
  const qm_type type = c->window.type;
#ifdef QM_DSP
  qm_pairs values, weights;
  if (c->input_zero == 0) {
    values = qm_load_pairs(type, x);
  } else {
    __asm__ volatile("sxtab16 %0, %2, %3\n\tsxtab16 %1, %2, %3, ror #8"
                     : "=&r"(values.even), "=r"(values.odd)
                     : "r"((uint16_t)-c->input_zero * 0x10001u),
                       "r"(qm_word(x)));
  }
  weights = qm_load_pairs(QM_INT8, w);
  qm_add_halves(&sums.a, &sums.c, values.even, weights.even);
  qm_add_halves(&sums.b, &sums.d, values.odd, weights.odd);
#else
  sums.a += (uint32_t)((qm_load(type, x, 0) - c->input_zero) * w[0]);
  sums.b += (uint32_t)((qm_load(type, x, 1) - c->input_zero) * w[1]);
  sums.c += (uint32_t)((qm_load(type, x, 2) - c->input_zero) * w[2]);
  sums.d += (uint32_t)((qm_load(type, x, 3) - c->input_zero) * w[3]);
#endif
  return sums;
}

QM_KERNEL void qm_end_lanes(const qm_conv* c, const int32_t* table,
                            int32_t channel, qm_lanes lanes, void* y,
                            int32_t i) {
  qm_end_four(c, table, channel, 4, lanes, y, i);
}
#endif

/* A row of taps. Three, the usual count, go without a loop. */
QM_KERNEL qm_lanes qm_add_taps(const qm_conv* c, qm_lanes sums, const void* x,
                               const int8_t* w, int32_t count) {
  const qm_window* window = &c->window;
  if (window->columns.kernel == 3 && count == 3) {
    sums = qm_add_tap(c, sums, x, w);
    sums =
        qm_add_tap(c, sums, qm_at(window->type, x, qm_tap_offset(window, 0, 1)),
                   w + c->filters);
    return qm_add_tap(c, sums,
                      qm_at(window->type, x, qm_tap_offset(window, 0, 2)),
                      w + 2 * c->filters);
  }
  for (int32_t j = 0; j < count; ++j) {
    sums =
        qm_add_tap(c, sums, qm_at(window->type, x, qm_tap_offset(window, 0, j)),
                   w + j * c->filters);
  }
  return sums;
}

/* For at least four channels of int8 or int16, each with one filter. The
   weights are HWC, and have no zero point. It needs no scratch. */
QM_KERNEL void qm_depthwise(const qm_conv* c, const void* x,
                            const int8_t* weights, const int32_t* table,
                            void* y) {
  const qm_window* window = &c->window;
  const int32_t row_of_weights = window->columns.kernel * c->filters;
  for (int32_t pixel = 0; pixel < qm_pixels(window); ++pixel) {
    const qm_place at = qm_place_of(window, pixel);
    const qm_taps rows = qm_taps_at(&window->rows, at.row);
    const qm_taps columns = qm_taps_at(&window->columns, at.column);
    const int32_t source =
        qm_source(window, at.image, rows.source, columns.source);
    const int32_t tap =
        qm_min(rows.first, window->rows.kernel - 1) * row_of_weights +
        qm_min(columns.first, window->columns.kernel - 1) * c->filters;
    for (int32_t i = 0; i < c->filters; i += 4) {
      const int32_t channel = qm_tile(i, 4, c->filters);
      const void* from = qm_at(window->type, x, source + channel);
      const int8_t* w = weights + tap + channel;
      qm_lanes sums = qm_begin_lanes(c, table, channel);
      for (int32_t row = 0; row < rows.count; ++row) {
        sums = qm_add_taps(
            c, sums, qm_at(window->type, from, qm_tap_offset(window, row, 0)),
            w + row * row_of_weights, columns.count);
      }
      qm_end_lanes(c, table, channel, sums, y, pixel * c->filters + channel);
    }
  }
}
