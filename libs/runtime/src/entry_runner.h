#ifndef QMILL_RUNTIME_ENTRY_RUNNER_H_
#define QMILL_RUNTIME_ENTRY_RUNNER_H_

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

#include "qmill/backends/device.h"
#include "qmill/backends/session.h"
#include "qmill/ir/states.h"
#include "qmill/runtime/session.h"

namespace qmill {

// A model's programs. The first session that needs one makes it for all.
class Programs {
 public:
  // With `only_states` it computes no other output.
  absl::StatusOr<std::shared_ptr<const HostProgram>> Of(const Graph& entry,
                                                        bool only_states,
                                                        const std::string& isa);

 private:
  std::mutex mutex_;
  std::map<std::tuple<const Graph*, bool, std::string>,
           std::shared_ptr<const HostProgram>>
      made_;
};

// Runs one entry point for a session, on that session's states. All that it is
// given outlives it.
class EntryRunner {
 public:
  // `device` may be null.
  EntryRunner(const Graph& entry, Programs& programs,
              const SessionOptions& options, const DeviceDef* device,
              UpdatedInputs& states);

  // Of the inputs and outputs that are no state.
  const std::vector<Port>& ports() const { return ports_; }
  const std::vector<Port>& output_ports() const { return output_ports_; }
  // The first run does this, if it has not been done.
  absl::Status Prepare(bool only_states);
  // Whether a whole run may read past the end of that input.
  bool ReadsSlack(int64_t position) const {
    return executors_[0] == nullptr ||
           executors_[0]->ReadsSlack(plain_inputs_[position]);
  }
  // Each input has the elements of its port.
  absl::Status Run(absl::Span<const Tensor> inputs, bool only_states);
  absl::Span<const Tensor> outputs() const { return outputs_; }

 private:
  const Graph& entry_;
  Programs& programs_;
  const SessionOptions& options_;
  const DeviceDef* device_;
  UpdatedInputs& shared_states_;
  std::vector<Port> ports_;
  std::vector<Port> output_ports_;
  std::vector<State> states_;
  Ints plain_inputs_;
  Ints plain_outputs_;
  // By `only_states`.
  std::array<std::unique_ptr<Executor>, 2> executors_;
  std::vector<Tensor> all_inputs_;
  std::vector<Tensor> outputs_;
};

}  // namespace qmill

#endif  // QMILL_RUNTIME_ENTRY_RUNNER_H_
