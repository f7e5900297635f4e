/* The products in one sum. */
QM_KERNEL int32_t qm_depth(const qm_conv* c) {
  const qm_window* w = &c->window;
  return w->rows.kernel * w->columns.kernel * (w->channels / c->groups);
}

/* Which bits of a byte are the weight. A half is read as 16 times its value. */
typedef enum { QM_BYTE, QM_LOW, QM_HIGH } qm_bits;

QM_KERNEL int32_t qm_filter_bytes(const qm_conv* c) {
  return c->packed > 0 ? c->packed : qm_depth(c);
}

/* Takes sums of such halves to the true ones, with their biases. */
QM_KERNEL qm_sums qm_unpacked(qm_sums sums, qm_sums biases) {
  biases.a += (uint32_t)((int32_t)sums.a >> 4);
  biases.b += (uint32_t)((int32_t)sums.b >> 4);
  biases.c += (uint32_t)((int32_t)sums.c >> 4);
  biases.d += (uint32_t)((int32_t)sums.d >> 4);
  return biases;
}

/* The inputs of one sum in the order of a filter: in place if they lie so, and
   else copied to `buffer`. Padding is the zero point, which the bias cancels.
 */
QM_KERNEL const void* qm_patch(const qm_conv* c, const void* x, int32_t pixel,
                               int32_t group, void* buffer) {
  const qm_window* w = &c->window;
  const qm_axis* rows = &w->rows;
  const qm_axis* columns = &w->columns;
  const qm_place at = qm_place_of(w, pixel);
  const int32_t top = at.row * rows->stride - rows->pad;
  const int32_t left = at.column * columns->stride - columns->pad;
  const size_t bytes = (size_t)(w->channels / c->groups * qm_size(w->type));
  int8_t* to = (int8_t*)buffer;
  x = qm_at(w->type, x, group * (w->channels / c->groups));
  if (rows->kernel * columns->kernel == 1 && !qm_is_padded(rows) &&
      !qm_is_padded(columns)) {
    return qm_at(w->type, x, qm_source(w, at.image, top, left));
  }
  for (int32_t i = 0; i < rows->kernel; ++i) {
    const int32_t row = top + i * rows->dilation;
    const int inside = !qm_is_padded(rows) || (row >= 0 && row < rows->input);
    if (inside && c->groups == 1 && columns->dilation == 1 &&
        (!qm_is_padded(columns) ||
         (left >= 0 && left + columns->kernel <= columns->input))) {
      memcpy(to, qm_at(w->type, x, qm_source(w, at.image, row, left)),
             bytes * (size_t)columns->kernel);
      to += bytes * (size_t)columns->kernel;
      continue;
    }
    for (int32_t j = 0; j < columns->kernel; ++j, to += bytes) {
      const int32_t column = left + j * columns->dilation;
      if (inside && column >= 0 && column < columns->input) {
        memcpy(to, qm_at(w->type, x, qm_source(w, at.image, row, column)),
               bytes);
      } else {
        memset(to, c->input_zero, bytes);
      }
    }
  }
  return buffer;
}

/* A block of a patch, and its sum of products with a block of one filter. */
#if defined(QM_HELIUM)
typedef int8x16_t qm_block;

QM_KERNEL int32_t qm_block_size(qm_type type) { return 16 / qm_size(type); }

QM_KERNEL mve_pred16_t qm_first_lanes(qm_type type, int32_t count) {
  return type == QM_INT16 ? vctp16q((uint32_t)count) : vctp8q((uint32_t)count);
}

QM_KERNEL qm_block qm_load_block(qm_type type, const void* x, int32_t count) {
  if (count == qm_block_size(type)) return vldrbq_s8((const int8_t*)x);
  return vldrbq_z_s8((const int8_t*)x, qm_first_lanes(type, count));
}

QM_KERNEL uint32_t qm_add_block(qm_type type, uint32_t sum, qm_block x,
                                const int8_t* w, qm_bits bits, int32_t count) {
  int16x8_t wide;
  if (type == QM_INT8) {
    qm_block bytes = qm_load_block(type, w, count);
    if (bits == QM_LOW) bytes = vshlq_n_s8(bytes, 4);
    if (bits == QM_HIGH) bytes = vandq_s8(bytes, vdupq_n_s8(-16));
    return (uint32_t)vmladavaq_s8((int32_t)sum, x, bytes);
  }
  wide =
      count == 8 ? vldrbq_s16(w) : vldrbq_z_s16(w, qm_first_lanes(type, count));
  if (bits == QM_LOW) wide = vshrq_n_s16(vshlq_n_s16(wide, 12), 8);
  if (bits == QM_HIGH) wide = vandq_s16(wide, vdupq_n_s16(-16));
  return (uint32_t)vmladavaq_s16((int32_t)sum, vreinterpretq_s16_s8(x), wide);
}
#elif defined(QM_DSP)
typedef qm_pairs qm_block;

QM_KERNEL int32_t qm_block_size(qm_type type) {
  (void)type;
  return 4;
}

/* A short block is filled with zeros. The weights end in spare bytes. */
QM_KERNEL qm_block qm_load_block(qm_type type, const void* x, int32_t count) {
  qm_pairs pairs = {0, 0};
  if (count == 4) return qm_load_pairs(type, x);
  pairs.even = (uint16_t)qm_load(type, x, 0);
  if (count > 1) pairs.odd = (uint16_t)qm_load(type, x, 1);
  if (count > 2) pairs.even |= (uint32_t)qm_load(type, x, 2) << 16;
  return pairs;
}

QM_KERNEL uint32_t qm_add_pairs(uint32_t sum, qm_pairs x, qm_pairs w) {
  __asm__ volatile("smlad %0, %1, %2, %0"
                   : "+r"(sum)
                   : "r"(x.even), "r"(w.even));
  __asm__ volatile("smlad %0, %1, %2, %0" : "+r"(sum) : "r"(x.odd), "r"(w.odd));
  return sum;
}

QM_KERNEL uint32_t qm_add_block(qm_type type, uint32_t sum, qm_block x,
                                const int8_t* w, qm_bits bits, int32_t count) {
  uint32_t word = qm_word(w);
  (void)type;
  (void)count;
  if (bits != QM_BYTE) word = (bits == QM_LOW ? word << 4 : word) & 0xF0F0F0F0;
  return qm_add_pairs(sum, x, qm_load_pairs(QM_INT8, &word));
}
#else
typedef int32_t qm_block;

QM_KERNEL int32_t qm_block_size(qm_type type) {
  (void)type;
  return 1;
}

QM_KERNEL qm_block qm_load_block(qm_type type, const void* x, int32_t count) {
  (void)count;
  return qm_load(type, x, 0);
}

QM_KERNEL uint32_t qm_add_block(qm_type type, uint32_t sum, qm_block x,
                                const int8_t* w, qm_bits bits, int32_t count) {
  const int32_t weight = bits == QM_BYTE   ? *w
                         : bits == QM_HIGH ? *w & -16
                                           : (int8_t)((uint8_t)*w << 4);
  (void)type;
  (void)count;
  return sum + (uint32_t)(x * weight);
}
#endif

QM_KERNEL qm_sums qm_add_blocks(const qm_conv* c, qm_sums sums, int32_t filters,
                                const void* x, const int8_t* w, qm_bits bits,
                                int32_t count) {
  const qm_type type = c->window.type;
  const int32_t step = qm_filter_bytes(c);
  const qm_block block = qm_load_block(type, x, count);
  sums.a = qm_add_block(type, sums.a, block, w, bits, count);
  if (filters > 1) {
    sums.b = qm_add_block(type, sums.b, block, w + step, bits, count);
  }
  if (filters > 2) {
    sums.c = qm_add_block(type, sums.c, block, w + 2 * step, bits, count);
  }
  if (filters > 3) {
    sums.d = qm_add_block(type, sums.d, block, w + 3 * step, bits, count);
  }
  return sums;
}

#ifdef QM_HELIUM
/* The usual case, as assembly: compilers spill it. A sum needs an even
   register. The weights end in spare bytes. */
#define QM_ADD_FOUR(first, block, ...)                                  \
  __asm__ volatile(first                                                \
                   "vldrb.8 q1, [%4], #16\n\t"                          \
                   "vmlava.s8 %0, " block ", q1\n\t"                    \
                   "vldrb.8 q1, [%5], #16\n\t"                          \
                   "vmlava.s8 %1, " block ", q1\n\t"                    \
                   "vldrb.8 q1, [%6], #16\n\t"                          \
                   "vmlava.s8 %2, " block ", q1\n\t"                    \
                   "vldrb.8 q1, [%7], #16\n\t"                          \
                   "vmlava.s8 %3, " block ", q1"                        \
                   : "+Te"(sums.a), "+Te"(sums.b), "+Te"(sums.c),       \
                     "+Te"(sums.d), "+r"(a), "+r"(b), "+r"(c), "+r"(d), \
                     "+r"(x)                                            \
                   : __VA_ARGS__                                        \
                   : "d0", "d1", "d2", "d3", "memory")

QM_KERNEL qm_sums qm_add_four_filters(qm_sums sums, const void* x,
                                      const int8_t* a, int32_t depth) {
  const int8_t *b = a + depth, *c = b + depth, *d = c + depth;
  QM_UNROLL
  for (int32_t k = 0; k < depth / 16; ++k) {
    QM_ADD_FOUR("vldrb.8 q0, [%8], #16\n\t", "q0", "i"(0));
  }
  if (depth % 16 > 0) {
    QM_ADD_FOUR("", "%q9", "w"(qm_load_block(QM_INT8, x, depth % 16)));
  }
  return sums;
}
#endif

/* `count` products of each filter. */
QM_KERNEL qm_sums qm_add_run(const qm_conv* c, qm_sums sums, int32_t filters,
                             const void* x, const int8_t* w, qm_bits bits,
                             int32_t count) {
  const qm_type type = c->window.type;
  const int32_t size = qm_block_size(type);
  const int32_t rest = count % size;
#ifdef QM_HELIUM
  if (type == QM_INT8 && bits == QM_BYTE && filters == 4) {
    return qm_add_four_filters(sums, x, w, count);
  }
#endif
  for (const void* end = qm_at(type, x, count - rest); x != end;) {
    sums = qm_add_blocks(c, sums, filters, x, w, bits, size);
    x = qm_at(type, x, size);
    w += size;
  }
  return rest > 0 ? qm_add_blocks(c, sums, filters, x, w, bits, rest) : sums;
}

/* One pixel of one group, four filters at a time. */
QM_KERNEL void qm_conv_pixel(const qm_conv* c, const void* patch,
                             const int8_t* weights, const int32_t* table,
                             int32_t pixel, int32_t group, void* y) {
  const int32_t filters = c->filters / c->groups;
  const int32_t tile = qm_min(filters, 4);
  for (int32_t i = 0; i < filters; i += tile) {
    const int32_t filter = group * filters + qm_tile(i, tile, filters);
    const int8_t* w = weights + filter * qm_filter_bytes(c);
    qm_sums sums = {0, 0, 0, 0};
    if (c->packed > 0) {
      sums = qm_add_run(c, sums, tile, patch, w, QM_LOW, c->packed);
      sums = qm_add_run(c, sums, tile, qm_at(c->window.type, patch, c->packed),
                        w, QM_HIGH, qm_depth(c) - c->packed);
      sums = qm_unpacked(sums, qm_begin_four(c, table, filter, tile));
    } else {
      sums = qm_add_run(c, qm_begin_four(c, table, filter, tile), tile, patch,
                        w, QM_BYTE, qm_depth(c));
    }
    qm_end_four(c, table, filter, tile, sums, y, pixel * c->filters + filter);
  }
}

#if defined(QM_DSP) && defined(__OPTIMIZE__)
/* Widens a patch into every fourth qm_pairs of `to`. */
QM_KERNEL void qm_widen(const qm_conv* c, const void* x, qm_pairs* to) {
  const qm_type type = c->window.type;
  const int32_t rest = qm_depth(c) % 4;
  QM_UNROLL
  for (int32_t k = 0; k < qm_depth(c) - rest; k += 4) {
    *to = qm_load_pairs(type, x);
    x = qm_at(type, x, 4);
    to += 4;
  }
  if (rest > 0) *to = qm_load_block(type, x, rest);
}

/* Four products of a filter with each of four widened patches. One load fills
   r0 to r3, which the compiler could not be made to choose. */
#define QM_ADD_FOUR(unpack)                                                  \
  __asm__ volatile("ldr %7, [%5], #4\n\t" unpack                             \
                   "sxtb16 %6, %7\n\tsxtb16 %7, %7, ror #8\n\t"              \
                   "ldmia %4!, {r0-r3}\n\t"                                  \
                   "smlad %0, r0, %6, %0\n\tsmlad %0, r1, %7, %0\n\t"        \
                   "smlad %1, r2, %6, %1\n\tsmlad %1, r3, %7, %1\n\t"        \
                   "ldmia %4!, {r0-r3}\n\t"                                  \
                   "smlad %2, r0, %6, %2\n\tsmlad %2, r1, %7, %2\n\t"        \
                   "smlad %3, r2, %6, %3\n\tsmlad %3, r3, %7, %3"            \
                   : "+r"(sums.a), "+r"(sums.b), "+r"(sums.c), "+r"(sums.d), \
                     "+r"(x), "+r"(w), "=&r"(even), "=&r"(odd)               \
                   :                                                         \
                   : "r0", "r1", "r2", "r3", "memory")

QM_KERNEL qm_sums qm_add_wide_run(qm_sums sums, const qm_pairs* x,
                                  const int8_t* w, qm_bits bits,
                                  int32_t count) {
  uint32_t even, odd;
  QM_UNROLL
  for (int32_t k = 0; k < count; k += 4) {
    if (bits == QM_BYTE) QM_ADD_FOUR("");
    if (bits == QM_LOW) QM_ADD_FOUR("lsl %7, #4\n\tand %7, #0xF0F0F0F0\n\t");
    if (bits == QM_HIGH) QM_ADD_FOUR("and %7, #0xF0F0F0F0\n\t");
  }
  return sums;
}

/* The filter's entries are read once, as any store might have changed them. */
QM_KERNEL void qm_end_pixels(const qm_conv* c, const int32_t* table,
                             int32_t filter, qm_sums sums, void* y, int32_t i) {
  const int32_t rows = (c->long_sums ? 2 : 1) + (c->stage.ratios > 1 ? 2 : 0);
  int32_t own[4] = {0, 0, 0, 0};
  QM_UNROLL
  for (int32_t row = 0; row < rows; ++row) {
    own[row] = table[row * c->filters + filter];
  }
  qm_end(c, own, 1, sums.a, y, i);
  qm_end(c, own, 1, sums.b, y, i + c->filters);
  qm_end(c, own, 1, sums.c, y, i + 2 * c->filters);
  qm_end(c, own, 1, sums.d, y, i + 3 * c->filters);
}

/* Four pixels by one filter at a time, so that each weight is widened once for
   four products. `scratch` holds the widened patches, and then a plain one. */
QM_KERNEL void qm_conv_four_pixels(const qm_conv* c, const void* x,
                                   const int8_t* weights, const int32_t* table,
                                   int32_t pixel, int32_t group, void* y,
                                   void* scratch) {
  const int32_t filters = c->filters / c->groups;
  const int32_t depth = qm_depth(c);
  qm_pairs* wide = (qm_pairs*)scratch;
  for (int32_t i = 0; i < 4; ++i) {
    qm_widen(c, qm_patch(c, x, pixel + i, group, wide + (depth + 3) / 4 * 4),
             wide + i);
  }
  for (int32_t f = group * filters; f < (group + 1) * filters; ++f) {
    const int32_t out = pixel * c->filters + f;
    const int8_t* w = weights + f * qm_filter_bytes(c);
    const uint32_t bias = qm_begin(c, table, f);
    qm_sums sums = {bias, bias, bias, bias};
    if (c->packed > 0) {
      qm_sums halves = {0, 0, 0, 0};
      halves = qm_add_wide_run(halves, wide, w, QM_LOW, c->packed);
      halves = qm_add_wide_run(halves, wide + c->packed, w, QM_HIGH,
                               depth - c->packed);
      sums = qm_unpacked(halves, sums);
    } else {
      sums = qm_add_wide_run(sums, wide, w, QM_BYTE, depth);
    }
    qm_end_pixels(c, table, f, sums, y, out);
  }
}
#endif

/* For int8 or int16, by int8 or int4 OHWI weights without a zero point. */
QM_KERNEL void qm_convolve(const qm_conv* c, const void* x,
                           const int8_t* weights, const int32_t* table, void* y,
                           void* scratch) {
  const int32_t pixels = qm_pixels(&c->window);
  for (int32_t group = 0; group < c->groups; ++group) {
    int32_t done = 0;
#if defined(QM_DSP) && defined(__OPTIMIZE__)
    if (pixels >= 4 && c->filters > c->groups) {
      done = pixels % 4 == 1 ? pixels - 1 : pixels;
      for (int32_t i = 0; i < done; i += 4) {
        qm_conv_four_pixels(c, x, weights, table, qm_tile(i, 4, done), group, y,
                            scratch);
      }
    }
#endif
    for (int32_t pixel = done; pixel < pixels; ++pixel) {
      qm_conv_pixel(c, qm_patch(c, x, pixel, group, scratch), weights, table,
                    pixel, group, y);
    }
  }
}
