#include "qmill/runtime/session.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>
#include <vector>

#include "qmill/ir/arithmetic.h"
#include "shared.h"

namespace qmill {
namespace {

bool DifferOnlyInOnes(absl::Span<const int64_t> a,
                      absl::Span<const int64_t> b) {
  const auto counts = std::views::filter([](int64_t n) { return n != 1; });
  return std::ranges::equal(a | counts, b | counts);
}

// `given` has the port's shape, and another scalar type.
absl::StatusOr<Tensor> Convert(const Tensor& given, const Port& port) {
  const TensorType& type = port.type;
  const bool is_scaled = !type.quantization.empty();
  if (IsFloat(given.scalar()) && (IsFloat(type.scalar) || is_scaled))
    return Tensor::FromReal(type, given.ToFloats());
  // No language has these two, so they come in larger integers.
  const bool is_odd =
      type.scalar == ScalarType::kInt4 || type.scalar == ScalarType::kInt48;
  QMILL_REQUIRE(!IsFloat(given.scalar()) && !IsFloat(type.scalar) &&
                    (!is_scaled || is_odd),
                "input '", port.name, "' takes ", NameOf(type.scalar),
                is_scaled ? " or floats" : "", ", but was given ",
                NameOf(given.scalar()));
  const Ints values = given.ToInts();
  const IntegerRange range = IntegerRangeOf(type.scalar);
  for (const int64_t x : values) {
    QMILL_REQUIRE(x >= range.min && x <= range.max, "input '", port.name,
                  "' takes ", NameOf(type.scalar), ", which cannot hold ", x);
  }
  return Tensor::FromInts(type, values);
}

}  // namespace

struct Session::State {
  Model model;
  std::unique_ptr<Executor> executor;
  std::vector<Tensor> inputs;
  std::vector<bool> is_set;
  // For buffers that cannot be borrowed.
  std::vector<std::optional<Tensor>> copies;
  bool has_run = false;

  absl::StatusOr<const Port*> PortFor(int64_t position, ScalarType scalar,
                                      absl::Span<const int64_t> shape) {
    QMILL_REQUIRE(position >= 0 && position < std::ssize(inputs),
                  "the model has ", inputs.size(), " inputs, and none at ",
                  position);
    const Port& port = model.inputs()[position];
    is_set[position] = false;
    QMILL_REQUIRE(DifferOnlyInOnes(shape, port.type.shape), "input '",
                  port.name, "' takes ", NameOf(port.type.scalar),
                  ToString(port.type.shape), ", but was given ", NameOf(scalar),
                  ToString(Shape(shape.begin(), shape.end())));
    return &port;
  }

  absl::Status Keep(int64_t position, absl::StatusOr<Tensor> tensor) {
    QMILL_ASSIGN_OR_RETURN(inputs[position], std::move(tensor));
    is_set[position] = true;
    return absl::OkStatus();
  }
};

absl::StatusOr<Session> Session::Open(const Model& model,
                                      const SessionOptions& options) {
  return Guarded([&]() -> absl::StatusOr<Session> {
    auto state = std::make_unique<State>(State{model});
    if (options.reference) {
      state->executor = MakeReferenceExecutor(model.graph());
    } else {
      const std::lock_guard lock(model.shared_->mutex);
      auto& program = model.shared_->programs[options.isa];
      if (program == nullptr) {
        QMILL_ASSIGN_OR_RETURN(program,
                               CompileForHost(model.graph(), options.isa));
      }
      QMILL_ASSIGN_OR_RETURN(state->executor,
                             program->NewSession(options.threads));
    }
    state->inputs.resize(model.inputs().size());
    state->is_set.resize(model.inputs().size());
    state->copies.resize(model.inputs().size());
    return Session(std::move(state));
  });
}

Session::Session(std::unique_ptr<State> state) : state_(std::move(state)) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

absl::Status Session::CheckOpen() const {
  return state_ != nullptr
             ? absl::OkStatus()
             : absl::FailedPreconditionError("the session is closed");
}

absl::Status Session::SetInput(int64_t position, const Buffer& buffer) {
  QMILL_RETURN_IF_ERROR(CheckOpen());
  return Guarded([&]() -> absl::Status {
    QMILL_ASSIGN_OR_RETURN(
        const Port* port,
        state_->PortFor(position, buffer.scalar, buffer.shape));
    const TensorType& type = port->type;
    const int64_t size = SizeOf(buffer.scalar);
    const absl::string_view bytes(static_cast<const char*>(buffer.data),
                                  type.elements() * size);
    QMILL_REQUIRE(buffer.data != nullptr || bytes.empty(), "input '",
                  port->name, "' was given a null pointer");
    if (buffer.scalar != type.scalar) {
      QMILL_ASSIGN_OR_RETURN(
          const Tensor given,
          Tensor::FromBytes({buffer.scalar, type.shape}, bytes));
      return state_->Keep(position, Convert(given, *port));
    }
    if (buffer.readable_bytes >= std::ssize(bytes) + kTensorSlack &&
        reinterpret_cast<uintptr_t>(buffer.data) % size == 0) {
      return state_->Keep(position, Tensor::Borrow(type, buffer.data));
    }
    std::optional<Tensor>& copy = state_->copies[position];
    if (!copy) copy.emplace(type);
    // Unlike ranges::copy in g++ 12, this does not go byte by byte.
    std::copy_n(bytes.data(), bytes.size(), copy->mutable_data<char>());
    return state_->Keep(position, *copy);
  });
}

absl::Status Session::SetInput(int64_t position, const Tensor& tensor) {
  QMILL_RETURN_IF_ERROR(CheckOpen());
  return Guarded([&]() -> absl::Status {
    QMILL_ASSIGN_OR_RETURN(
        const Port* port,
        state_->PortFor(position, tensor.scalar(), tensor.shape()));
    return state_->Keep(position, tensor.scalar() == port->type.scalar
                                      ? tensor.View(port->type)
                                      : Convert(tensor, *port));
  });
}

absl::Status Session::SetInput(absl::string_view name, const Buffer& buffer) {
  QMILL_RETURN_IF_ERROR(CheckOpen());
  QMILL_ASSIGN_OR_RETURN(const int64_t position, state_->model.FindInput(name));
  return SetInput(position, buffer);
}

absl::Status Session::SetInput(absl::string_view name, const Tensor& tensor) {
  QMILL_RETURN_IF_ERROR(CheckOpen());
  QMILL_ASSIGN_OR_RETURN(const int64_t position, state_->model.FindInput(name));
  return SetInput(position, tensor);
}

void Session::ClearInputs() {
  if (state_ != nullptr) state_->is_set.assign(state_->is_set.size(), false);
}

absl::Status Session::Run() {
  QMILL_RETURN_IF_ERROR(CheckOpen());
  state_->has_run = false;
  for (size_t i = 0; i < state_->is_set.size(); ++i) {
    QMILL_REQUIRE(state_->is_set[i], "input '", state_->model.inputs()[i].name,
                  "' was not given");
  }
  QMILL_RETURN_IF_ERROR(
      Guarded([&] { return state_->executor->Run(state_->inputs); }));
  state_->has_run = true;
  return absl::OkStatus();
}

absl::Status Session::Run(absl::Span<const Tensor> inputs) {
  QMILL_RETURN_IF_ERROR(CheckOpen());
  state_->has_run = false;
  QMILL_REQUIRE(inputs.size() == state_->inputs.size(), "the model has ",
                state_->inputs.size(), " inputs, but was given ",
                inputs.size());
  for (int64_t i = 0; i < std::ssize(inputs); ++i)
    QMILL_RETURN_IF_ERROR(SetInput(i, inputs[i]));
  return Run();
}

absl::Span<const Tensor> Session::outputs() const {
  if (state_ == nullptr || !state_->has_run) return {};
  return state_->executor->outputs();
}

absl::StatusOr<Tensor> Session::Output(absl::string_view name) const {
  QMILL_RETURN_IF_ERROR(CheckOpen());
  QMILL_ASSIGN_OR_RETURN(const int64_t position,
                         state_->model.FindOutput(name));
  QMILL_REQUIRE(state_->has_run, "there are no outputs before a run");
  return outputs()[position];
}

}  // namespace qmill
