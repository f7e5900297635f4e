#include "entry_runner.h"

#include "qmill/ir/rewriter.h"

namespace qmill {
namespace {

// Its outputs are the states, in their order.
absl::StatusOr<Graph> OnlyStates(const Graph& entry) {
  const auto keep = [&](NamedNodes& outputs, GraphBuilder&) {
    NamedNodes kept;
    for (const State& state : StatesOf(entry))
      kept.push_back(outputs[state.output]);
    outputs = std::move(kept);
    return absl::OkStatus();
  };
  return Rebuild(entry, {.outputs = keep});
}

}  // namespace

absl::StatusOr<std::shared_ptr<const HostProgram>> Programs::Of(
    const Graph& entry, bool only_states, const std::string& isa) {
  const std::lock_guard lock(mutex_);
  auto& program = made_[{&entry, only_states, isa}];
  if (program != nullptr) return program;
  if (only_states) {
    QMILL_ASSIGN_OR_RETURN(const Graph cut, OnlyStates(entry));
    QMILL_ASSIGN_OR_RETURN(program, CompileForHost(cut, isa));
  } else {
    QMILL_ASSIGN_OR_RETURN(program, CompileForHost(entry, isa));
  }
  return program;
}

EntryRunner::EntryRunner(const Graph& entry, Programs& programs,
                         const SessionOptions& options, const DeviceDef* device,
                         UpdatedInputs& states)
    : entry_(entry),
      programs_(programs),
      options_(options),
      device_(device),
      shared_states_(states),
      ports_(InputsOf(entry)),
      output_ports_(OutputsOf(entry)),
      states_(StatesOf(entry)),
      plain_inputs_(PlainInputsOf(entry)),
      plain_outputs_(PlainOutputsOf(entry)),
      all_inputs_(plain_inputs_.size() + states_.size()),
      outputs_(plain_outputs_.size()) {
  for (const State& state : states_)
    all_inputs_[state.input] = states[entry.inputs()[state.input]->name()];
}

absl::Status EntryRunner::Prepare(bool only_states) {
  // Leaving out the outputs would open a device's regions.
  only_states &= device_ == nullptr;
  std::unique_ptr<Executor>& executor = executors_[only_states];
  if (executor != nullptr) return absl::OkStatus();
  if (options_.reference) {
    QMILL_ASSIGN_OR_RETURN(const Graph graph,
                           only_states ? OnlyStates(entry_) : entry_.Clone());
    executor = MakeReferenceExecutor(graph);
    return absl::OkStatus();
  }
  // What a session loads on a device is its own, and goes when it is closed.
  QMILL_ASSIGN_OR_RETURN(
      const auto program,
      device_ != nullptr
          ? CompileForDevice(entry_, *device_, options_.warn, options_.isa)
          : programs_.Of(entry_, only_states, options_.isa));
  QMILL_ASSIGN_OR_RETURN(executor,
                         program->NewSession(options_.threads, shared_states_));
  return absl::OkStatus();
}

absl::Status EntryRunner::Run(absl::Span<const Tensor> inputs,
                              bool only_states) {
  only_states &= device_ == nullptr;
  QMILL_RETURN_IF_ERROR(Prepare(only_states));
  for (size_t i = 0; i < inputs.size(); ++i) {
    Tensor& input = all_inputs_[plain_inputs_[i]] = inputs[i];
    if (input.shape() != ports_[i].type.shape)
      input = input.View(ports_[i].type);
  }
  Executor& executor = *executors_[only_states];
  QMILL_RETURN_IF_ERROR(executor.Run(all_inputs_));
  for (size_t i = 0; i < states_.size(); ++i)
    all_inputs_[states_[i].input].Assign(
        executor.outputs()[only_states ? i : states_[i].output]);
  for (size_t i = 0; !only_states && i < outputs_.size(); ++i)
    outputs_[i] = executor.outputs()[plain_outputs_[i]];
  return absl::OkStatus();
}

}  // namespace qmill
