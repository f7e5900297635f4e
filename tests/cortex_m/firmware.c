/* Runs each model of models.inc on the samples in NAME.in, and writes their
   outputs to NAME.out. It builds for the host, and for QEMU's Cortex-M boards,
   where files go through semihosting. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  size_t bytes, alignment;
} Buffer;

/* The buffers are the inputs, the outputs, and then the arena. */
typedef struct {
  const char* name;
  int (*run)(void** buffers);
  int (*test)(void* arena);
  int inputs, outputs;
  const Buffer* buffers;
} Model;

#include "models.inc"

enum { kGuardByte = 0xA5, kStackWords = 1024 };

#ifdef __arm__
enum { kGuard = 64 };

#define REGISTER(address) (*(volatile uint32_t*)(address))
#define FPU_ACCESS REGISTER(0xE000ED88)
#define TICK_CONTROL REGISTER(0xE000E010)
#define TICK_RELOAD REGISTER(0xE000E014)
#define TICK_VALUE REGISTER(0xE000E018)

extern char bss_start[], end[], stack_top[];
void initialise_monitor_handles(void);
int main(void);
void _fini(void) {}

void reset(void) {
  FPU_ACCESS |= 0xF << 20;
  memset(bss_start, 0, (size_t)(end - bss_start));
  initialise_monitor_handles();
  TICK_RELOAD = 0xFFFFFF;
  TICK_CONTROL = 5;
  exit(main());
}

static void fault(void) {
  puts("the processor faulted");
  exit(1);
}

__attribute__((section(".vectors"), used)) static const struct {
  void* stack;
  void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};

static int measure(const Model* model, void** buffers, long* ticks,
                   long* stack) {
  volatile uint32_t* top;
  __asm__ volatile("mov %0, sp" : "=r"(top));
  for (int i = 1; i <= kStackWords; ++i) top[-i] = 0xDEADBEEF;
  const uint32_t start = TICK_VALUE;
  const int status = model->run(buffers);
  *ticks = (start - TICK_VALUE) & 0xFFFFFF;
  int used = kStackWords;
  while (used > 0 && top[-used] == 0xDEADBEEF) --used;
  *stack = 4 * used;
  return status;
}
#else
/* The sanitizer guards the buffers, against reads too. */
enum { kGuard = 0 };

static int measure(const Model* model, void** buffers, long* ticks,
                   long* stack) {
  *ticks = *stack = 0;
  return model->run(buffers);
}
#endif

static void require(int condition, const Model* model, const char* problem) {
  if (condition) return;
  printf("%s: %s\n", model->name, problem);
  exit(1);
}

static FILE* open_file(const Model* model, const char* suffix,
                       const char* mode) {
  char path[128];
  snprintf(path, sizeof path, "%s.%s", model->name, suffix);
  FILE* file = fopen(path, mode);
  require(file != NULL, model, "cannot open a file");
  return file;
}

/* A buffer starts this far into its block: aligned, but no more than it asks.
 */
static size_t lead_of(const Buffer* buffer) {
  return kGuard + buffer->alignment;
}

static void run_samples(const Model* model) {
  const int count = model->inputs + model->outputs + 1;
  void* buffers[count];
  FILE* in = open_file(model, "in", "rb");
  FILE* out = open_file(model, "out", "wb");
  int status = 0;
  long ticks = 0, stack = 0;
  for (int samples = fgetc(in); samples > 0 && status == 0; --samples) {
    for (int i = 0; i < count; ++i) {
      const Buffer* buffer = &model->buffers[i];
      uint8_t* block = malloc(lead_of(buffer) + buffer->bytes + kGuard);
      require(block != NULL, model, "out of memory");
      memset(block, kGuardByte, lead_of(buffer) + buffer->bytes + kGuard);
      uint8_t* data = buffers[i] = block + lead_of(buffer);
      if (i < model->inputs) {
        require(fread(data, 1, buffer->bytes, in) == buffer->bytes, model,
                "the input is short");
      } else {
        for (size_t k = 0; k < buffer->bytes; ++k) data[k] = (uint8_t)rand();
      }
    }
    status = measure(model, buffers, &ticks, &stack);
    if (status == 0 && samples == 1) status = model->test(buffers[count - 1]);
    for (int i = 0; i < count; ++i) {
      const Buffer* buffer = &model->buffers[i];
      uint8_t* data = buffers[i];
      for (int k = 0; k < kGuard; ++k) {
        require(
            data[-1 - k] == kGuardByte && data[buffer->bytes + k] == kGuardByte,
            model, "it wrote outside a buffer");
      }
      if (i >= model->inputs && i < count - 1) {
        fwrite(data, 1, buffer->bytes, out);
      }
      free(data - lead_of(buffer));
    }
  }
  fclose(in);
  fclose(out);
  printf("%s %d %ld %ld\n", model->name, status, ticks, stack);
}

int main(void) {
  for (size_t i = 0; i < sizeof models / sizeof *models; ++i) {
    run_samples(&models[i]);
  }
  return 0;
}
