typedef enum { QM_RESCALE, QM_CLIP, QM_LOOK_UP, QM_INTERPOLATE } qm_function;

/* A function of each of `count` elements, less `zero`. */
typedef struct {
  qm_function function;
  qm_type type, table_type;
  int32_t count, zero;
  /* The bounds of a clip. A rescale first multiplies by `high`. */
  int32_t low, high;
  qm_stage stage;
} qm_mapping;

QM_KERNEL int32_t qm_mapped(const qm_mapping* m, const void* table, int32_t x) {
  const int16_t* entries = (const int16_t*)table;
  if (m->function == QM_RESCALE) return x * m->high;
  if (m->function == QM_CLIP) return qm_min(qm_max(x, m->low), m->high);
  if (m->function == QM_LOOK_UP) return qm_load(m->table_type, table, x);
  return entries[x >> 7] * (128 - (x & 127)) +
         entries[(x >> 7) + 1] * (x & 127);
}

#ifdef QM_HELIUM
QM_KERNEL int32x4_t qm_gather(qm_type type, const void* table, int32x4_t at) {
  const uint32x4_t offsets = vreinterpretq_u32_s32(at);
  if (type == QM_INT8) {
    return vldrbq_gather_offset_s32((const int8_t*)table, offsets);
  }
  if (type == QM_INT16) {
    return vldrhq_gather_shifted_offset_s32((const int16_t*)table, offsets);
  }
  if (type == QM_INT32) {
    return vldrwq_gather_shifted_offset_s32((const int32_t*)table, offsets);
  }
  return vreinterpretq_s32_u32(
      vldrbq_gather_offset_u32((const uint8_t*)table, offsets));
}

QM_KERNEL int32x4_t qm_mapped_vector(const qm_mapping* m, const void* table,
                                     int32x4_t x) {
  int32x4_t before, after;
  if (m->function == QM_RESCALE) return vmulq_n_s32(x, m->high);
  if (m->function == QM_CLIP) {
    return vminq_s32(vmaxq_s32(x, vdupq_n_s32(m->low)), vdupq_n_s32(m->high));
  }
  if (m->function == QM_LOOK_UP) return qm_gather(m->table_type, table, x);
  before = qm_gather(QM_INT16, table, vshrq_n_s32(x, 7));
  after = qm_gather(QM_INT16, (const int16_t*)table + 1, vshrq_n_s32(x, 7));
  return vaddq_s32(
      vshlq_n_s32(before, 7),
      vmulq_s32(vsubq_s32(after, before), vandq_s32(x, vdupq_n_s32(127))));
}
#endif

/* With a ratio for each channel, the elements are a pixel. */
QM_KERNEL void qm_map(const qm_mapping* m, const void* table,
                      const int32_t* ratios, const void* x, void* y) {
  int32_t done = 0;
#ifdef QM_HELIUM
  if (qm_has_vector_form(&m->stage)) done = m->count - m->count % 4;
  for (int32_t i = 0; i < done; i += 4) {
    const int32x4_t values =
        vsubq_n_s32(qm_load_vector(m->type, x, i), m->zero);
    qm_put_vector(&m->stage, ratios, i, qm_mapped_vector(m, table, values), y,
                  i);
  }
#endif
  for (int32_t i = done; i < m->count; ++i) {
    const int32_t value = qm_load(m->type, x, i) - m->zero;
    qm_put(&m->stage, ratios, i, qm_mapped(m, table, value), y, i);
  }
}
