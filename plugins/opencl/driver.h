#ifndef QMILL_PLUGINS_OPENCL_DRIVER_H_
#define QMILL_PLUGINS_OPENCL_DRIVER_H_

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>

#include "qmill/ir/status.h"

// OpenCL's objects, with statuses and owners.
namespace qmill::opencl {

template <typename Object, cl_int (*Release)(Object)>
struct Releaser {
  void operator()(Object object) const { Release(object); }
};
template <typename Object, cl_int (*Release)(Object)>
using Owned =
    std::unique_ptr<std::remove_pointer_t<Object>, Releaser<Object, Release>>;

using Context = Owned<cl_context, clReleaseContext>;
using Queue = Owned<cl_command_queue, clReleaseCommandQueue>;
using Memory = Owned<cl_mem, clReleaseMemObject>;
using Binary = Owned<cl_program, clReleaseProgram>;
using Function = Owned<cl_kernel, clReleaseKernel>;

// `call` is the function that gave the code.
absl::Status Check(cl_int code, const char* call);

struct Processor {
  // The first whose name holds QMILL_OPENCL_DEVICE. Without that, the first GPU
  // or accelerator that will do, or else any.
  static absl::StatusOr<Processor> Find();

  // The error has the compiler's log.
  absl::StatusOr<Binary> Build(cl_context context,
                               const std::string& source) const;

  cl_device_id id = nullptr;
  std::string name;
  int64_t largest_buffer = 0;
  int64_t memory = 0;
  // Along the first dimension.
  size_t largest_group = 0;
  // Whether it can round a quotient of floats as IEEE 754 does.
  bool divides_exactly = false;
};

}  // namespace qmill::opencl

#endif  // QMILL_PLUGINS_OPENCL_DRIVER_H_
