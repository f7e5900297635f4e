#ifndef QMILL_BACKENDS_SESSION_H_
#define QMILL_BACKENDS_SESSION_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "qmill/ir/executor.h"
#include "qmill/ir/findings.h"

namespace qmill {

struct DeviceDef;

// The instruction sets that this build and this CPU share, best first. The
// last is "scalar", which runs each operator's Evaluate facet.
QMILL_API std::vector<std::string> AvailableIsas();

// The inputs that sessions update in place, such as caches, by name. A run that
// is given another tensor for one first copies that into it.
using UpdatedInputs = std::map<std::string, Tensor>;

// A graph with its kernels chosen, weights packed and memory planned. It never
// changes, so any number of sessions and threads may share it.
class QMILL_API HostProgram {
 public:
  virtual ~HostProgram() = default;

  virtual const std::string& isa() const = 0;
  // The memory for the tensors of one session.
  virtual int64_t arena_bytes() const = 0;
  // A session, which owns an arena and its threads. Its runs allocate nothing,
  // unless an operator without a kernel does. 0 threads means one for each
  // core.
  virtual absl::StatusOr<std::unique_ptr<Executor>> NewSession(
      int threads) const = 0;
  // The same, but it uses those among `updated`, and adds the others.
  virtual absl::StatusOr<std::unique_ptr<Executor>> NewSession(
      int threads, UpdatedInputs& /*updated*/) const {
    return NewSession(threads);
  }
  // Times each step on those inputs, in a session of its own, for about that
  // long.
  virtual absl::StatusOr<std::vector<StepTime>> Profile(
      absl::Span<const Tensor> /*inputs*/, int /*threads*/,
      double /*seconds*/) const {
    return absl::UnimplementedError("this program has no profile");
  }
  // The names of the regions that it runs on a device.
  virtual std::vector<std::string> device_regions() const { return {}; }
};

// Regions run inline, without their backends. An empty `isa` means the one in
// the environment variable QMILL_ISA, or else the best.
QMILL_API absl::StatusOr<std::shared_ptr<const HostProgram>> CompileForHost(
    const Graph& graph, std::string isa = "");

// The same, but the regions that the device takes are loaded on it, and are
// steps at which sessions take turns. `warn` hears of those that it refuses.
QMILL_API absl::StatusOr<std::shared_ptr<const HostProgram>> CompileForDevice(
    const Graph& graph, const DeviceDef& device,
    const std::function<void(absl::string_view)>& warn = nullptr,
    std::string isa = "");

// CompileForHost and NewSession in one step.
QMILL_API absl::StatusOr<std::unique_ptr<Executor>> MakeSession(
    const Graph& graph, int threads = 1);

}  // namespace qmill

#endif  // QMILL_BACKENDS_SESSION_H_
