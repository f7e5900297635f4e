QM_KERNEL int32_t qm_average(int32_t sum, int32_t count) {
  return (sum + (sum < 0 ? -count : count) / 2) / count;
}

/* Padding does not count, and a window of padding alone gives 0. */
QM_KERNEL void qm_pool(const qm_window* w, int average, const void* x,
                       void* y) {
  for (int32_t pixel = 0; pixel < qm_pixels(w); ++pixel) {
    const qm_place at = qm_place_of(w, pixel);
    const qm_taps rows = qm_taps_at(&w->rows, at.row);
    const qm_taps columns = qm_taps_at(&w->columns, at.column);
    const int32_t count = rows.count * columns.count;
    const int32_t first = qm_source(w, at.image, rows.source, columns.source);
    int32_t done = 0;
#ifdef QM_HELIUM
    done = w->channels - w->channels % 4;
    for (int32_t c = 0; c < done; c += 4) {
      int32x4_t result = vdupq_n_s32(average || count == 0 ? 0 : INT32_MIN);
      for (int32_t i = 0; i < rows.count; ++i) {
        for (int32_t j = 0; j < columns.count; ++j) {
          const int32x4_t values =
              qm_load_vector(w->type, x, first + qm_tap_offset(w, i, j) + c);
          result =
              average ? vaddq_s32(result, values) : vmaxq_s32(result, values);
        }
      }
      if (average && count > 0) {
        const int32x4_t averages = {
            qm_average(result[0], count), qm_average(result[1], count),
            qm_average(result[2], count), qm_average(result[3], count)};
        result = averages;
      }
      qm_store_vector(w->type, y, pixel * w->channels + c, result);
    }
#endif
    for (int32_t c = done; c < w->channels; ++c) {
      int32_t result = average || count == 0 ? 0 : INT32_MIN;
      for (int32_t i = 0; i < rows.count; ++i) {
        for (int32_t j = 0; j < columns.count; ++j) {
          const int32_t value =
              qm_load(w->type, x, first + qm_tap_offset(w, i, j) + c);
          result = average ? result + value : qm_max(result, value);
        }
      }
      if (average && count > 0) result = qm_average(result, count);
      qm_store(w->type, y, pixel * w->channels + c, result);
    }
  }
}
