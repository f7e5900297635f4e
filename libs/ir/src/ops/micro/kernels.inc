/* The arithmetic of the operators micro.*. It is both C99 and C++: qmill runs
   it, and writes it into exported C. A kernel computes one line. */
/* NOLINTBEGIN(google-readability-casting) */

/* multiplier * 2^(exponent - 31) */
typedef struct {
  int64_t multiplier;
  int exponent;
} qm_micro_ratio;

typedef struct {
  int32_t size;
  int32_t wide_in; /* Whether operands have 16 bits, and not 8. */
  int32_t out_bits;
  int32_t zero_a, zero_b, zero_y;
  qm_micro_ratio a, b, y;
  int32_t exclusive, reverse;
} qm_micro;

QM_KERNEL int64_t qm_micro_get(const qm_micro* p, const void* x, int32_t i) {
  return p->wide_in ? ((const int16_t*)x)[i] : ((const int8_t*)x)[i];
}

QM_KERNEL int64_t qm_micro_fit(int64_t x, int bits) {
  const int64_t top = ((int64_t)1 << (bits - 1)) - 1;
  return x > top ? top : x < -top - 1 ? -top - 1 : x;
}

QM_KERNEL void qm_micro_put(const qm_micro* p, void* y, int32_t i, int64_t x) {
  if (p->out_bits == 32) {
    ((int32_t*)y)[i] = (int32_t)qm_micro_fit(x, 32);
  } else if (p->out_bits == 16) {
    ((int16_t*)y)[i] = (int16_t)qm_micro_fit(x, 16);
  } else {
    ((int8_t*)y)[i] = (int8_t)qm_micro_fit(x, 8);
  }
}

QM_KERNEL int qm_micro_width(int64_t x) {
  int width = 0;
  for (; x > 0; x >>= 1) ++width;
  return width;
}

/* The product of Q31 numbers. */
QM_KERNEL int64_t qm_micro_times(int64_t a, int64_t b) {
  return (a * b + (1 << 30)) >> 31;
}

/* x * 2^exponent in 32 bits, with ties away from zero. */
QM_KERNEL int64_t qm_micro_shift(int64_t x, int exponent) {
  x = qm_micro_fit(x, 32);
  if (exponent >= 0) {
    return qm_micro_fit(x * ((int64_t)1 << (exponent < 31 ? exponent : 31)), 32);
  }
  return exponent < -40 ? 0 : (((x - (x < 0)) >> (-exponent - 1)) + 1) >> 1;
}

QM_KERNEL int64_t qm_micro_scale(int64_t x, qm_micro_ratio ratio) {
  const int up = ratio.exponent > 0 ? ratio.exponent : 0;
  return qm_micro_shift(qm_micro_times(qm_micro_shift(x, up), ratio.multiplier),
                        ratio.exponent - up);
}

/* e^x in Q31, for x <= 0 with so many fraction bits. */
QM_KERNEL int64_t qm_micro_exp(int64_t x, int bits) {
  static const int32_t powers[7] = {1672461947, 1302514674, 790015084,
                                    290630308,  39332535,   720401, 242};
  const int64_t quarter = (int64_t)1 << (bits - 2);
  const int64_t rest = (x & (quarter - 1)) - quarter;
  const int64_t d = rest * ((int64_t)1 << (31 - bits)) + (1 << 28);
  const int64_t d2 = qm_micro_times(d, d);
  const int64_t tail =
      qm_micro_shift(qm_micro_times(d2, d2), -2) + qm_micro_times(d2, d);
  const int64_t series =
      d + qm_micro_shift(qm_micro_times(tail, 715827883) + d2, -1);
  int64_t result = 1895147668 + qm_micro_times(1895147668, series);
  if (x == 0) return INT32_MAX;
  for (int i = 0; i < 7; ++i) {
    if (((rest - x) >> (bits - 2 + i)) & 1) {
      result = qm_micro_times(result, powers[i]);
    }
  }
  return result;
}

/* 2 / (1 + x) in Q2.29, for Q31 x. */
QM_KERNEL int64_t qm_micro_newton(int64_t x) {
  const int64_t half = (x + INT32_MAX + 1) / 2;
  int64_t guess = 1515870810 + qm_micro_times(half, -1010580540);
  for (int i = 0; i < 3; ++i) {
    const int64_t miss = (1 << 29) - qm_micro_times(half, guess);
    guess += qm_micro_shift(qm_micro_times(guess, miss), 2);
  }
  return guess;
}

/* 1 / x, for x above 0. */
QM_KERNEL qm_micro_ratio qm_micro_inverse(int64_t x) {
  const int width = qm_micro_width(x);
  const int64_t fraction = (x << (32 - width)) - ((int64_t)1 << 31);
  const qm_micro_ratio ratio = {qm_micro_shift(qm_micro_newton(fraction), 1),
                                1 - width};
  return ratio;
}

/* 1 / sqrt(x), by five Newton steps in Q3.28. */
QM_KERNEL qm_micro_ratio qm_micro_inverse_root(int64_t x) {
  qm_micro_ratio ratio = {INT32_MAX, 0};
  int64_t guess = 1 << 28;
  int shift = 11;
  if (x <= 1) return ratio;
  for (; x >= 1 << 29; x /= 4) ++shift;
  for (; x < 1 << 27; x *= 4) --shift;
  x = qm_micro_shift(x >> 1, -1);
  for (int i = 0; i < 5; ++i) {
    const int64_t cube =
        qm_micro_shift(qm_micro_times(qm_micro_times(guess, guess), guess), 6);
    guess = qm_micro_shift(
        qm_micro_times(3 << 27, guess) - qm_micro_times(x, cube), 3);
  }
  ratio.multiplier =
      qm_micro_shift(qm_micro_times(guess, 1518500250), shift < 0 ? -shift : 0);
  ratio.exponent = shift < 0 ? 0 : -shift;
  return ratio;
}

/* log(x) in Q5.26, for Q12.19 x of about 1 or more. It takes out a power of
   two, and has a ratio of polynomials around 2^(-1/4) for the rest. */
QM_KERNEL int64_t qm_micro_log(int64_t x) {
  const int64_t root_half = 1518500250, centre = 1805811301;
  const int room = 31 - qm_micro_width(x);
  const int other_room = 31 - qm_micro_width(qm_micro_times(x, root_half));
  const int64_t one = qm_micro_shift(qm_micro_times(x << room, root_half), 1);
  const int64_t other = qm_micro_shift(x, other_room);
  const int64_t r = one < other ? one : other;
  const int64_t quarters = other_room > room ? 45 - 4 * room : 47 - 4 * room;
  const int64_t q = 2 * (r - centre);
  const int64_t q2 = qm_micro_times(q, q);
  const int64_t above =
      qm_micro_times(q, r) + qm_micro_times(qm_micro_times(q, q2), 117049297);
  const int64_t below =
      qm_micro_times((r + centre + 1) / 2,
                     1057819769 + q + qm_micro_times(127690142, q2)) +
      qm_micro_times(638450708, q);
  return qm_micro_shift(
      qm_micro_times(quarters * (1 << 23), 1488522236) +
          qm_micro_times(qm_micro_shift(above, -6),
                         qm_micro_shift(qm_micro_newton(below), 1)),
      1);
}

/* The 16-bit sigmoid of a size in steps of 1 / (24 * 2^bits), times 2^(16 +
   bits). The figures are the format's, and follow no formula to the last bit. */
QM_KERNEL int64_t qm_micro_sigmoid16(int64_t size, int bits, int64_t beyond) {
  static const uint16_t knots[256] = {
    32768, 33451, 34133, 34813, 35493, 36169, 36843, 37513, 38180, 38841, 39498,
    40149, 40794, 41432, 42064, 42688, 43304, 43912, 44511, 45102, 45683, 46255,
    46817, 47369, 47911, 48443, 48964, 49475, 49975, 50464, 50942, 51409, 51865,
    52311, 52745, 53169, 53581, 53983, 54374, 54755, 55125, 55485, 55834, 56174,
    56503, 56823, 57133, 57433, 57724, 58007, 58280, 58544, 58800, 59048, 59288,
    59519, 59743, 59959, 60168, 60370, 60565, 60753, 60935, 61110, 61279, 61441,
    61599, 61750, 61896, 62036, 62172, 62302, 62428, 62549, 62666, 62778, 62886,
    62990, 63090, 63186, 63279, 63368, 63454, 63536, 63615, 63691, 63765, 63835,
    63903, 63968, 64030, 64090, 64148, 64204, 64257, 64308, 64357, 64405, 64450,
    64494, 64536, 64576, 64614, 64652, 64687, 64721, 64754, 64786, 64816, 64845,
    64873, 64900, 64926, 64950, 64974, 64997, 65019, 65039, 65060, 65079, 65097,
    65115, 65132, 65149, 65164, 65179, 65194, 65208, 65221, 65234, 65246, 65258,
    65269, 65280, 65291, 65301, 65310, 65319, 65328, 65337, 65345, 65352, 65360,
    65367, 65374, 65381, 65387, 65393, 65399, 65404, 65410, 65415, 65420, 65425,
    65429, 65433, 65438, 65442, 65445, 65449, 65453, 65456, 65459, 65462, 65465,
    65468, 65471, 65474, 65476, 65479, 65481, 65483, 65485, 65488, 65489, 65491,
    65493, 65495, 65497, 65498, 65500, 65501, 65503, 65504, 65505, 65507, 65508,
    65509, 65510, 65511, 65512, 65513, 65514, 65515, 65516, 65517, 65517, 65518,
    65519, 65520, 65520, 65521, 65522, 65522, 65523, 65523, 65524, 65524, 65525,
    65525, 65526, 65526, 65526, 65527, 65527, 65528, 65528, 65528, 65529, 65529,
    65529, 65529, 65530, 65530, 65530, 65530, 65531, 65531, 65531, 65531, 65531,
    65532, 65532, 65532, 65532, 65532, 65532, 65533, 65533, 65533, 65533, 65533,
    65533, 65533, 65533, 65534, 65534, 65534, 65534, 65534, 65534, 65534, 65534,
    65534, 65534, 65535};
  const int64_t i = size >> bits;
  if (i >= 255) return beyond;
  return ((int64_t)knots[i] << bits) +
         (size - (i << bits)) * (knots[i + 1] - knots[i]);
}

/* For 16 bits, the ratio a is a plain multiplier and a shift to the right. */
QM_KERNEL int64_t qm_micro_argument16(const qm_micro* p, int64_t x) {
  return (x * p->a.multiplier + (((int64_t)1 << p->a.exponent) >> 1)) >>
         p->a.exponent;
}

/* How many steps of an input fit so many whole bits of a 32-bit number. */
QM_KERNEL int64_t qm_micro_radius(const qm_micro* p, int whole) {
  return qm_micro_shift((((int64_t)1 << whole) - 1) << (31 - whole),
                        p->a.exponent < 0 ? -p->a.exponent : 0) >>
         (p->a.exponent < 0 ? 0 : p->a.exponent);
}

#define QM_MICRO_LINE(name)                                             \
  QM_KERNEL void name(const qm_micro* p, const void* a, const void* b, \
                      void* y)

QM_MICRO_LINE(qm_micro_logistic) {
  (void)b;
  for (int32_t i = 0; i < p->size; ++i) {
    const int64_t x = qm_micro_get(p, a, i) - p->zero_a;
    int64_t result;
    if (p->wide_in) {
      const int64_t at = qm_micro_argument16(p, x);
      result = qm_micro_sigmoid16(at < 0 ? -at : at, 9, 0x7FFF << 10);
      result = ((at < 0 ? (1 << 25) - result - 1 : result) + (1 << 9)) >> 10;
    } else if ((x < 0 ? -x : x) >= qm_micro_radius(p, 4)) {
      result = x <= 0 ? -128 : 127;
    } else {
      const int64_t at = qm_micro_scale(x, p->a);
      result = qm_micro_shift(
          qm_micro_newton(qm_micro_exp(at < 0 ? at : -at, 27)), 1);
      result = qm_micro_shift(at < 0 ? INT32_MAX - result : result, -23) - 128;
    }
    qm_micro_put(p, y, i, result);
  }
}

QM_MICRO_LINE(qm_micro_tanh) {
  (void)b;
  for (int32_t i = 0; i < p->size; ++i) {
    const int64_t x = qm_micro_get(p, a, i) - p->zero_a;
    int64_t result;
    if (p->wide_in) {
      const int64_t at = qm_micro_argument16(p, x);
      result = qm_micro_sigmoid16(at < 0 ? -at : at, 8, 0xFFFF << 8) - (1 << 23);
      result = ((at < 0 ? -result - 1 : result) + (1 << 7)) >> 8;
    } else if ((x < 0 ? -x : x) >= qm_micro_radius(p, 4)) {
      result = x <= 0 ? -128 : 127;
    } else {
      const int64_t at = qm_micro_scale(x, p->a);
      result = qm_micro_shift(
          qm_micro_newton(qm_micro_exp(at < 0 ? at : -at, 26)) - (1 << 29), 2);
      result = qm_micro_shift(at < 0 ? -result : result, -24);
    }
    qm_micro_put(p, y, i, result);
  }
}

QM_MICRO_LINE(qm_micro_abs) {
  (void)b;
  for (int32_t i = 0; i < p->size; ++i) {
    const int64_t x = qm_micro_get(p, a, i) - p->zero_a;
    qm_micro_put(p, y, i, qm_micro_scale(x < 0 ? -x : x, p->y) + p->zero_y);
  }
}

QM_MICRO_LINE(qm_micro_widen) {
  (void)b;
  for (int32_t i = 0; i < p->size; ++i) {
    const int64_t x = qm_micro_get(p, a, i) - p->zero_a;
    qm_micro_put(p, y, i, qm_micro_scale(x, p->y) + p->zero_y);
  }
}

QM_MICRO_LINE(qm_micro_rsqrt) {
  const qm_micro_ratio back = {p->y.multiplier, p->y.exponent - 20};
  (void)b;
  for (int32_t i = 0; i < p->size; ++i) {
    const int64_t x = qm_micro_get(p, a, i) - p->zero_a;
    qm_micro_ratio root = qm_micro_inverse_root(x);
    root.exponent += 20;
    qm_micro_put(p, y, i,
                 x <= 0 ? INT32_MAX
                        : qm_micro_scale(qm_micro_scale(1, root), back) +
                              p->zero_y);
  }
}

QM_MICRO_LINE(qm_micro_squared_difference) {
  const int64_t gain = p->wide_in ? 1 : 128;
  for (int32_t i = 0; i < p->size; ++i) {
    const int64_t gap =
        qm_micro_scale((qm_micro_get(p, a, i) - p->zero_a) * gain, p->a) -
        qm_micro_scale((qm_micro_get(p, b, i) - p->zero_b) * gain, p->b);
    qm_micro_put(p, y, i, qm_micro_scale(gap * gap, p->y) + p->zero_y);
  }
}

/* A divisor of 0, on which TFLite stops, counts as one step. */
QM_MICRO_LINE(qm_micro_div) {
  for (int32_t i = 0; i < p->size; ++i) {
    const int64_t by = qm_micro_get(p, b, i) - p->zero_b;
    const int64_t x = (qm_micro_get(p, a, i) - p->zero_a) * (by < 0 ? -1 : 1);
    const int room = 31 - qm_micro_width(x < 0 ? -x - 1 : x);
    const qm_micro_ratio inverse = qm_micro_inverse(by < 0 ? -by : by + !by);
    const qm_micro_ratio rest = {p->y.multiplier,
                                 p->y.exponent + inverse.exponent - room};
    const int64_t quotient =
        qm_micro_times(qm_micro_shift(x, room), inverse.multiplier);
    qm_micro_put(p, y, i, qm_micro_scale(quotient, rest) + p->zero_y);
  }
}

QM_MICRO_LINE(qm_micro_l2_norm) {
  int64_t sum = 0;
  qm_micro_ratio ratio;
  (void)b;
  for (int32_t i = 0; i < p->size; ++i) {
    const int64_t x = qm_micro_get(p, a, i) - p->zero_a;
    sum += x * x;
  }
  ratio = qm_micro_inverse_root(sum);
  ratio.exponent += 7;
  for (int32_t i = 0; i < p->size; ++i) {
    qm_micro_put(p, y, i,
                 qm_micro_scale(qm_micro_get(p, a, i) - p->zero_a, ratio));
  }
}

/* TFLite Micro starts the sum as if a stored 0 came first. */
QM_MICRO_LINE(qm_micro_cumulative_sum) {
  int64_t sum = -p->zero_a;
  (void)b;
  for (int32_t step = 0; step < p->size; ++step) {
    const int32_t i = p->reverse ? p->size - 1 - step : step;
    const int64_t next = sum + qm_micro_get(p, a, i) - p->zero_a;
    qm_micro_put(p, y, i,
                 qm_micro_scale(qm_micro_shift(p->exclusive ? sum : next, 19),
                                p->y) +
                     p->zero_y);
    sum = next;
  }
}

/* The sum of e^(x - max) over a line, in Q12.19. */
QM_KERNEL int64_t qm_micro_sum_exps(const qm_micro* p, const void* a,
                                    int64_t* max) {
  int64_t sum = 0;
  *max = INT16_MIN;
  for (int32_t i = 0; i < p->size; ++i) {
    if (qm_micro_get(p, a, i) > *max) *max = qm_micro_get(p, a, i);
  }
  for (int32_t i = 0; i < p->size; ++i) {
    const int64_t x = qm_micro_get(p, a, i) - *max;
    if (-x > qm_micro_radius(p, 5)) continue;
    sum += qm_micro_shift(qm_micro_exp(qm_micro_scale(x, p->a), 26), -12);
  }
  return qm_micro_fit(sum, 32);
}

QM_MICRO_LINE(qm_micro_softmax) {
  int64_t max;
  const qm_micro_ratio inverse = qm_micro_inverse(qm_micro_sum_exps(p, a, &max));
  (void)b;
  for (int32_t i = 0; i < p->size; ++i) {
    const int64_t x = qm_micro_get(p, a, i) - max;
    const int64_t weight = -x > qm_micro_radius(p, 5)
                               ? 0
                               : qm_micro_exp(qm_micro_scale(x, p->a), 26);
    qm_micro_put(p, y, i,
                 qm_micro_shift(qm_micro_times(weight, inverse.multiplier),
                                inverse.exponent + 4) +
                     INT16_MIN);
  }
}

QM_MICRO_LINE(qm_micro_log_softmax) {
  int64_t max;
  const int64_t log_sum = qm_micro_log(qm_micro_sum_exps(p, a, &max));
  (void)b;
  for (int32_t i = 0; i < p->size; ++i) {
    const int64_t x = qm_micro_get(p, a, i) - max;
    const int is_lost = -x > qm_micro_radius(p, 5) ||
                        x <= qm_micro_scale(log_sum + INT32_MIN, p->b);
    qm_micro_put(
        p, y, i,
        is_lost ? -128
                : qm_micro_shift(qm_micro_scale(x, p->a) - log_sum, -22) + 127);
  }
}
/* NOLINTEND(google-readability-casting) */
