#include "driver.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace qmill::opencl {
namespace {

constexpr size_t kLongestLog = 1000;

// `get` is one of OpenCL's functions that first tell the size of a value.
template <typename Element, typename Get, typename... Keys>
std::vector<Element> ListOf(Get get, Keys... keys) {
  size_t bytes = 0;
  if (get(keys..., 0, nullptr, &bytes) != CL_SUCCESS) bytes = 0;
  // With a zero after it, which also stands for an answer that failed.
  std::vector<Element> list(bytes / sizeof(Element) + 1);
  if (bytes > 0) get(keys..., bytes, list.data(), nullptr);
  return list;
}

template <typename Value>
Value Ask(cl_device_id device, cl_device_info key) {
  return ListOf<Value>(clGetDeviceInfo, device, key)[0];
}

std::string AskText(cl_device_id device, cl_device_info key) {
  return ListOf<char>(clGetDeviceInfo, device, key).data();
}

std::vector<cl_device_id> AllDevices() {
  cl_uint count = 0;
  if (clGetPlatformIDs(0, nullptr, &count) != CL_SUCCESS || count == 0)
    return {};
  std::vector<cl_platform_id> platforms(count);
  if (clGetPlatformIDs(count, platforms.data(), nullptr) != CL_SUCCESS)
    return {};
  std::vector<cl_device_id> devices;
  for (cl_platform_id platform : platforms) {
    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count) !=
        CL_SUCCESS)
      continue;
    std::vector<cl_device_id> own(count);
    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, count, own.data(),
                       nullptr) == CL_SUCCESS)
      devices.insert(devices.end(), own.begin(), own.end());
  }
  return devices;
}

absl::Status CheckSuits(cl_device_id device) {
  QMILL_REQUIRE(Ask<cl_bool>(device, CL_DEVICE_AVAILABLE) == CL_TRUE,
                "is not available");
  QMILL_REQUIRE(Ask<cl_bool>(device, CL_DEVICE_COMPILER_AVAILABLE) == CL_TRUE,
                "has no compiler");
  QMILL_REQUIRE(AskText(device, CL_DEVICE_OPENCL_C_VERSION) >= "OpenCL C 1.2",
                "lacks OpenCL C 1.2");
  QMILL_REQUIRE(Ask<cl_bool>(device, CL_DEVICE_ENDIAN_LITTLE) == CL_TRUE,
                "is big-endian");
  // Only the embedded profile may leave them out.
  QMILL_REQUIRE(AskText(device, CL_DEVICE_PROFILE) == "FULL_PROFILE" ||
                    absl::StrContains(AskText(device, CL_DEVICE_EXTENSIONS),
                                      "cles_khr_int64"),
                "has no 64-bit integers");
  return absl::OkStatus();
}

}  // namespace

absl::Status Check(cl_int code, const char* call) {
  if (code == CL_SUCCESS) return absl::OkStatus();
  const std::string what =
      absl::StrCat(call, " failed with OpenCL error ", code);
  if (code == CL_OUT_OF_RESOURCES || code == CL_OUT_OF_HOST_MEMORY ||
      code == CL_MEM_OBJECT_ALLOCATION_FAILURE)
    return absl::ResourceExhaustedError(what + ": out of memory or resources");
  return absl::InternalError(what);
}

absl::StatusOr<Processor> Processor::Find() {
  const std::vector<cl_device_id> all = AllDevices();
  QMILL_REQUIRE(!all.empty(),
                "no OpenCL driver has a device; on Debian, pocl-opencl-icd "
                "runs on the CPU");
  std::vector<cl_device_id> devices;
  for (const bool wants_cpu : {false, true}) {
    std::ranges::copy_if(
        all, std::back_inserter(devices), [&](cl_device_id device) {
          return ((Ask<cl_device_type>(device, CL_DEVICE_TYPE) &
                   CL_DEVICE_TYPE_CPU) != 0) == wants_cpu;
        });
  }
  const std::string wanted = absl::AsciiStrToLower(
      absl::NullSafeStringView(std::getenv("QMILL_OPENCL_DEVICE")));
  std::vector<std::string> reasons;
  for (cl_device_id device : devices) {
    const std::string name = AskText(device, CL_DEVICE_NAME);
    const absl::Status suits =
        absl::StrContains(absl::AsciiStrToLower(name), wanted)
            ? CheckSuits(device)
            : Invalid("does not match QMILL_OPENCL_DEVICE");
    if (!suits.ok()) {
      reasons.push_back(absl::StrCat("'", name, "' ", suits.message()));
      continue;
    }
    return Processor{
        .id = device,
        .name = name,
        .largest_buffer = static_cast<int64_t>(
            Ask<cl_ulong>(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE)),
        .memory = static_cast<int64_t>(
            Ask<cl_ulong>(device, CL_DEVICE_GLOBAL_MEM_SIZE)),
        .largest_group = Ask<size_t>(device, CL_DEVICE_MAX_WORK_ITEM_SIZES),
        .divides_exactly =
            (Ask<cl_device_fp_config>(device, CL_DEVICE_SINGLE_FP_CONFIG) &
             CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0};
  }
  return Invalid(absl::StrJoin(reasons, "; "));
}

absl::StatusOr<Binary> Processor::Build(cl_context context,
                                        const std::string& source) const {
  const char* text = source.c_str();
  cl_int code = CL_SUCCESS;
  Binary binary(clCreateProgramWithSource(context, 1, &text, nullptr, &code));
  QMILL_RETURN_IF_ERROR(Check(code, "clCreateProgramWithSource"));
  const std::string flags = absl::StrCat(
      "-cl-std=CL1.2 -w",
      divides_exactly ? " -cl-fp32-correctly-rounded-divide-sqrt" : "");
  code = clBuildProgram(binary.get(), 1, &id, flags.c_str(), nullptr, nullptr);
  if (code == CL_SUCCESS) return binary;
  const std::string log = ListOf<char>(clGetProgramBuildInfo, binary.get(), id,
                                       CL_PROGRAM_BUILD_LOG)
                              .data();
  return absl::InternalError(absl::StrCat(
      "'", name, "' cannot build its kernels (OpenCL error ", code,
      "): ", absl::StrReplaceAll(log.substr(0, kLongestLog), {{"\n", " "}})));
}

}  // namespace qmill::opencl
