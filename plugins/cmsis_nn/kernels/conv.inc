/* The products in one sum. */
QM_KERNEL int32_t qm_depth(const qm_conv* c) {
  const qm_window* w = &c->window;
  return w->rows.kernel * w->columns.kernel * (w->channels / c->groups);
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
                                const int8_t* w, int32_t count) {
  if (type == QM_INT8) {
    return (uint32_t)vmladavaq_s8((int32_t)sum, x,
                                  qm_load_block(type, w, count));
  }
  return (uint32_t)vmladavaq_s16(
      (int32_t)sum, vreinterpretq_s16_s8(x),
      count == 8 ? vldrbq_s16(w)
                 : vldrbq_z_s16(w, qm_first_lanes(type, count)));
}
#elif defined(QM_DSP)
typedef qm_pairs qm_block;

QM_KERNEL int32_t qm_block_size(qm_type type) {
  (void)type;
  return 4;
}

/* A short block is filled with zeros. The weights end in 3 spare bytes. */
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
                                const int8_t* w, int32_t count) {
  (void)type;
  (void)count;
  return qm_add_pairs(sum, x, qm_load_pairs(QM_INT8, w));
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
                                const int8_t* w, int32_t count) {
  (void)type;
  (void)count;
  return sum + (uint32_t)(x * *w);
}
#endif

QM_KERNEL qm_sums qm_add_blocks(const qm_conv* c, qm_sums sums, int32_t filters,
                                const void* x, const int8_t* w, int32_t count) {
  const qm_type type = c->window.type;
  const int32_t depth = qm_depth(c);
  const qm_block block = qm_load_block(type, x, count);
  sums.a = qm_add_block(type, sums.a, block, w, count);
  if (filters > 1) sums.b = qm_add_block(type, sums.b, block, w + depth, count);
  if (filters > 2) {
    sums.c = qm_add_block(type, sums.c, block, w + 2 * depth, count);
  }
  if (filters > 3) {
    sums.d = qm_add_block(type, sums.d, block, w + 3 * depth, count);
  }
  return sums;
}

/* One pixel of one group, four filters at a time. */
QM_KERNEL void qm_conv_pixel(const qm_conv* c, const void* patch,
                             const int8_t* weights, const int32_t* table,
                             int32_t pixel, int32_t group, void* y) {
  const qm_type type = c->window.type;
  const int32_t filters = c->filters / c->groups;
  const int32_t tile = qm_min(filters, 4);
  const int32_t size = qm_block_size(type);
  const int32_t rest = qm_depth(c) % size;
  for (int32_t i = 0; i < filters; i += tile) {
    const int32_t filter = group * filters + qm_tile(i, tile, filters);
    const int8_t* w = weights + filter * qm_depth(c);
    const void* x = patch;
    const void* end = qm_at(type, patch, qm_depth(c) - rest);
    qm_sums sums = qm_begin_four(c, table, filter, tile);
    for (; x != end; x = qm_at(type, x, size), w += size) {
      sums = qm_add_blocks(c, sums, tile, x, w, size);
    }
    if (rest > 0) sums = qm_add_blocks(c, sums, tile, x, w, rest);
    qm_end_four(c, table, filter, tile, sums, y, pixel * c->filters + filter);
  }
}

#ifdef QM_DSP
/* Widens a patch into every other qm_pairs of `to`. */
QM_KERNEL void qm_widen(const qm_conv* c, const void* x, uint32_t* to) {
  const qm_type type = c->window.type;
  const int32_t rest = qm_depth(c) % 4;
  const void* end = qm_at(type, x, qm_depth(c) - rest);
  for (; x != end; x = qm_at(type, x, 4), to += 4) {
    const qm_pairs pairs = qm_load_pairs(type, x);
    to[0] = pairs.even;
    to[1] = pairs.odd;
  }
  if (rest > 0) {
    const qm_pairs pairs = qm_load_block(type, x, rest);
    to[0] = pairs.even;
    to[1] = pairs.odd;
  }
}

QM_KERNEL qm_pairs qm_next_pairs(const uint32_t** x) {
  qm_pairs pairs;
  __asm__ volatile("ldrd %0, %1, [%2], #8"
                   : "=&r"(pairs.even), "=&r"(pairs.odd), "+r"(*x)
                   :
                   : "memory");
  return pairs;
}

/* Four products each of two filters (a, c and b, d) with two widened patches
   (a, b and c, d). */
QM_KERNEL qm_sums qm_add_square(qm_sums sums, const uint32_t** x,
                                const int8_t* w, int32_t depth) {
  const qm_pairs first = qm_load_pairs(QM_INT8, w);
  const qm_pairs second = qm_load_pairs(QM_INT8, w + depth);
  qm_pairs values = qm_next_pairs(x);
  sums.a = qm_add_pairs(sums.a, values, first);
  sums.b = qm_add_pairs(sums.b, values, second);
  values = qm_next_pairs(x);
  sums.c = qm_add_pairs(sums.c, values, first);
  sums.d = qm_add_pairs(sums.d, values, second);
  return sums;
}

/* Two pixels by two filters at a time, so that each number is widened once for
   two products. `scratch` holds both widened patches, and then a plain one. */
QM_KERNEL void qm_conv_two_pixels(const qm_conv* c, const void* x,
                                  const int8_t* weights, const int32_t* table,
                                  int32_t pixel, int32_t group, void* y,
                                  void* scratch) {
  const int32_t filters = c->filters / c->groups;
  const int32_t depth = qm_depth(c);
  const int32_t blocks = (depth + 3) / 4;
  uint32_t* wide = (uint32_t*)scratch;
  for (int32_t i = 0; i < 2; ++i) {
    qm_widen(c, qm_patch(c, x, pixel + i, group, wide + 4 * blocks),
             wide + 2 * i);
  }
  for (int32_t i = 0; i < filters; i += 2) {
    const int32_t filter = group * filters + qm_tile(i, 2, filters);
    const int32_t out = pixel * c->filters + filter;
    const int8_t* w = weights + filter * depth;
    const uint32_t* from = wide;
    qm_sums sums = qm_begin_four(c, table, filter, 2);
    sums.c = sums.a;
    sums.d = sums.b;
    for (; from != wide + 8 * (blocks / 2); w += 8) {
      sums = qm_add_square(sums, &from, w, depth);
      sums = qm_add_square(sums, &from, w + 4, depth);
    }
    if (blocks % 2 != 0) sums = qm_add_square(sums, &from, w, depth);
    qm_end(c, table, filter, sums.a, y, out);
    qm_end(c, table, filter, sums.c, y, out + c->filters);
    qm_end(c, table, filter + 1, sums.b, y, out + 1);
    qm_end(c, table, filter + 1, sums.d, y, out + c->filters + 1);
  }
}
#endif

/* For int8 or int16, by int8 OHWI weights without a zero point. */
QM_KERNEL void qm_convolve(const qm_conv* c, const void* x,
                           const int8_t* weights, const int32_t* table, void* y,
                           void* scratch) {
  const int32_t pixels = qm_pixels(&c->window);
  for (int32_t group = 0; group < c->groups; ++group) {
#ifdef QM_DSP
    if (pixels > 1 && c->filters > c->groups) {
      for (int32_t i = 0; i < pixels; i += 2) {
        qm_conv_two_pixels(c, x, weights, table, qm_tile(i, 2, pixels), group,
                           y, scratch);
      }
      continue;
    }
#endif
    for (int32_t pixel = 0; pixel < pixels; ++pixel) {
      qm_conv_pixel(c, qm_patch(c, x, pixel, group, scratch), weights, table,
                    pixel, group, y);
    }
  }
}
