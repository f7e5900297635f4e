// Models, sessions, and the workers of a cluster.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <list>
#include <mutex>
#include <optional>

#include "conversions.h"
#include "qmill/ir/model_notes.h"
#include "qmill/runtime/session.h"

namespace qmill::python {
namespace {

template <typename Function>
auto WithoutGil(const Function& function) {
  const nb::gil_scoped_release release;
  return function();
}

// Nothing for a type that a session does not know.
std::optional<ScalarType> ScalarOf(const Memory& view) {
  using enum ScalarType;
  constexpr std::pair<absl::string_view, ScalarType> kFormats[] = {
      {"f", kFloat32}, {"b", kInt8},  {"B", kUint8},
      {"h", kInt16},   {"i", kInt32}, {"l", kInt64},
      {"q", kInt64},   {"?", kBool},  {"e", kFloat16}};
  for (const auto& [format, scalar] : kFormats) {
    if (view && format == view->format) return scalar;
  }
  return std::nullopt;
}

// A slice of a larger array may have the slack that lets it be borrowed.
int64_t ReadableBytes(const Memory& part) {
  constexpr int64_t kQuickerToCopy = 16 << 10;
  if (part->len < kQuickerToCopy) return 0;
  const Memory whole(nb::getattr(part->obj, "base", nb::none()));
  if (!whole) return 0;
  const int64_t offset = reinterpret_cast<intptr_t>(part->buf) -
                         reinterpret_cast<intptr_t>(whole->buf);
  return offset >= 0 && offset < whole->len ? whole->len - offset : 0;
}

class PythonSession {
 public:
  PythonSession(const Model& model, int threads, bool reference, bool pads,
                const std::string& device)
      : model_(model), session_(Check(WithoutGil([&] {
          return Session::Open(model, {.threads = threads,
                                       .reference = reference,
                                       .pads = pads,
                                       .device = device,
                                       .warn = [this](absl::string_view text) {
                                         warnings_.emplace_back(text);
                                       }});
        }))) {
    for (const Port& port : model.outputs())
      outputs_.emplace_back(ToStr(port.name), ArrayMaker(port.type));
  }

  nb::list warnings() const {
    nb::list list;
    for (const std::string& text : warnings_) list.append(ToStr(text));
    return list;
  }

  nb::dict Run(const nb::tuple& inputs) {
    const auto lock = Use();
    std::list<Memory> held;
    SetAll(inputs, held);
    Check(WithoutGil([&] { return session_->Run(); }));
    nb::dict results;
    for (size_t i = 0; const auto& [name, maker] : outputs_)
      results[name] = maker.Copy(session_->outputs()[i++]);
    return results;
  }

  void Feed(const nb::tuple& inputs) {
    const auto lock = Use();
    std::list<Memory> held;
    SetAll(inputs, held);
    Check(WithoutGil([&] { return session_->Feed(); }));
  }

  void Reset() {
    const auto lock = Use();
    Check(session_->Reset());
  }

  nb::bytes SaveState() {
    const auto lock = Use();
    return ToBytes(Check(session_->SaveState()));
  }

  void RestoreState(const nb::bytes& saved) {
    const auto lock = Use();
    Check(session_->RestoreState(ViewOf(saved)));
  }

  void Close() {
    const auto lock = Lock();
    session_.reset();
  }

 private:
  // Takes the inputs in order, or one mapping by name.
  void SetAll(const nb::tuple& inputs, std::list<Memory>& held) {
    session_->ClearInputs();
    if (inputs.size() == 1 && !PyObject_CheckBuffer(inputs[0].ptr()) &&
        nb::hasattr(inputs[0], "keys")) {
      for (const nb::handle name : inputs[0]) {
        Set(Check(model_.FindInput(nb::str(name).c_str())), inputs[0][name],
            held);
      }
    } else {
      for (int64_t i = 0; const nb::handle input : inputs)
        Set(i++, input, held);
    }
  }

  void Set(int64_t position, nb::handle input, std::list<Memory>& held) {
    if (!ScalarOf(held.emplace_back(input))) {
      held.emplace_back(
          nb::module_::import_("qmill._arrays").attr("as_input")(input));
    }
    const Memory& view = held.back();
    const std::optional<ScalarType> scalar = ScalarOf(view);
    if (!scalar) return Check(Invalid("an input must hold real numbers"));
    Check(session_->SetInput(
        position, Buffer{view->buf,
                         *scalar,
                         {view->shape, static_cast<size_t>(view->ndim)},
                         ReadableBytes(view),
                         /*outlasts_runs=*/true}));
  }

  std::unique_lock<std::mutex> Lock() {
    std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) Check(Invalid("another thread is using the session"));
    return lock;
  }

  std::unique_lock<std::mutex> Use() {
    std::unique_lock lock = Lock();
    if (!session_)
      Check(absl::FailedPreconditionError("the session is closed"));
    return lock;
  }

  Model model_;
  std::vector<std::string> warnings_;
  std::optional<Session> session_;
  std::vector<std::pair<nb::str, ArrayMaker>> outputs_;
  std::mutex mutex_;
};

nb::list ToList(const std::vector<Port>& ports) {
  nb::list list;
  for (const auto& [name, type, alias] : ports) {
    list.append(nb::make_tuple(ToStr(name), ToStr(NameOf(type.scalar)),
                               type.shape, type.quantization.scales,
                               type.quantization.zero_points));
  }
  return list;
}

}  // namespace

void DefineRunning(nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def("inputs", [](const Model& model) { return ToList(model.inputs()); })
      .def("outputs",
           [](const Model& model) { return ToList(model.outputs()); })
      .def("states", [](const Model& model) { return ToList(model.states()); })
      .def("entries",
           [](const Model& model) {
             nb::list names;
             for (const Graph& entry : model.entries())
               names.append(ToStr(EntryNameOf(entry)));
             return names;
           })
      .def("entry",
           [](const Model& model, const std::string& name) {
             return Check(model.Entry(name));
           })
      .def("plugins", [](const Model& model) { return model.origin().plugins; })
      .def("serialize",
           [](const Model& model) {
             return ToBytes(
                 Check(WithoutGil([&] { return model.Serialize(); })));
           })
      .def("save", [](const Model& model, const std::filesystem::path& path) {
        Check(WithoutGil([&] { return model.Save(path); }));
      });

  nb::class_<PythonSession>(module, "Session")
      .def(nb::init<const Model&, int, bool, bool, const std::string&>())
      .def("warnings", &PythonSession::warnings)
      .def("run", &PythonSession::Run)
      .def("feed", &PythonSession::Feed)
      .def("reset", &PythonSession::Reset)
      .def("save_state", &PythonSession::SaveState)
      .def("restore_state", &PythonSession::RestoreState)
      .def("close", &PythonSession::Close);

  using compiler::ShardWorker;
  nb::class_<ShardWorker>(module, "ShardWorker")
      .def_static(
          "open",
          [](const nb::bytes& job) {
            const absl::string_view bytes = ViewOf(job);
            return Check(WithoutGil([&] { return ShardWorker::Open(bytes); }));
          })
      .def("run", [](ShardWorker& worker, int64_t first, nb::handle pairs) {
        const ArraySet samples = ToArraySet(pairs);
        return ToBytes(
            Check(WithoutGil([&] { return worker.Run(first, samples); })));
      });
}

}  // namespace qmill::python
