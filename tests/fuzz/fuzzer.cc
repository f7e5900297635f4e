// A libFuzzer target. A program named fuzz_READER tests that reader.

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <new>

#include "absl/strings/strip.h"
#include "fuzz/readers.h"

namespace {

std::string reader;
thread_local bool in_reader = false;

// No limit lets a small file ask for this much.
constexpr size_t kFaultyBytes = size_t{1} << 30;
// What the limits do allow would make each run slow, so it fails as on a small
// machine.
constexpr size_t kAvailableBytes = size_t{1} << 22;

void* Allocate(size_t bytes, size_t alignment) {
  if (in_reader && bytes > kFaultyBytes) {
    std::fprintf(stderr, "fault: asked for %zu bytes\n", bytes);
    std::abort();
  }
  void* memory = nullptr;
  if ((in_reader && bytes > kAvailableBytes) ||
      posix_memalign(&memory, alignment, bytes) != 0) {
    throw std::bad_alloc();
  }
  return memory;
}

}  // namespace

void* operator new(size_t bytes) {
  return Allocate(bytes, alignof(std::max_align_t));
}
void* operator new(size_t bytes, std::align_val_t alignment) {
  return Allocate(bytes, static_cast<size_t>(alignment));
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t) noexcept {
  std::free(memory);
}
void operator delete(void* memory, size_t, std::align_val_t) noexcept {
  std::free(memory);
}

// The nothrow forms of `new` are still ASan's own.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" const char* __asan_default_options() {
  return "alloc_dealloc_mismatch=0";
}

extern "C" int LLVMFuzzerInitialize(int*, char*** arguments) {
  reader = std::string(absl::StripPrefix(
      std::filesystem::path(**arguments).filename().c_str(), "fuzz_"));
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  in_reader = true;
  const std::string fault = qmill::test::FindFault(reader, {data, size});
  in_reader = false;
  if (fault.empty()) return 0;
  std::fprintf(stderr, "fault: %s\n", fault.c_str());
  std::abort();
}
