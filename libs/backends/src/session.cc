#include <pthreadpool.h>

#include <algorithm>
#include <thread>

#include "host_program.h"
#include "qmill/analysis/liveness.h"

namespace qmill {
namespace {

constexpr int kMaxThreads = 1024;

Tensor Bytes(int64_t count) { return Tensor({ScalarType::kUint8, {count}}); }

class Session : public Executor {
 public:
  Session(std::shared_ptr<const PlannedProgram> program, int threads)
      : program_(std::move(program)),
        arena_(Bytes(program_->arena_bytes())),
        pool_(threads > 1 ? pthreadpool_create(threads) : nullptr,
              pthreadpool_destroy) {
    const Graph& graph = program_->graph();
    int64_t most_parts = 1;
    for (const Node* node : graph.nodes()) {
      if (node->Is("constant")) continue;
      Step& step = steps_.emplace_back(Step{node, program_->kernel(*node)});
      const bool is_input = node->Is("placeholder");
      step.computes = !is_input && !SharesOperandBuffers(*node);
      AddViews(*node, step.outputs);
      if (is_input) AddViews(*node, inputs_);
      for (const Node* operand : node->operands())
        AddViews(*operand, step.inputs);
      if (step.kernel == nullptr) continue;
      step.parts = std::clamp<int64_t>(step.kernel->max_parts(), 1, threads);
      most_parts = std::max(most_parts, step.parts);
      scratch_stride_ = std::max(scratch_stride_, step.kernel->scratch_bytes());
    }
    scratch_stride_ = (scratch_stride_ + kTensorSlack + 63) / 64 * 64;
    scratch_ = Bytes(scratch_stride_ * most_parts);
    AddViews(graph.result(), outputs_);
  }

  absl::Status Run(Inputs inputs, const Observer& observer) override {
    QMILL_RETURN_IF_ERROR(CheckInputs(program_->graph(), inputs));
    for (size_t i = 0; i < inputs.size(); ++i) inputs_[i].Assign(inputs[i]);
    for (Step& step : steps_) {
      if (step.kernel != nullptr) {
        RunKernel(step);
      } else if (step.computes) {
        QMILL_RETURN_IF_ERROR(EvaluateNode(*step.node, step.inputs,
                                           absl::MakeSpan(step.outputs)));
      }
      if (observer && !step.node->type().is_tuple()) {
        observer(*step.node, step.outputs[0]);
      }
    }
    return absl::OkStatus();
  }

  absl::Span<const Tensor> outputs() const override { return outputs_; }

 private:
  struct Step {
    const Node* node;
    const HostKernel* kernel;
    bool computes = false;
    int64_t parts = 1;
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
  };

  void AddViews(const Node& node, std::vector<Tensor>& views) const {
    const std::vector<TensorPlace>& places =
        program_->memory().places[node.index()];
    for (size_t e = 0; e < places.size(); ++e) {
      const Tensor& base =
          places[e].constant != nullptr ? *places[e].constant : arena_;
      views.push_back(base.View(node.type().elements()[e], places[e].offset));
    }
  }

  void RunKernel(Step& step) {
    auto run_part = [&](int64_t part) {
      step.kernel->Run({step.inputs, absl::MakeSpan(step.outputs),
                        scratch_.mutable_data() + part * scratch_stride_, part,
                        step.parts});
    };
    if (step.parts == 1) return run_part(0);
    pthreadpool_parallelize_1d(
        pool_.get(),
        [](void* task, size_t part) {
          (*static_cast<decltype(run_part)*>(task))(part);
        },
        &run_part, step.parts, 0);
  }

  std::shared_ptr<const PlannedProgram> program_;
  Tensor arena_;
  Tensor scratch_;
  int64_t scratch_stride_ = 0;
  std::vector<Step> steps_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::unique_ptr<pthreadpool, void (*)(pthreadpool_t)> pool_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Executor>> PlannedProgram::NewSession(
    int threads) const {
  QMILL_REQUIRE(threads >= 0 && threads <= kMaxThreads,
                "the thread count must be from 0 to ", kMaxThreads);
  if (threads == 0)
    threads = std::max<int>(std::thread::hardware_concurrency(), 1);
  return Guarded([&]() -> absl::StatusOr<std::unique_ptr<Executor>> {
    return std::make_unique<Session>(shared_from_this(), threads);
  });
}

}  // namespace qmill
