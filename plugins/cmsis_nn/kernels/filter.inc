/* A convolution. A dense layer is a 1x1 one, on a single row of pixels. */
typedef struct {
  qm_window window;
  int32_t filters, groups, input_zero;
  /* Whether a sum with its bias may need 48 bits. */
  int long_sums;
  /* For int4 weights, the bytes of a filter: its first so many weights are in
     their low halves, and the others in their high halves. Else 0. */
  int32_t packed;
  qm_stage stage;
} qm_conv;

/* Sums of four filters. They are unsigned so that they may wrap around. */
typedef struct {
  uint32_t a, b, c, d;
} qm_sums;

/* A layer's `table` has a row of biases, a row of their top words for long
   sums, and then the stage's ratios. Products are summed in 32 bits, so a long
   sum gets its bias last. */
QM_KERNEL uint32_t qm_begin(const qm_conv* c, const int32_t* table,
                            int32_t filter) {
  return c->long_sums ? 0 : (uint32_t)table[filter];
}

/* `entries` are those of one filter, `step` apart. */
QM_KERNEL void qm_end(const qm_conv* c, const int32_t* entries, int32_t step,
                      uint32_t sum, void* y, int32_t i) {
  const int32_t* own = entries + (c->long_sums ? 2 : 1) * step;
  const qm_ratio ratio = qm_ratio_at(&c->stage, own, 0, step);
  if (c->long_sums) {
    const int64_t bias =
        entries[step] * qm_power_of_two(32) + (uint32_t)entries[0];
    qm_scale48(&c->stage, ratio, bias + (int32_t)sum, y, i);
  } else {
    qm_scale(&c->stage, ratio, (int32_t)sum, y, i);
  }
}

/* These two take `count` filters, from 1 to 4. */
QM_KERNEL qm_sums qm_begin_four(const qm_conv* c, const int32_t* table,
                                int32_t filter, int32_t count) {
  const qm_sums sums = {qm_begin(c, table, filter),
                        count > 1 ? qm_begin(c, table, filter + 1) : 0,
                        count > 2 ? qm_begin(c, table, filter + 2) : 0,
                        count > 3 ? qm_begin(c, table, filter + 3) : 0};
  return sums;
}

QM_KERNEL void qm_end_four(const qm_conv* c, const int32_t* table,
                           int32_t filter, int32_t count, qm_sums sums, void* y,
                           int32_t i) {
#ifdef QM_HELIUM
  if (count == 4 && !c->long_sums && qm_has_vector_form(&c->stage)) {
    int32x4_t lanes;
    __asm__("vmov %e0, %1, %2\n\tvmov %f0, %3, %4"
            : "=w"(lanes)
            : "r"(sums.a), "r"(sums.b), "r"(sums.c), "r"(sums.d));
    qm_put_vector(&c->stage, table + c->filters, filter, lanes, y, i);
    return;
  }
#endif
  table += filter;
  qm_end(c, table, c->filters, sums.a, y, i);
  if (count > 1) qm_end(c, table + 1, c->filters, sums.b, y, i + 1);
  if (count > 2) qm_end(c, table + 2, c->filters, sums.c, y, i + 2);
  if (count > 3) qm_end(c, table + 3, c->filters, sums.d, y, i + 3);
}

/* Where the tile at `i` starts. The last one of an uneven count steps back
   and repeats some work, so that no second kernel is needed for the rest. */
QM_KERNEL int32_t qm_tile(int32_t i, int32_t size, int32_t count) {
  return count % size == 0 ? i : qm_min(i, count - size);
}

#ifdef QM_DSP
/* Four numbers as pairs of int16: the first and third, the second and fourth.
 */
typedef struct {
  uint32_t even, odd;
} qm_pairs;

QM_KERNEL uint32_t qm_word(const void* x) {
  uint32_t word;
  memcpy(&word, x, 4);
  return word;
}

/* Assembly is volatile to keep its order, and so its values in registers. Each
   piece has few operands, as compilers cannot always find many registers. */
QM_KERNEL qm_pairs qm_load_pairs(qm_type type, const void* x) {
  qm_pairs pairs;
  if (type == QM_INT16) {
    __asm__ volatile("pkhbt %0, %2, %3, lsl #16\n\tpkhtb %1, %3, %2, asr #16"
                     : "=&r"(pairs.even), "=r"(pairs.odd)
                     : "r"(qm_word(x)), "r"(qm_word(qm_at(type, x, 2))));
  } else {
    __asm__ volatile("sxtb16 %0, %2\n\tsxtb16 %1, %2, ror #8"
                     : "=&r"(pairs.even), "=r"(pairs.odd)
                     : "r"(qm_word(x)));
  }
  return pairs;
}
#endif
