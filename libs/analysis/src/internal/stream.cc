#include "internal/stream.h"

#include <utility>

#include "internal/batches.h"

namespace qmill {
namespace {

class Tutored : public DataSource {
 public:
  Tutored(std::shared_ptr<DataSource> data, Graph graph,
          std::unique_ptr<Executor> executor)
      : data_(std::move(data)),
        graph_(std::move(graph)),
        executor_(std::move(executor)),
        stream_(graph_, *executor_) {
    constexpr int64_t kMostHeldBytes = 256 << 20;
    int64_t bytes = 0;
    for (const State& state : StatesOf(graph_))
      bytes += graph_.output_types()[state.output].bytes() + 512;
    stride_ = bytes * data_->size() / kMostHeldBytes + 1;
    held_[0] = {};
  }

  int64_t size() const override { return data_->size(); }
  bool has_streams() const override { return true; }

  absl::StatusOr<Batch> Read(int64_t index) override {
    const auto& [nearest, states] = *std::prev(held_.upper_bound(index));
    if (next_ > index || next_ < nearest) {
      next_ = nearest;
      states_ = states;
    }
    while (true) {
      QMILL_ASSIGN_OR_RETURN(Batch batch, data_->Read(next_));
      if (batch.continues) batch.states = states_;
      if (next_ == index && held_.contains(index + 1)) return batch;
      QMILL_RETURN_IF_ERROR(stream_.Run(batch, /*follows=*/false));
      states_ = stream_.CopyStates();
      if (++next_ % stride_ == 0) held_[next_] = states_;
      if (next_ > index) return batch;
    }
  }

 private:
  using States = std::map<std::string, Tensor>;

  std::shared_ptr<DataSource> data_;
  Graph graph_;
  std::unique_ptr<Executor> executor_;
  Stream stream_;
  // The states before every so many batches, and those before batch `next_`.
  int64_t stride_;
  std::map<int64_t, States> held_;
  int64_t next_ = 0;
  States states_;
};

}  // namespace

absl::StatusOr<std::vector<Tensor>> StartingInputs(const Graph& graph,
                                                   const Batch& batch) {
  QMILL_ASSIGN_OR_RETURN(std::vector<Tensor> inputs, InputsFor(graph, batch));
  for (const State& state : StatesOf(graph)) {
    const Node& input = *graph.inputs()[state.input];
    const auto given = batch.states.find(input.name());
    inputs.insert(inputs.begin() + state.input,
                  given == batch.states.end() ? InitialState(input.tensor())
                  : given->second.type() == input.tensor()
                      ? given->second
                      : Tensor::FromReal(input.tensor(), given->second.Real()));
  }
  return inputs;
}

Stream::Stream(const Graph& graph, Executor& executor)
    : graph_(graph),
      executor_(executor),
      states_(StatesOf(graph)),
      plain_outputs_(PlainOutputsOf(graph)) {}

absl::Status Stream::Run(const Batch& batch, bool follows,
                         const Observer& observer) {
  QMILL_ASSIGN_OR_RETURN(std::vector<Tensor> inputs,
                         StartingInputs(graph_, batch));
  if (follows && batch.continues) {
    for (const State& state : states_)
      inputs[state.input] = executor_.outputs()[state.output].Clone();
  }
  QMILL_RETURN_IF_ERROR(executor_.Run(inputs, observer));
  outputs_.clear();
  for (const int64_t output : plain_outputs_)
    outputs_.push_back(executor_.outputs()[output]);
  return absl::OkStatus();
}

std::map<std::string, Tensor> Stream::CopyStates() const {
  std::map<std::string, Tensor> copies;
  for (const State& state : states_)
    copies[graph_.inputs()[state.input]->name()] =
        executor_.outputs()[state.output].Clone();
  return copies;
}

std::unique_ptr<DataSource> WithStates(std::shared_ptr<DataSource> data,
                                       Graph graph,
                                       std::unique_ptr<Executor> executor) {
  return std::make_unique<Tutored>(std::move(data), std::move(graph),
                                   std::move(executor));
}

}  // namespace qmill
