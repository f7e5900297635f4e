#include "qmill/runtime/c_api.h"

#include <algorithm>
#include <cstring>

#include "qmill/ir/model_notes.h"
#include "qmill/ir/plugin_hook.h"
#include "qmill/runtime/session.h"

// NOLINTBEGIN(readability-identifier-naming): these are C names.
struct qmill_model {
  explicit qmill_model(const qmill::Model& opened) : model(opened) {
    for (const qmill::Graph& entry : model.entries())
      entry_names.push_back(EntryNameOf(entry));
  }

  qmill::Model model;
  std::vector<std::string> entry_names;
};

struct qmill_session {
  qmill::Model model;
  qmill::Session session;
  std::string saved_state;
};
// NOLINTEND(readability-identifier-naming)

namespace qmill {
namespace {

static_assert(QMILL_FLOAT32 == static_cast<int>(ScalarType::kFloat32) &&
              QMILL_SLACK == kTensorSlack);

thread_local std::string last_error;

template <typename Function>
qmill_status Answer(const Function& function) noexcept {
  try {
    const absl::Status status = Guarded(function);
    if (status.ok()) return QMILL_OK;
    last_error = std::string(status.message());
    if (absl::IsResourceExhausted(status)) return QMILL_OUT_OF_MEMORY;
    return absl::IsInternal(status) ? QMILL_FAILED : QMILL_INVALID;
  } catch (...) {
    // It is short enough to need no memory.
    last_error = "out of memory";
    return QMILL_OUT_OF_MEMORY;
  }
}

template <typename T>
absl::Status CheckGiven(const T* pointer, const char* what) {
  QMILL_REQUIRE(pointer != nullptr, "'", what, "' is null");
  return absl::OkStatus();
}

absl::Status CheckOpen(const qmill_session* session) {
  QMILL_REQUIRE(session != nullptr, "the session is closed");
  return absl::OkStatus();
}

template <typename Struct>
absl::Status CheckSize(const Struct& given) {
  QMILL_REQUIRE(given.size >= sizeof(given.size),
                "set a struct's field 'size' to its sizeof");
  return absl::OkStatus();
}

// Fields that the caller's release did not have are 0.
template <typename Struct>
absl::StatusOr<Struct> Sized(const Struct* given) {
  Struct known = {};
  if (given == nullptr) return known;
  QMILL_RETURN_IF_ERROR(CheckSize(*given));
  std::memcpy(&known, given, std::min(given->size, sizeof(known)));
  return known;
}

absl::StatusOr<ScalarType> ScalarOf(qmill_type type) {
  QMILL_REQUIRE(type >= 0 && type <= QMILL_FLOAT32, "unknown type ", type);
  return static_cast<ScalarType>(type);
}

absl::StatusOr<const Port*> PortAt(const std::vector<Port>& ports,
                                   size_t position) {
  QMILL_REQUIRE(position < ports.size(), "position ", position,
                " is not below the count, ", ports.size());
  return &ports[position];
}

absl::Status CheckBytes(const Port& port, ScalarType scalar, size_t bytes) {
  const size_t needed = port.type.elements() * SizeOf(scalar);
  QMILL_REQUIRE(bytes == needed, "'", port.name, "' has the shape ",
                ToString(port.type.shape), ", which is ", needed, " bytes of ",
                NameOf(scalar), ", not ", bytes);
  return absl::OkStatus();
}

template <typename Read>
qmill_status Load(const qmill_model_options* options, qmill_model** model,
                  const Read& read) {
  return Answer([&]() -> absl::Status {
    QMILL_RETURN_IF_ERROR(CheckGiven(model, "model"));
    *model = nullptr;
    QMILL_ASSIGN_OR_RETURN(const auto known, Sized(options));
    LoadOptions load;
    if (known.plugins != nullptr) load.load_plugin = known.plugins->load;
    QMILL_ASSIGN_OR_RETURN(const Model loaded, read(load));
    *model = new qmill_model{loaded};
    return absl::OkStatus();
  });
}

absl::Status Fill(const std::string& name, const TensorType& type,
                  qmill_port* out) {
  QMILL_RETURN_IF_ERROR(CheckGiven(out, "port"));
  QMILL_RETURN_IF_ERROR(CheckSize(*out));
  const qmill_port all = {.size = out->size,
                          .name = name.c_str(),
                          .type = static_cast<qmill_type>(type.scalar),
                          .rank = type.shape.size(),
                          .shape = type.shape.data(),
                          .elements = static_cast<size_t>(type.elements()),
                          .bytes = static_cast<size_t>(type.bytes()),
                          .scale_count = type.quantization.scales.size(),
                          .scales = type.quantization.scales.data(),
                          .zero_points = type.quantization.zero_points.data(),
                          .axis = type.quantization.axis};
  std::memcpy(out, &all, std::min(out->size, sizeof(all)));
  return absl::OkStatus();
}

qmill_status Describe(const qmill_model* model,
                      const std::vector<Port>& (Model::*ports)() const,
                      size_t position, qmill_port* out) {
  return Answer([&]() -> absl::Status {
    QMILL_RETURN_IF_ERROR(CheckGiven(model, "model"));
    QMILL_ASSIGN_OR_RETURN(const Port* port,
                           PortAt((model->model.*ports)(), position));
    return Fill(port->name, port->type, out);
  });
}

qmill_status Find(const qmill_model* model,
                  absl::StatusOr<int64_t> (Model::*find)(absl::string_view)
                      const,
                  const char* name, size_t* position) {
  return Answer([&]() -> absl::Status {
    QMILL_RETURN_IF_ERROR(CheckGiven(model, "model"));
    QMILL_RETURN_IF_ERROR(CheckGiven(name, "name"));
    QMILL_RETURN_IF_ERROR(CheckGiven(position, "position"));
    QMILL_ASSIGN_OR_RETURN(*position, (model->model.*find)(name));
    return absl::OkStatus();
  });
}

absl::StatusOr<const Tensor*> OutputAt(const qmill_session* session,
                                       size_t position) {
  QMILL_RETURN_IF_ERROR(CheckOpen(session));
  QMILL_RETURN_IF_ERROR(PortAt(session->model.outputs(), position).status());
  QMILL_REQUIRE(!session->session.outputs().empty(),
                "there are no outputs before a run");
  return &session->session.outputs()[position];
}

}  // namespace
}  // namespace qmill

using qmill::Answer;
using qmill::CheckGiven;
using qmill::CheckOpen;
using qmill::LoadOptions;
using qmill::Model;

const char* qmill_error() { return qmill::last_error.c_str(); }

qmill_status qmill_model_load(const char* path,
                              const qmill_model_options* options,
                              qmill_model** model) {
  return qmill::Load(options, model,
                     [&](const LoadOptions& load) -> absl::StatusOr<Model> {
                       QMILL_RETURN_IF_ERROR(CheckGiven(path, "path"));
                       return Model::Load(path, load);
                     });
}

qmill_status qmill_model_from_bytes(const void* bytes, size_t count,
                                    const qmill_model_options* options,
                                    qmill_model** model) {
  return qmill::Load(
      options, model, [&](const LoadOptions& load) -> absl::StatusOr<Model> {
        QMILL_RETURN_IF_ERROR(CheckGiven(bytes, "bytes"));
        return Model::FromBytes({static_cast<const char*>(bytes), count}, load);
      });
}

void qmill_model_free(qmill_model* model) { delete model; }

size_t qmill_model_entry_count(const qmill_model* model) {
  return model != nullptr ? model->entry_names.size() : 0;
}

const char* qmill_model_entry_name(const qmill_model* model, size_t position) {
  return position < qmill_model_entry_count(model)
             ? model->entry_names[position].c_str()
             : nullptr;
}

qmill_status qmill_model_entry(const qmill_model* model, const char* name,
                               qmill_model** entry) {
  return qmill::Load(nullptr, entry,
                     [&](const LoadOptions&) -> absl::StatusOr<Model> {
                       QMILL_RETURN_IF_ERROR(CheckGiven(model, "model"));
                       QMILL_RETURN_IF_ERROR(CheckGiven(name, "name"));
                       return model->model.Entry(name);
                     });
}

size_t qmill_model_input_count(const qmill_model* model) {
  return model != nullptr ? model->model.inputs().size() : 0;
}

size_t qmill_model_output_count(const qmill_model* model) {
  return model != nullptr ? model->model.outputs().size() : 0;
}

qmill_status qmill_model_input(const qmill_model* model, size_t position,
                               qmill_port* port) {
  return qmill::Describe(model, &Model::inputs, position, port);
}

qmill_status qmill_model_output(const qmill_model* model, size_t position,
                                qmill_port* port) {
  return qmill::Describe(model, &Model::outputs, position, port);
}

qmill_status qmill_model_find_input(const qmill_model* model, const char* name,
                                    size_t* position) {
  return qmill::Find(model, &Model::FindInput, name, position);
}

qmill_status qmill_model_find_output(const qmill_model* model, const char* name,
                                     size_t* position) {
  return qmill::Find(model, &Model::FindOutput, name, position);
}

qmill_status qmill_session_open(const qmill_model* model,
                                const qmill_session_options* options,
                                qmill_session** session) {
  return Answer([&]() -> absl::Status {
    QMILL_RETURN_IF_ERROR(CheckGiven(session, "session"));
    *session = nullptr;
    QMILL_RETURN_IF_ERROR(CheckGiven(model, "model"));
    QMILL_ASSIGN_OR_RETURN(const auto known, qmill::Sized(options));
    QMILL_ASSIGN_OR_RETURN(
        qmill::Session opened,
        qmill::Session::Open(
            model->model,
            {.threads = known.threads < 0 ? 0 : std::max(known.threads, 1),
             .isa = known.isa != nullptr ? known.isa : "",
             .pads = known.pads != 0,
             .device = known.device != nullptr ? known.device : ""}));
    *session = new qmill_session{model->model, std::move(opened)};
    return absl::OkStatus();
  });
}

void qmill_session_close(qmill_session** session) {
  if (session != nullptr) delete std::exchange(*session, nullptr);
}

qmill_status qmill_session_set_input(qmill_session* session, size_t position,
                                     qmill_type type, const void* data,
                                     size_t bytes) {
  return Answer([&]() -> absl::Status {
    QMILL_RETURN_IF_ERROR(CheckOpen(session));
    QMILL_ASSIGN_OR_RETURN(const auto* port,
                           qmill::PortAt(session->model.inputs(), position));
    QMILL_ASSIGN_OR_RETURN(const auto scalar, qmill::ScalarOf(type));
    QMILL_RETURN_IF_ERROR(qmill::CheckBytes(*port, scalar, bytes));
    return session->session.SetInput(
        position, qmill::Buffer{data, scalar, port->type.shape});
  });
}

qmill_status qmill_session_set_shaped_input(qmill_session* session,
                                            size_t position, qmill_type type,
                                            const void* data,
                                            const int64_t* shape, size_t rank) {
  return Answer([&]() -> absl::Status {
    QMILL_RETURN_IF_ERROR(CheckOpen(session));
    if (rank > 0) QMILL_RETURN_IF_ERROR(CheckGiven(shape, "shape"));
    QMILL_ASSIGN_OR_RETURN(const auto scalar, qmill::ScalarOf(type));
    return session->session.SetInput(
        position, qmill::Buffer{data, scalar, {shape, rank}});
  });
}

qmill_status qmill_session_borrow_input(qmill_session* session, size_t position,
                                        qmill_type type, const void* data,
                                        size_t capacity) {
  return Answer([&]() -> absl::Status {
    QMILL_RETURN_IF_ERROR(CheckOpen(session));
    QMILL_ASSIGN_OR_RETURN(const auto* port,
                           qmill::PortAt(session->model.inputs(), position));
    QMILL_ASSIGN_OR_RETURN(const auto scalar, qmill::ScalarOf(type));
    const int64_t needed = port->type.bytes() + QMILL_SLACK;
    // A copy in its place would miss what the caller writes there later.
    QMILL_REQUIRE(scalar == port->type.scalar &&
                      std::cmp_greater_equal(capacity, needed) &&
                      reinterpret_cast<uintptr_t>(data) % SizeOf(scalar) == 0,
                  "to be borrowed, input '", port->name, "' must be aligned ",
                  NameOf(port->type.scalar), ", in at least ", needed,
                  " bytes");
    return session->session.SetInput(
        position, qmill::Buffer{data, scalar, port->type.shape, needed});
  });
}

qmill_status qmill_session_run(qmill_session* session) {
  return Answer([&]() -> absl::Status {
    QMILL_RETURN_IF_ERROR(CheckOpen(session));
    return session->session.Run();
  });
}

qmill_status qmill_session_feed(qmill_session* session) {
  return Answer([&]() -> absl::Status {
    QMILL_RETURN_IF_ERROR(CheckOpen(session));
    return session->session.Feed();
  });
}

qmill_status qmill_session_reset(qmill_session* session) {
  return Answer([&]() -> absl::Status {
    QMILL_RETURN_IF_ERROR(CheckOpen(session));
    return session->session.Reset();
  });
}

qmill_status qmill_session_save_state(qmill_session* session, const void** data,
                                      size_t* bytes) {
  return Answer([&]() -> absl::Status {
    QMILL_RETURN_IF_ERROR(CheckOpen(session));
    QMILL_RETURN_IF_ERROR(CheckGiven(data, "data"));
    QMILL_RETURN_IF_ERROR(CheckGiven(bytes, "bytes"));
    QMILL_ASSIGN_OR_RETURN(session->saved_state, session->session.SaveState());
    *data = session->saved_state.data();
    *bytes = session->saved_state.size();
    return absl::OkStatus();
  });
}

qmill_status qmill_session_restore_state(qmill_session* session,
                                         const void* data, size_t bytes) {
  return Answer([&]() -> absl::Status {
    QMILL_RETURN_IF_ERROR(CheckOpen(session));
    QMILL_RETURN_IF_ERROR(CheckGiven(data, "data"));
    return session->session.RestoreState(
        {static_cast<const char*>(data), bytes});
  });
}

qmill_status qmill_session_output(const qmill_session* session, size_t position,
                                  qmill_port* port) {
  return Answer([&]() -> absl::Status {
    QMILL_ASSIGN_OR_RETURN(const auto* output,
                           qmill::OutputAt(session, position));
    return qmill::Fill(session->model.outputs()[position].name, output->type(),
                       port);
  });
}

qmill_status qmill_session_get_output(const qmill_session* session,
                                      size_t position, qmill_type type,
                                      void* data, size_t bytes) {
  return Answer([&]() -> absl::Status {
    QMILL_ASSIGN_OR_RETURN(const auto* output,
                           qmill::OutputAt(session, position));
    QMILL_ASSIGN_OR_RETURN(const auto scalar, qmill::ScalarOf(type));
    const qmill::Port port{session->model.outputs()[position].name,
                           output->type()};
    QMILL_REQUIRE(scalar == output->scalar() || type == QMILL_FLOAT32,
                  "output '", port.name, "' is ", NameOf(output->scalar()),
                  ", not ", NameOf(scalar));
    QMILL_RETURN_IF_ERROR(qmill::CheckBytes(port, scalar, bytes));
    QMILL_RETURN_IF_ERROR(CheckGiven(data, "data"));
    const qmill::Tensor values =
        scalar == output->scalar()
            ? *output
            : qmill::Tensor::FromFloats({scalar, output->shape()},
                                        output->Real());
    std::memcpy(data, values.data(), bytes);
    return absl::OkStatus();
  });
}

qmill_status qmill_session_borrow_output(const qmill_session* session,
                                         size_t position, const void** data) {
  return Answer([&]() -> absl::Status {
    QMILL_RETURN_IF_ERROR(CheckGiven(data, "data"));
    QMILL_ASSIGN_OR_RETURN(const auto* output,
                           qmill::OutputAt(session, position));
    *data = output->data();
    return absl::OkStatus();
  });
}
