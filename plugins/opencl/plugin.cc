// The device `opencl`: a region's weights and arena stay there, and a run
// copies only its inputs and results.

#include "qmill/ir/plugin.h"

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

#include "driver.h"
#include "program.h"
#include "qmill/backends/device.h"
#include "qmill/backends/version.h"

namespace qmill::opencl {
namespace {

// Kernels index with 32 bits, and round their items up to whole groups.
constexpr int64_t kLargestBuffer = INT32_MAX - (1 << 16);
constexpr size_t kLargestGroup = 64;
// Smaller groups are worth it to have so many.
constexpr size_t kFewestGroups = 8;

class Region : public LoadedRegion {
 public:
  explicit Region(Program program) : program_(std::move(program)) {}

  absl::Status Load(const Processor& processor) {
    cl_int code = CL_SUCCESS;
    context_.reset(
        clCreateContext(nullptr, 1, &processor.id, nullptr, nullptr, &code));
    QMILL_RETURN_IF_ERROR(Check(code, "clCreateContext"));
    queue_.reset(clCreateCommandQueue(context_.get(), processor.id, 0, &code));
    QMILL_RETURN_IF_ERROR(Check(code, "clCreateCommandQueue"));
    arena_.reset(clCreateBuffer(context_.get(), CL_MEM_READ_WRITE,
                                program_.arena_bytes, nullptr, &code));
    QMILL_RETURN_IF_ERROR(Check(code, "clCreateBuffer"));
    std::string constants = std::move(program_.constants);
    constants_.reset(clCreateBuffer(context_.get(),
                                    CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR,
                                    constants.size(), constants.data(), &code));
    QMILL_RETURN_IF_ERROR(Check(code, "clCreateBuffer"));
    if (program_.launches.empty()) return absl::OkStatus();
    QMILL_ASSIGN_OR_RETURN(binary_,
                           processor.Build(context_.get(), program_.source));
    for (const Launch& launch : program_.launches)
      QMILL_RETURN_IF_ERROR(Prepare(processor, launch));
    return absl::OkStatus();
  }

  absl::Status Run(Inputs inputs, Outputs outputs) override {
    failed_ = 0;
    absl::Status status = Enqueue(inputs, outputs);
    // Even after an error, as the queue may still use the caller's memory.
    status.Update(Check(clFinish(queue_.get()), "clFinish"));
    QMILL_REQUIRE(!status.ok() || failed_ == 0, "an index is outside its axis");
    return status;
  }

  // Later steps have written over the operands, which changes no time.
  absl::StatusOr<std::vector<StepTime>> Profile() override {
    using Clock = std::chrono::steady_clock;
    std::vector<StepTime> steps;
    for (size_t i = 0; i < steps_.size(); ++i) {
      Floats times(9);
      for (double& time : times) {
        const Clock::time_point start = Clock::now();
        QMILL_RETURN_IF_ERROR(Start(steps_[i]));
        QMILL_RETURN_IF_ERROR(Check(clFinish(queue_.get()), "clFinish"));
        time = std::chrono::duration<double, std::milli>(Clock::now() - start)
                   .count();
      }
      std::ranges::sort(times);
      steps.emplace_back(program_.launches[i].step).median_ms =
          times[times.size() / 2];
    }
    return steps;
  }

 private:
  struct Step {
    Function function;
    size_t items;
    size_t group;
  };

  absl::Status Prepare(const Processor& processor, const Launch& launch) {
    cl_int code = CL_SUCCESS;
    Function function(
        clCreateKernel(binary_.get(), launch.kernel.c_str(), &code));
    QMILL_RETURN_IF_ERROR(Check(code, "clCreateKernel"));
    const cl_mem buffers[] = {arena_.get(), constants_.get()};
    for (const cl_uint i : {0, 1})
      QMILL_RETURN_IF_ERROR(
          Check(clSetKernelArg(function.get(), i, sizeof(cl_mem),
                               static_cast<const void*>(&buffers[i])),
                "clSetKernelArg"));
    QMILL_RETURN_IF_ERROR(
        Check(clSetKernelArg(function.get(), 2, sizeof(launch.offsets),
                             &launch.offsets),
              "clSetKernelArg"));
    size_t most = 1;
    QMILL_RETURN_IF_ERROR(
        Check(clGetKernelWorkGroupInfo(function.get(), processor.id,
                                       CL_KERNEL_WORK_GROUP_SIZE, sizeof(most),
                                       &most, nullptr),
              "clGetKernelWorkGroupInfo"));
    const size_t items = launch.items;
    size_t group = kLargestGroup;
    while (group > 1 && group > std::min({most, processor.largest_group,
                                          items / kFewestGroups}))
      group /= 2;
    steps_.push_back(
        {std::move(function), (items + group - 1) / group * group, group});
    return absl::OkStatus();
  }

  absl::Status Start(const Step& step) const {
    return Check(
        clEnqueueNDRangeKernel(queue_.get(), step.function.get(), 1, nullptr,
                               &step.items, &step.group, 0, nullptr, nullptr),
        "clEnqueueNDRangeKernel");
  }

  absl::Status Write(int64_t offset, const void* data, int64_t bytes) const {
    if (bytes == 0) return absl::OkStatus();
    return Check(clEnqueueWriteBuffer(queue_.get(), arena_.get(), CL_FALSE,
                                      offset, bytes, data, 0, nullptr, nullptr),
                 "clEnqueueWriteBuffer");
  }

  // A read that blocks is what reports that an earlier command failed.
  absl::Status Read(int64_t offset, void* data, int64_t bytes) const {
    if (bytes == 0) return absl::OkStatus();
    return Check(clEnqueueReadBuffer(queue_.get(), arena_.get(), CL_TRUE,
                                     offset, bytes, data, 0, nullptr, nullptr),
                 "clEnqueueReadBuffer");
  }

  absl::Status Enqueue(Inputs inputs, Outputs outputs) {
    const int64_t flag_bytes = program_.can_fail ? sizeof(failed_) : 0;
    QMILL_RETURN_IF_ERROR(Write(0, &failed_, flag_bytes));
    for (size_t i = 0; i < inputs.size(); ++i)
      QMILL_RETURN_IF_ERROR(Write(program_.inputs[i], inputs[i].data(),
                                  inputs[i].type().bytes()));
    for (const Step& step : steps_) QMILL_RETURN_IF_ERROR(Start(step));
    for (size_t i = 0; i < outputs.size(); ++i)
      QMILL_RETURN_IF_ERROR(Read(program_.outputs[i], outputs[i].mutable_data(),
                                 outputs[i].type().bytes()));
    return Read(0, &failed_, flag_bytes);
  }

  Program program_;
  Context context_;
  Queue queue_;
  Memory arena_;
  Memory constants_;
  Binary binary_;
  std::vector<Step> steps_;
  cl_int failed_ = 0;
};

absl::StatusOr<std::unique_ptr<LoadedRegion>> Load(const Node& region) {
  QMILL_ASSIGN_OR_RETURN(const Processor processor, Processor::Find());
  QMILL_ASSIGN_OR_RETURN(
      Program program, Program::Of(region.graph(), processor.divides_exactly));
  const int64_t constants = std::ssize(program.constants);
  const int64_t largest = std::min(processor.largest_buffer, kLargestBuffer);
  if (std::max(program.arena_bytes, constants) > largest ||
      program.arena_bytes + constants > processor.memory) {
    return Refusal("it needs buffers of ", program.arena_bytes, " and ",
                   constants, " bytes, and '", processor.name, "' has ",
                   processor.memory, " in buffers of up to ", largest);
  }
  auto loaded = std::make_unique<Region>(std::move(program));
  QMILL_RETURN_IF_ERROR(loaded->Load(processor));
  return loaded;
}

absl::Status Register(Registrar& registrar) {
  registrar.Add(DeviceDef{
      .name = "opencl",
      .summary =
          "A GPU, or any other OpenCL 1.2 device, for regions of mla and ev",
      .backends = {"mla", "ev"},
      .available = [] { return Processor::Find().status(); },
      .load = Load});
  return absl::OkStatus();
}

}  // namespace
}  // namespace qmill::opencl

QMILL_PLUGIN("opencl", "0.1.0", qmill::opencl::Register,
             qmill::kBackendsLibrary)
