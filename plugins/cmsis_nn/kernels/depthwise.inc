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

#ifdef QM_HELIUM
/* Eight channels of int8 are multiplied as int16, into sums of the even ones
   and of the odd ones. */
QM_KERNEL int qm_takes_eight(const qm_conv* c) {
  return c->window.type == QM_INT8 && c->filters >= 8 &&
         c->stage.type == QM_INT8 && c->stage.ratios > 1 &&
         qm_has_vector_form(&c->stage);
}

typedef struct {
  int32x4_t even, odd;
} qm_eight;

QM_KERNEL qm_eight qm_load_eight(const int32_t* x) {
  const uint32x4_t evens = {0, 2, 4, 6};
  const qm_eight eight = {vldrwq_gather_shifted_offset_s32(x, evens),
                          vldrwq_gather_shifted_offset_s32(x + 1, evens)};
  return eight;
}

/* A tap of eight channels, and the steps to the next. Compilers spill it. */
QM_KERNEL void qm_add_eight(const qm_conv* c, qm_eight* sums, const int8_t** x,
                            const int8_t** w) {
  __asm__ volatile(
      "vldrb.s16 q0, [%2]\n\tvsub.i16 q0, q0, %4\n\tvldrb.s16 q1, [%3]\n\t"
      "vmullb.s16 q2, q0, q1\n\tvadd.i32 %q0, %q0, q2\n\tadd %2, %5\n\t"
      "vmullt.s16 q2, q0, q1\n\tvadd.i32 %q1, %q1, q2\n\tadd %3, %6"
      : "+w"(sums->even), "+w"(sums->odd), "+&l"(*x), "+&l"(*w)
      : "r"(c->input_zero), "rI"(qm_tap_offset(&c->window, 0, 1)),
        "rI"(c->filters)
      : "d0", "d1", "d2", "d3", "d4", "d5", "memory");
}

QM_KERNEL void qm_depthwise_eight(const qm_conv* c, const int8_t* x,
                                  const int8_t* w, int32_t rows,
                                  int32_t columns, const int32_t* table,
                                  int8_t* y) {
  const qm_window* window = &c->window;
  const qm_stage* s = &c->stage;
  qm_eight sums = qm_load_eight(table);
  qm_eight multipliers, shifts;
  int16x8_t result;
  if (rows == 3 && columns == 3 && window->columns.kernel == 3) {
    QM_UNROLL
    for (int32_t row = 0; row < 3; ++row) {
      const int8_t* from = x + qm_tap_offset(window, row, 0);
      qm_add_eight(c, &sums, &from, &w);
      qm_add_eight(c, &sums, &from, &w);
      qm_add_eight(c, &sums, &from, &w);
    }
  } else {
    for (int32_t row = 0; row < rows; ++row) {
      const int8_t* from = x + qm_tap_offset(window, row, 0);
      const int8_t* taps = w + row * window->columns.kernel * c->filters;
      for (int32_t j = 0; j < columns; ++j) {
        qm_add_eight(c, &sums, &from, &taps);
      }
    }
  }
  multipliers = qm_load_eight(table + c->filters);
  shifts = qm_load_eight(table + 2 * c->filters);
  sums.even = qm_scale_vector(s, sums.even, multipliers.even, shifts.even);
  sums.odd = qm_scale_vector(s, sums.odd, multipliers.odd, shifts.odd);
  result = vqmovnbq_s32(vreinterpretq_s16_s32(sums.even), sums.even);
  result = vqaddq_n_s16(vqmovntq_s32(result, sums.odd), (int16_t)s->zero);
  result = vmaxq_s16(result, vdupq_n_s16((int16_t)s->min));
  vstrbq_s16(y, vminq_s16(result, vdupq_n_s16((int16_t)s->max)));
}
#endif

/* int4 weights are few here, so they are widened for the length of a layer. */
QM_KERNEL const int8_t* qm_unpack(const int8_t* packed, int32_t bytes,
                                  void* scratch) {
  int8_t* weights = (int8_t*)scratch;
  for (int32_t i = 0; i < bytes; ++i) {
    weights[i] = (int8_t)((int8_t)((uint8_t)packed[i] << 4) >> 4);
    weights[bytes + i] = (int8_t)(packed[i] >> 4);
  }
  return weights;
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
#ifdef QM_HELIUM
    if (qm_takes_eight(c)) {
      for (int32_t i = 0; i < c->filters; i += 8) {
        const int32_t channel = qm_tile(i, 8, c->filters);
        qm_depthwise_eight(c, (const int8_t*)x + source + channel,
                           weights + tap + channel, rows.count, columns.count,
                           table + channel,
                           (int8_t*)y + pixel * c->filters + channel);
      }
      continue;
    }
#endif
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
