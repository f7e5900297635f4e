typedef struct {
  int32_t input, output, kernel, stride, dilation, pad;
} qm_axis;

typedef struct {
  qm_type type;
  int32_t batch, channels;
  qm_axis rows, columns;
} qm_window;

/* The taps of one output that miss the padding: `count` of them from `first`
   on, which reads the input at `source`. */
typedef struct {
  int32_t first, count, source;
} qm_taps;

QM_KERNEL int qm_is_padded(const qm_axis* a) {
  return a->pad > 0 ||
         (a->output - 1) * a->stride + (a->kernel - 1) * a->dilation >=
             a->input;
}

QM_KERNEL qm_taps qm_taps_at(const qm_axis* a, int32_t output) {
  const int32_t start = output * a->stride - a->pad;
  qm_taps taps = {0, a->kernel, start};
  if (qm_is_padded(a)) {
    const int32_t end = (a->input - start + a->dilation - 1) / a->dilation;
    taps.first = start < 0 ? (a->dilation - 1 - start) / a->dilation : 0;
    taps.count = qm_max(qm_min(end, a->kernel) - taps.first, 0);
    taps.source = taps.count > 0 ? start + taps.first * a->dilation : 0;
  }
  return taps;
}

/* The index of a pixel's first channel in the input. */
QM_KERNEL int32_t qm_source(const qm_window* w, int32_t image, int32_t row,
                            int32_t column) {
  return ((image * w->rows.input + row) * w->columns.input + column) *
         w->channels;
}

/* The same for a tap, counted from the first that misses the padding. */
QM_KERNEL int32_t qm_tap_offset(const qm_window* w, int32_t row,
                                int32_t column) {
  return qm_source(w, 0, row * w->rows.dilation, column * w->columns.dilation);
}

QM_KERNEL int32_t qm_pixels(const qm_window* w) {
  return w->batch * w->rows.output * w->columns.output;
}

typedef struct {
  int32_t image, row, column;
} qm_place;

QM_KERNEL qm_place qm_place_of(const qm_window* w, int32_t pixel) {
  const uint32_t line = w->batch * w->rows.output == 1
                            ? 0
                            : (uint32_t)pixel / (uint32_t)w->columns.output;
  const uint32_t image = w->batch == 1 ? 0 : line / (uint32_t)w->rows.output;
  const qm_place place = {(int32_t)image,
                          (int32_t)line - (int32_t)image * w->rows.output,
                          pixel - (int32_t)line * w->columns.output};
  return place;
}
