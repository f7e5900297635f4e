#include "qmill/runtime/session.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "fitting.h"
#include "qmill/backends/register.h"
#include "qmill/ir/arithmetic.h"
#include "shared.h"

namespace qmill {
namespace {

// Whether a session can choose between two entry points by shapes alone.
bool DifferOnlyInSizes(const Graph& a, const Graph& b) {
  const auto alike = [](const Port& x, const Port& y) {
    return x.name == y.name && x.type.scalar == y.type.scalar &&
           x.type.quantization == y.type.quantization;
  };
  const auto same = [](const Port& x, const Port& y) {
    return x.name == y.name && x.type == y.type;
  };
  return std::ranges::equal(InputsOf(a), InputsOf(b), alike) &&
         std::ranges::equal(OutputsOf(a), OutputsOf(b), {}, &Port::name,
                            &Port::name) &&
         std::ranges::equal(StatePortsOf(a), StatePortsOf(b), same);
}

// Tells the saved states of one model from another's.
std::string SignatureOf(const std::vector<Port>& states) {
  std::string text = "qmill state";
  for (const Port& state : states)
    absl::StrAppend(&text, " ", ToString(state.type));
  return text + "\n";
}

// `given` has the port's elements, and another scalar type.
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
  SessionOptions options;
  // For a device that the model's registry lacks.
  std::unique_ptr<Registry> device_registry;
  UpdatedInputs states;
  std::vector<EntryRunner> entries;
  // For a decoder.
  std::optional<SequenceRunner> sequence;
  // The ports of the first entry point, in the shapes that were last given.
  std::vector<Port> ports = model.inputs();
  std::vector<Tensor> inputs{ports.size()};
  std::vector<bool> is_set = std::vector<bool>(ports.size());
  // For buffers that cannot be borrowed.
  std::vector<std::optional<Tensor>> copies{ports.size()};
  absl::Span<const Tensor> outputs;
  bool has_run = false;

  // Null for the host.
  absl::StatusOr<const DeviceDef*> FindDevice() {
    if (options.device.empty()) return nullptr;
    QMILL_REQUIRE(!options.reference, "the plain evaluator runs on no device");
    auto device = model.graph().registry().Find<DeviceDef>(options.device);
    const auto& load_plugin = model.shared_->load.load_plugin;
    if (device.ok() || !load_plugin) return device;
    device_registry = std::make_unique<Registry>();
    QMILL_RETURN_IF_ERROR(RegisterIr(*device_registry));
    QMILL_RETURN_IF_ERROR(RegisterBackends(*device_registry));
    QMILL_RETURN_IF_ERROR(
        InContext(load_plugin(*device_registry, options.device), "device '",
                  options.device, "' is not available"));
    return device_registry->Find<DeviceDef>(options.device);
  }

  absl::Status Start() {
    QMILL_ASSIGN_OR_RETURN(const DeviceDef* device, FindDevice());
    for (const Port& state : model.states())
      states[state.name] = InitialState(state.type);
    for (const Graph& entry : model.entries()) {
      if (DifferOnlyInSizes(entry, model.graph()))
        entries.emplace_back(entry, model.shared_->programs, options, device,
                             states);
    }
    for (const Node* input : model.graph().inputs()) {
      const auto* capacity = input->Annotation<int64_t>(annotation::kCapacity);
      if (capacity == nullptr || ports.empty() ||
          !states.contains(input->name()) ||
          input->tensor() != TensorType{ScalarType::kInt32, {1}})
        continue;
      if (!sequence.emplace(entries, states[input->name()], *capacity)
               .IsSequence(0))
        sequence.reset();
    }
    // A decoder may only ever be fed, and then run a position at a time.
    return (sequence ? entries.back() : entries.front())
        .Prepare(/*only_states=*/false);
  }

  bool Takes(int64_t position, absl::Span<const int64_t> shape) const {
    const Shape& first = model.inputs()[position].type.shape;
    if (sequence && sequence->IsSequence(position)) {
      const auto each = absl::MakeConstSpan(first).subspan(2);
      const auto rest =
          shape.first(shape.size() - std::min(shape.size(), each.size()));
      return shape.subspan(rest.size()) == each && rest.size() <= 2 &&
             (rest.size() < 2 || rest[0] == 1) &&
             (rest.empty() || (rest.back() > 0 && rest.back() <= INT32_MAX));
    }
    return std::ranges::any_of(entries, [&](const EntryRunner& entry) {
      const Shape& port = entry.ports()[position].type.shape;
      return DifferOnlyInOnes(shape, port) ||
             (options.pads && CanPad(shape, port));
    });
  }

  absl::StatusOr<const Port*> PortFor(int64_t position, ScalarType scalar,
                                      absl::Span<const int64_t> shape) {
    QMILL_REQUIRE(position >= 0 && position < std::ssize(inputs),
                  "the model has ", inputs.size(), " inputs, and none at ",
                  position);
    Port& port = ports[position];
    is_set[position] = false;
    if (!Takes(position, shape)) {
      std::vector<std::string> shapes;
      shapes.reserve(entries.size());
      for (const EntryRunner& entry : entries)
        shapes.push_back(ToString(entry.ports()[position].type.shape));
      shapes.erase(std::unique(shapes.begin(), shapes.end()), shapes.end());
      return Invalid("input '", port.name, "' takes ", NameOf(port.type.scalar),
                     absl::StrJoin(shapes, " or "), ", but was given ",
                     NameOf(scalar),
                     ToString(Shape(shape.begin(), shape.end())));
    }
    const Shape& first = model.inputs()[position].type.shape;
    if (DifferOnlyInOnes(shape, first)) {
      port.type.shape = first;
    } else {
      port.type.shape.assign(shape.begin(), shape.end());
      QMILL_RETURN_IF_ERROR(port.type.Validate());
    }
    return &port;
  }

  absl::Status Run(bool only_states) {
    has_run = false;
    for (size_t i = 0; i < is_set.size(); ++i) {
      QMILL_REQUIRE(is_set[i], "input '", ports[i].name, "' was not given");
    }
    QMILL_REQUIRE(!only_states || !states.empty(),
                  "the model has no state to feed");
    QMILL_ASSIGN_OR_RETURN(outputs, Guarded([&] {
                             return sequence
                                        ? sequence->Run(inputs, only_states)
                                        : RunFitting(entries, inputs,
                                                     options.pads, only_states);
                           }));
    has_run = !only_states;
    return absl::OkStatus();
  }

  bool ReadsSlack(int64_t position) const {
    return entries.size() > 1 || !states.empty() ||
           entries[0].ReadsSlack(position);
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
    std::unique_ptr<State> state(new State{model, options});
    QMILL_RETURN_IF_ERROR(state->Start());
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
    if ((buffer.readable_bytes >= std::ssize(bytes) + kTensorSlack ||
         (buffer.outlasts_runs && !state_->ReadsSlack(position))) &&
        reinterpret_cast<uintptr_t>(buffer.data) % size == 0) {
      return state_->Keep(position, Tensor::Borrow(type, buffer.data));
    }
    std::optional<Tensor>& copy = state_->copies[position];
    if (!copy || copy->type() != type) copy.emplace(type);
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
  return state_->Run(/*only_states=*/false);
}

absl::Status Session::Feed() {
  QMILL_RETURN_IF_ERROR(CheckOpen());
  return state_->Run(/*only_states=*/true);
}

absl::Status Session::Reset() {
  QMILL_RETURN_IF_ERROR(CheckOpen());
  return Guarded([&] {
    for (const Port& port : state_->model.states())
      state_->states[port.name].Assign(InitialState(port.type));
    return absl::OkStatus();
  });
}

absl::StatusOr<std::string> Session::SaveState() const {
  QMILL_RETURN_IF_ERROR(CheckOpen());
  return Guarded([&]() -> absl::StatusOr<std::string> {
    std::string saved = SignatureOf(state_->model.states());
    for (const Port& port : state_->model.states())
      absl::StrAppend(&saved, state_->states[port.name].bytes());
    return saved;
  });
}

absl::Status Session::RestoreState(absl::string_view saved) {
  QMILL_RETURN_IF_ERROR(CheckOpen());
  return Guarded([&]() -> absl::Status {
    const std::vector<Port>& ports = state_->model.states();
    int64_t bytes = 0;
    for (const Port& port : ports) bytes += port.type.bytes();
    QMILL_REQUIRE(absl::ConsumePrefix(&saved, SignatureOf(ports)) &&
                      std::ssize(saved) == bytes,
                  "these are not the saved states of this model");
    for (const Port& port : ports) {
      std::memcpy(state_->states[port.name].mutable_data(), saved.data(),
                  port.type.bytes());
      saved.remove_prefix(port.type.bytes());
    }
    return absl::OkStatus();
  });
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
  return state_->outputs;
}

absl::StatusOr<Tensor> Session::Output(absl::string_view name) const {
  QMILL_RETURN_IF_ERROR(CheckOpen());
  QMILL_ASSIGN_OR_RETURN(const int64_t position,
                         state_->model.FindOutput(name));
  QMILL_REQUIRE(state_->has_run, "there are no outputs before a run");
  return outputs()[position];
}

}  // namespace qmill
