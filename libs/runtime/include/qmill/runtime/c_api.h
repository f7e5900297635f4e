#ifndef QMILL_RUNTIME_C_API_H_
#define QMILL_RUNTIME_C_API_H_

// Runs a .qm from C99. Threads may share a model, and a session belongs to one
// thread at a time. Each struct starts with its own size, which the caller
// sets, so that later releases can add fields.

#include <stddef.h>
#include <stdint.h>

#include "qmill/ir/api.h"

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN(readability-identifier-naming,performance-enum-size): it is C.

typedef struct qmill_model qmill_model;
typedef struct qmill_session qmill_session;

typedef enum qmill_status {
  QMILL_OK = 0,
  QMILL_INVALID = 1,
  QMILL_OUT_OF_MEMORY = 2,
  QMILL_FAILED = 3
} qmill_status;

// Why this thread's last failed call failed. Valid until the next one does.
QMILL_API const char* qmill_error(void);

// Bool and int4 take one byte an element, and int48 takes eight.
typedef int32_t qmill_type;
enum {
  QMILL_BOOL,
  QMILL_INT4,
  QMILL_INT8,
  QMILL_UINT8,
  QMILL_INT16,
  QMILL_INT32,
  QMILL_INT48,
  QMILL_INT64,
  QMILL_FLOAT16,
  QMILL_BFLOAT16,
  QMILL_FLOAT32
};

typedef struct qmill_model_options {
  size_t size;
  // From qmill_installed_plugins(), or null for a model that needs none.
  const struct qmill_plugin_loader* plugins;
} qmill_model_options;

// Options may be null. On a failure, `*model` is null.
QMILL_API qmill_status qmill_model_load(const char* path,
                                        const qmill_model_options* options,
                                        qmill_model** model);
// The bytes are not needed afterward.
QMILL_API qmill_status
qmill_model_from_bytes(const void* bytes, size_t count,
                       const qmill_model_options* options, qmill_model** model);
// Its sessions stay usable. It takes null.
QMILL_API void qmill_model_free(qmill_model* model);

// A model may have several entry points, such as "sequence=32". A session picks
// among those that differ only in sizes, and the calls on ports are of the
// first.
QMILL_API size_t qmill_model_entry_count(const qmill_model* model);
// It lasts as long as the model. Null if there is no such entry point.
QMILL_API const char* qmill_model_entry_name(const qmill_model* model,
                                             size_t position);
// A model of one alone, which shares its weights, and is freed as any other.
QMILL_API qmill_status qmill_model_entry(const qmill_model* model,
                                         const char* name, qmill_model** entry);

// An input or an output that is no state. The pointers last as long as the
// model.
typedef struct qmill_port {
  size_t size;
  const char* name;
  qmill_type type;
  size_t rank;
  const int64_t* shape;
  size_t elements;
  size_t bytes;
  // real = scale * (stored - zero_point). There are none of these, one, or one
  // for each index along `axis`.
  size_t scale_count;
  const double* scales;
  const int64_t* zero_points;
  int64_t axis;
} qmill_port;

QMILL_API size_t qmill_model_input_count(const qmill_model* model);
QMILL_API size_t qmill_model_output_count(const qmill_model* model);
QMILL_API qmill_status qmill_model_input(const qmill_model* model,
                                         size_t position, qmill_port* port);
QMILL_API qmill_status qmill_model_output(const qmill_model* model,
                                          size_t position, qmill_port* port);
QMILL_API qmill_status qmill_model_find_input(const qmill_model* model,
                                              const char* name,
                                              size_t* position);
QMILL_API qmill_status qmill_model_find_output(const qmill_model* model,
                                               const char* name,
                                               size_t* position);

typedef struct qmill_session_options {
  size_t size;
  // For one run. 0 means 1, and -1 one for each core.
  int threads;
  // A SIMD path, or null for the best.
  const char* isa;
  // Unless it is 0, inputs are padded with zeros to the smallest entry point
  // that holds them.
  int pads;
  // Where to run regions, or null for the host. The model must have been loaded
  // with `plugins`.
  const char* device;
} qmill_session_options;

// Options may be null. On a failure, `*session` is null.
QMILL_API qmill_status qmill_session_open(const qmill_model* model,
                                          const qmill_session_options* options,
                                          qmill_session** session);
// Frees it, and sets `*session` to null, which every call refuses.
QMILL_API void qmill_session_close(qmill_session** session);

// Copies `bytes` bytes, which must be all the input's elements. Floats are
// rounded to a quantized input.
QMILL_API qmill_status qmill_session_set_input(qmill_session* session,
                                               size_t position, qmill_type type,
                                               const void* data, size_t bytes);

// The same for any shape that the model takes: that of another entry point, or
// any number of a decoder's tokens.
QMILL_API qmill_status qmill_session_set_shaped_input(
    qmill_session* session, size_t position, qmill_type type, const void* data,
    const int64_t* shape, size_t rank);

#define QMILL_SLACK 64

// Each run reads `data` itself, until the input is set again. It has the
// input's own type, and `capacity` is at least its bytes plus QMILL_SLACK.
QMILL_API qmill_status qmill_session_borrow_input(qmill_session* session,
                                                  size_t position,
                                                  qmill_type type,
                                                  const void* data,
                                                  size_t capacity);

QMILL_API qmill_status qmill_session_run(qmill_session* session);
// Moves the states on as a run does, but saves the work of the outputs.
QMILL_API qmill_status qmill_session_feed(qmill_session* session);

// Puts the states back as they were before the first run.
QMILL_API qmill_status qmill_session_reset(qmill_session* session);
// Points at the states as bytes, which last until the next such call. Any
// session of the same model can restore them.
QMILL_API qmill_status qmill_session_save_state(qmill_session* session,
                                                const void** data,
                                                size_t* bytes);
QMILL_API qmill_status qmill_session_restore_state(qmill_session* session,
                                                   const void* data,
                                                   size_t bytes);

// An output as the last run gave it. The pointers last until the next.
QMILL_API qmill_status qmill_session_output(const qmill_session* session,
                                            size_t position, qmill_port* port);

// Copies an output into exactly `bytes` bytes, in its own type, or as the real
// values that it stands for in QMILL_FLOAT32.
QMILL_API qmill_status qmill_session_get_output(const qmill_session* session,
                                                size_t position,
                                                qmill_type type, void* data,
                                                size_t bytes);
// Points at an output's own elements, which last until the next run.
QMILL_API qmill_status qmill_session_borrow_output(const qmill_session* session,
                                                   size_t position,
                                                   const void** data);

// NOLINTEND(readability-identifier-naming,performance-enum-size)

#ifdef __cplusplus
}
#endif

#endif  // QMILL_RUNTIME_C_API_H_
