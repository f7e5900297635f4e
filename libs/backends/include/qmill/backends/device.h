#ifndef QMILL_BACKENDS_DEVICE_H_
#define QMILL_BACKENDS_DEVICE_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "qmill/backends/backend.h"
#include "qmill/ir/facets.h"
#include "qmill/ir/findings.h"

namespace qmill {

// A region on a device. One thread calls it at a time, and destroying it frees
// all that it holds, after a failure too.
class QMILL_API LoadedRegion {
 public:
  virtual ~LoadedRegion() = default;

  // `outputs` are allocated. Integers must be the reference evaluator's.
  virtual absl::Status Run(Inputs inputs, Outputs outputs) = 0;
  // Optional: the time of each of its own steps, on the last run's inputs.
  virtual absl::StatusOr<std::vector<StepTime>> Profile() {
    return std::vector<StepTime>();
  }
};

// What runs the regions of some backends, for Registrar::Add.
struct DeviceDef {
  static constexpr char kKey[] = "device/1";

  std::string name;
  std::string summary;
  std::vector<std::string> backends;
  // Optional: OK, or why it cannot be used on this machine.
  std::function<absl::Status()> available;
  // A Refusal leaves the region to the host. The node outlives the result.
  std::function<absl::StatusOr<std::unique_ptr<LoadedRegion>>(
      const Node& region)>
      load;
};

// What its backend compiled a region to. It may be empty.
inline absl::string_view ProgramOf(const Node& region) {
  return region.TensorAttr("program").bytes();
}

// The same device, but the host repeats each run of a region, and a result that
// differs is an error with the code kDataLoss.
QMILL_API DeviceDef CheckedAgainstHost(DeviceDef device);

// One element of a result, in OpenCL C 1.2.
struct ElementCode {
  // Statements that return element `i`. X0(j), X1(j)... are elements of the
  // operands, and TABLE[j] of `table`. Integers go through any output stage.
  std::string body;
  Tensor table = {};
  // Whether it reads each element of its operands about once, so that they can
  // be computed on the way.
  bool reads_once = false;
};

// The facet that gives the device `opencl` an operator.
struct EmitOpenCl {
  static constexpr char kKey[] = "emit_opencl/1";
  std::function<absl::StatusOr<ElementCode>(const Node&)> emit;
};

}  // namespace qmill

#endif  // QMILL_BACKENDS_DEVICE_H_
