// Models, sessions, and the workers of a cluster.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <map>
#include <mutex>
#include <optional>

#include "conversions.h"
#include "qmill/runtime/session.h"

namespace qmill::python {
namespace {

template <typename Function>
auto WithoutGil(const Function& function) {
  const nb::gil_scoped_release release;
  return function();
}

ScalarType ScalarOf(const Array& array) {
  static const auto& scalars = *new std::map<std::string, ScalarType>{
      {"b1", ScalarType::kBool},    {"i1", ScalarType::kInt8},
      {"u1", ScalarType::kUint8},   {"i2", ScalarType::kInt16},
      {"i4", ScalarType::kInt32},   {"i8", ScalarType::kInt64},
      {"f2", ScalarType::kFloat16}, {"f4", ScalarType::kFloat32}};
  return scalars.at(TypeCodeOf(array));
}

// A slice of a larger array may have the slack that lets it be borrowed.
int64_t ReadableBytes(nb::handle object, const Array& array) {
  constexpr size_t kQuickerToCopy = 16 << 10;
  Array whole;
  if (array.nbytes() < kQuickerToCopy ||
      !nb::try_cast(nb::object(object.attr("base")), whole,
                    /*convert=*/false) ||
      !whole.is_valid()) {
    return 0;
  }
  const uintptr_t offset = reinterpret_cast<uintptr_t>(array.data()) -
                           reinterpret_cast<uintptr_t>(whole.data());
  return offset < whole.nbytes() ? whole.nbytes() - offset : 0;
}

class PythonSession {
 public:
  PythonSession(const Model& model, int threads, bool reference)
      : model_(model), session_(Check(WithoutGil([&] {
          return Session::Open(model,
                               {.threads = threads, .reference = reference});
        }))) {
    for (const Port& port : model.outputs())
      outputs_.emplace_back(ToStr(port.name), ArrayMaker(port.type));
  }

  // Without names, the arrays are in order.
  nb::dict Run(const nb::list& arrays, const std::vector<std::string>& names) {
    const auto lock = Lock();
    if (!session_)
      Check(absl::FailedPreconditionError("the session is closed"));
    session_->ClearInputs();
    std::vector<Array> held;
    for (const nb::handle object : arrays) {
      const int64_t position =
          names.empty() ? std::ssize(held)
                        : Check(model_.FindInput(names.at(held.size())));
      const Array& array = held.emplace_back(nb::cast<Array>(object));
      Check(
          session_->SetInput(position, Buffer{array.data(),
                                              ScalarOf(array),
                                              {array.shape_ptr(), array.ndim()},
                                              ReadableBytes(object, array)}));
    }
    Check(WithoutGil([&] { return session_->Run(); }));
    nb::dict results;
    for (size_t i = 0; const auto& [name, maker] : outputs_)
      results[name] = maker.Copy(session_->outputs()[i++]);
    return results;
  }

  void Close() {
    const auto lock = Lock();
    session_.reset();
  }

 private:
  std::unique_lock<std::mutex> Lock() {
    std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) Check(Invalid("another thread is using the session"));
    return lock;
  }

  Model model_;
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
      .def(nb::init<const Model&, int, bool>())
      .def("run", &PythonSession::Run)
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
