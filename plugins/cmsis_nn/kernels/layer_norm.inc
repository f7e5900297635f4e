QM_LAYER int64_t qm_square_root_down(int64_t x) {
  int64_t root = 0;
  for (int64_t bit = qm_power_of_two(30); bit > 0; bit >>= 1) {
    if ((root + bit) * (root + bit) <= x) root += bit;
  }
  return root;
}

/* One row. It works on n times each deviation, which is a whole number. */
QM_KERNEL void qm_layer_norm(qm_type type, int32_t n, int64_t epsilon,
                             const qm_stage* stage, const void* x,
                             const int32_t* gain, const int32_t* bias,
                             const int32_t* ratios, void* y) {
  int64_t sum = 0, squares = 0, variance, deviation;
  int32_t shift;
  for (int32_t i = 0; i < n; ++i) {
    sum += qm_load(type, x, i);
    squares += qm_load(type, x, i) * qm_load(type, x, i);
  }
  variance = qm_clamp64(n * squares - sum * sum + epsilon, 1, INT64_MAX);
  shift = (61 - qm_bit_width(variance)) / 2;
  deviation = qm_square_root_down(variance << 2 * shift);
  for (int32_t i = 0; i < n; ++i) {
    const int64_t normalized = qm_divide_ties_away(
        (n * qm_load(type, x, i) - sum) * qm_power_of_two(shift + 16),
        deviation);
    qm_put(stage, ratios, i,
           (int32_t)(qm_single_round(normalized, gain[i], 16) + bias[i]), y, i);
  }
}
