#include <algorithm>

#include "clock.h"
#include "host_program.h"
#include "qmill/analysis/liveness.h"
#include "qmill/ir/threads.h"
#include "subnormals.h"
#include "team.h"

namespace qmill {
namespace {

constexpr int kMaxThreads = 1024;

Tensor Bytes(int64_t count) { return Tensor({ScalarType::kUint8, {count}}); }

class Session : public Executor {
 public:
  Session(std::shared_ptr<const PlannedProgram> program,
          const Schedule& schedule, int threads, UpdatedInputs& updated)
      : program_(std::move(program)),
        schedule_(schedule),
        arena_(Bytes(schedule.memory.arena_bytes)),
        threads_(threads),
        team_(threads) {
    const Graph& graph = program_->graph();
    for (const Node* input : graph.inputs()) {
      const std::vector<TensorPlace>& places =
          schedule_.memory.places[input->index()];
      if (places.empty() || places[0].updated == nullptr) continue;
      Tensor& shared = updated[input->name()];
      if (shared.type() != input->tensor()) shared = Tensor(input->tensor());
      updated_[input] = shared;
    }
    views_.resize(graph.nodes().size());
    steps_.reserve(schedule.steps.size());
    for (const PlannedStep& step : schedule.steps) AddStep(step, threads);
    scratch_stride_ = (scratch_stride_ + kTensorSlack + 63) / 64 * 64;
    scratch_ = Bytes(scratch_stride_ *
                     (parts_.empty() ? 0 : std::ranges::max(parts_)));
    outputs_ = ViewsOf(graph.result());
    views_ = decltype(views_)();
    FindReaders();
  }

  absl::Status Run(Inputs inputs, const Observer& observer) override {
    QMILL_RETURN_IF_ERROR(CheckInputs(program_->graph(), inputs));
    if (observer && (program_->unjoined() || &schedule_ != &program_->plain()))
      return RunNodeByNode(inputs, observer);
    BindAll(inputs, observer != nullptr);
    for (size_t first = 0, end = 0; first < steps_.size(); first = end) {
      Step& step = steps_[first];
      end = first + 1;
      if (step.evaluates) {
        QMILL_RETURN_IF_ERROR(RunWithoutKernel(step));
      } else {
        while (!observer && end < steps_.size() && !steps_[end].evaluates)
          ++end;
        RunKernels(first, end, observer != nullptr);
      }
      if (observer && !step.node->type().is_tuple()) {
        observer(*step.node, step.outputs[0]);
      }
    }
    return absl::OkStatus();
  }

  absl::Span<const Tensor> outputs() const override { return outputs_; }

  bool ReadsSlack(int64_t input) const override {
    return inputs_[input].reads_slack;
  }

  // A run that appends each step's time to its own.
  absl::Status RunTimed(Inputs inputs, std::vector<Floats>& times) {
    QMILL_RETURN_IF_ERROR(CheckInputs(program_->graph(), inputs));
    BindAll(inputs, /*is_observed=*/false);
    for (size_t i = 0; i < steps_.size(); ++i) {
      Step& step = steps_[i];
      if (!step.evaluates && step.kernel == nullptr) continue;
      const Clock::time_point start = Clock::now();
      if (step.evaluates) {
        QMILL_RETURN_IF_ERROR(RunWithoutKernel(step));
      } else {
        RunKernels(i, i + 1, /*is_observed=*/false);
      }
      times[i].push_back(MillisecondsSince(start));
    }
    return absl::OkStatus();
  }

 private:
  struct Step {
    const Node* node;
    const HostKernel* kernel;
    bool evaluates;
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
    std::vector<std::unique_ptr<Executor>> nested;
    bool multiplies_floats = false;
  };

  struct Input {
    Tensor place;
    // These operands can be the caller's own tensor, unless a view, a tuple or
    // an output needs it in its place.
    std::vector<Tensor*> readers;
    bool needs_copy = true;
    bool reads_slack = false;
  };

  absl::Status RunWithoutKernel(Step& step) const {
    const Node& node = *step.node;
    const Outputs outputs = absl::MakeSpan(step.outputs);
    if (node.Is(Structure::kRegion))
      return program_->device()->Run(node, step.inputs, outputs);
    if (step.nested.empty()) return EvaluateNode(node, step.inputs, outputs);
    const auto run = [&](int64_t i, Inputs inputs) -> absl::StatusOr<Inputs> {
      QMILL_RETURN_IF_ERROR(step.nested[i]->Run(inputs));
      return step.nested[i]->outputs();
    };
    const absl::Status status = Guarded([&] {
      return node.op().Find<RunsGraphs>()->run(node, step.inputs, outputs, run);
    });
    return status.ok() ? status : InContext(status, node.Describe());
  }

  absl::Status RunNodeByNode(Inputs inputs, const Observer& observer) {
    if (node_by_node_ == nullptr) {
      std::shared_ptr<const PlannedProgram> program = program_;
      if (program_->unjoined()) {
        QMILL_ASSIGN_OR_RETURN(
            program,
            PlannedProgram::Make(*program_->unjoined(), program_->isa(),
                                 /*joins=*/false, program_->device()));
      }
      QMILL_RETURN_IF_ERROR(Guarded([&] {
        UpdatedInputs own;
        node_by_node_ =
            std::make_unique<Session>(program, program->plain(), threads_, own);
        return absl::OkStatus();
      }));
    }
    QMILL_RETURN_IF_ERROR(node_by_node_->Run(inputs, observer));
    for (size_t i = 0; i < outputs_.size(); ++i)
      outputs_[i].Assign(node_by_node_->outputs()[i]);
    return absl::OkStatus();
  }

  void AddStep(const PlannedStep& planned, int threads) {
    const Node& node = *planned.nodes.back();
    const HostKernel* kernel = planned.kernel;
    const bool is_input = node.Is(Structure::kPlaceholder);
    Step& step = steps_.emplace_back(
        Step{&node, kernel,
             kernel == nullptr && !is_input && !SharesOperandBuffers(node)});
    step.multiplies_floats =
        std::ranges::any_of(planned.nodes, [](const Node* each) {
          return each->op().Find<FilterTaps>() != nullptr &&
                 IsFloat(each->scalar());
        });
    step.outputs = ViewsOf(node);
    for (const Node* operand : planned.operands) {
      const std::vector<Tensor>& views = ViewsOf(*operand);
      step.inputs.insert(step.inputs.end(), views.begin(), views.end());
    }
    for (const auto& inner : program_->nested(node)) {
      UpdatedInputs own;
      step.nested.push_back(std::make_unique<Session>(
          inner, inner->ScheduleFor(1), /*threads=*/1, own));
    }
    if (is_input) {
      for (const Tensor& place : step.outputs) inputs_.push_back({place});
    }
    parts_.push_back(kernel == nullptr ? 0
                                       : std::clamp<int64_t>(
                                             kernel->max_parts(), 1, threads));
    if (kernel != nullptr) {
      scratch_stride_ = std::max(scratch_stride_, kernel->scratch_bytes());
    }
  }

  const std::vector<Tensor>& ViewsOf(const Node& node) {
    std::vector<Tensor>& views = views_[node.index()];
    const std::vector<TensorPlace>& places =
        schedule_.memory.places[node.index()];
    for (size_t e = views.size(); e < places.size(); ++e) {
      const Tensor& base = places[e].constant != nullptr ? *places[e].constant
                           : places[e].updated != nullptr
                               ? updated_.at(places[e].updated)
                               : arena_;
      const TensorType& type = node.type().elements()[e];
      views.push_back(places[e].constant != nullptr && base.type() == type
                          ? base
                          : base.View(type, places[e].offset));
    }
    return views;
  }

  void FindReaders() {
    const Graph& graph = program_->graph();
    std::vector<Input*> input_of(graph.nodes().size());
    Input* next = inputs_.data();
    for (const Node* node : graph.inputs()) {
      if (!node->type().is_tuple()) {
        input_of[node->index()] = next;
        next->needs_copy = updated_.contains(node);
      }
      next += node->type().elements().size();
    }
    for (size_t i = 0; i < steps_.size(); ++i) {
      Step& step = steps_[i];
      Tensor* reader = step.inputs.data();
      for (const Node* operand : schedule_.steps[i].operands) {
        if (Input* input = input_of[operand->index()]) {
          input->readers.push_back(reader);
          input->reads_slack |= step.kernel != nullptr
                                    ? step.kernel->reads_slack()
                                    : step.evaluates;
          input->needs_copy |= step.kernel == nullptr && !step.evaluates;
        }
        reader += operand->type().elements().size();
      }
    }
    if (Input* input = input_of[graph.result().index()])
      input->needs_copy = true;
  }

  void BindAll(Inputs inputs, bool is_observed) {
    for (size_t i = 0; i < inputs.size(); ++i)
      Bind(inputs_[i], inputs[i], is_observed);
  }

  void Bind(Input& input, const Tensor& given, bool is_observed) const {
    // An output of the last run lies in the arena, which this one overwrites.
    const bool in_arena =
        std::greater_equal()(given.data(), arena_.data()) &&
        std::less()(given.data(), arena_.data() + arena_.size());
    const bool copies = input.needs_copy || is_observed || in_arena ||
                        given.type() != input.place.type();
    if (copies) input.place.Assign(given);
    for (Tensor* reader : input.readers) *reader = copies ? input.place : given;
  }

  // Calibration observes, and must see even the smallest values.
  void RunKernels(size_t first, size_t end, bool is_observed) {
    team_.Run(
        absl::MakeSpan(parts_).subspan(first, end - first),
        [&](int64_t i, int64_t part) {
          Step& step = steps_[first + i];
          const WithoutSubnormals flushing(step.multiplies_floats &&
                                           !is_observed);
          step.kernel->Run({step.inputs, absl::MakeSpan(step.outputs),
                            scratch_.mutable_data() + part * scratch_stride_,
                            part, parts_[first + i]});
        });
  }

  std::shared_ptr<const PlannedProgram> program_;
  const Schedule& schedule_;
  Tensor arena_;
  std::map<const Node*, Tensor> updated_;
  Tensor scratch_;
  int64_t scratch_stride_ = 0;
  // By node index, while the steps are made.
  std::vector<std::vector<Tensor>> views_;
  std::vector<Step> steps_;
  Ints parts_;  // By step; 0 if it has no kernel.
  std::vector<Input> inputs_;
  std::vector<Tensor> outputs_;
  std::unique_ptr<Executor> node_by_node_;
  int threads_;
  Team team_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Executor>> PlannedProgram::NewSession(
    int threads) const {
  UpdatedInputs own;
  return NewSession(threads, own);
}

absl::StatusOr<std::unique_ptr<Executor>> PlannedProgram::NewSession(
    int threads, UpdatedInputs& updated) const {
  QMILL_REQUIRE(threads >= 0 && threads <= kMaxThreads,
                "the thread count must be from 0 to ", kMaxThreads);
  if (threads == 0) threads = CountUsableCores();
  return Guarded([&]() -> absl::StatusOr<std::unique_ptr<Executor>> {
    return std::make_unique<Session>(shared_from_this(), ScheduleFor(threads),
                                     threads, updated);
  });
}

absl::StatusOr<std::vector<Floats>> PlannedProgram::TimeSteps(
    Inputs inputs, int threads, double seconds) const {
  constexpr int kLeastRuns = 3;
  constexpr int kMostRuns = 1000;
  QMILL_ASSIGN_OR_RETURN(const auto session, NewSession(threads));
  std::vector<Floats> times(ScheduleFor(threads).steps.size());
  const Clock::time_point start = Clock::now();
  for (int runs = 0;
       runs < kLeastRuns ||
       (runs < kMostRuns && MillisecondsSince(start) < 1000 * seconds);
       ++runs) {
    QMILL_RETURN_IF_ERROR(
        static_cast<Session&>(*session).RunTimed(inputs, times));
  }
  return times;
}

}  // namespace qmill
