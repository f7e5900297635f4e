/* Rounds to nearest without libm. NaN counts as 0. */
QM_KERNEL int64_t qm_round(float x, int ties_to_even) {
  int32_t whole;
  float rest;
  if (x != x) return 0;
  if (x >= 0x1p31f) return qm_power_of_two(32);
  if (x <= -0x1p31f) return -qm_power_of_two(32);
  whole = (int32_t)x;
  rest = x < 0 ? (float)whole - x : x - (float)whole;
  if (rest < 0.5f || (rest == 0.5f && ties_to_even && whole % 2 == 0)) {
    return whole;
  }
  return x < 0 ? whole - 1 : whole + 1;
}
