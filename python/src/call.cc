// The compiler's calls. They run without the GIL, and take it for callbacks.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <exception>
#include <memory>

#include "conversions.h"

namespace qmill::python {
namespace {

namespace fs = std::filesystem;
using namespace nb::literals;  // NOLINT(google-build-using-namespace)

template <typename T>
void Take(const nb::dict& options, const char* name, T& field) {
  if (options.contains(name) && !nb::try_cast(options[name], field)) {
    throw nb::type_error(
        absl::StrCat("'", name, "' cannot be ", nb::repr(options[name]).c_str())
            .c_str());
  }
}

compiler::Setup SetupOf(const nb::dict& options) {
  compiler::Setup setup;
  Take(options, "shape", setup.read.shapes);
  Take(options, "dim", setup.read.dims);
  Take(options, "state", setup.read.states);
  Take(options, "bind", setup.read.bindings);
  Take(options, "outputs", setup.read.outputs);
  Take(options, "signature", setup.read.signature);
  Take(options, "max_detections", setup.read.max_detections);
  Take(options, "plugin", setup.plugins);
  Take(options, "threads", setup.threads);
  Take(options, "reference", setup.reference);
  Take(options, "device", setup.device);
  Take(options, "check_regions", setup.check_regions);
  Take(options, "fill", setup.data.fills);
  Take(options, "raw_type", setup.data.raw_type);
  ImageOptions& images = setup.data.images;
  Take(options, "mean", images.normalization.mean);
  Take(options, "std", images.normalization.deviation);
  Take(options, "bgr", images.bgr);
  Take(options, "resize", images.resize);
  Take(options, "interpolation", images.interpolation);
  return setup;
}

compiler::Source SourceOf(nb::handle source) {
  if (nb::isinstance<Model>(source)) return nb::cast<Model>(source);
  if (!nb::isinstance<nb::bytes>(source)) return nb::cast<fs::path>(source);
  return compiler::ModelBytes{
      std::string(ViewOf(nb::borrow<nb::bytes>(source)))};
}

template <typename Result>
nb::tuple TextAndJson(const Result& result) {
  return nb::make_tuple(ToStr(compiler::ToText(result)),
                        ToStr(compiler::ToJson(result)));
}

// One call, which another thread may cancel.
class Call : private compiler::Cluster {
 public:
  Call(const nb::dict& options, nb::object listener)
      : setup_(SetupOf(options)), listener_(std::move(listener)) {
    const auto tell = [this](const char* method, absl::string_view text,
                             auto... more) {
      InPython([&] {
        listener_.attr(method)(ToStr(text), more...);
      }).IgnoreError();
    };
    setup_.callbacks = {std::bind_front(tell, "warn"),
                        std::bind_front(tell, "print"),
                        std::bind_front(tell, "progress"),
                        [this] { return cancelled_.load(); }};
  }

  void Cancel() { cancelled_ = true; }

  nb::tuple Compile(nb::handle source, nb::handle data, std::string pipeline,
                    std::vector<std::string> settings,
                    std::optional<double> target_db, nb::handle metric,
                    std::optional<double> target_metric) {
    const compiler::CompileOptions options{std::move(pipeline),
                                           std::move(settings), target_db,
                                           MetricOf(metric), target_metric};
    const compiler::Compiled compiled =
        Run(compiler::Compile, SourceOf(source), DataOf(data), options);
    return nb::make_tuple(Model(compiled.model), TextAndJson(compiled.summary));
  }

  Model Open(nb::handle source) {
    return Run(compiler::Open, SourceOf(source));
  }

  nb::tuple Inspect(const Model& model) {
    return TextAndJson(Run(compiler::Inspect, model));
  }

  nb::tuple Evaluate(const Model& model, nb::handle data, nb::handle against,
                     nb::handle metric) {
    compiler::EvaluateOptions options{.metric = MetricOf(metric)};
    if (!against.is_none()) options.against = SourceOf(against);
    const Evaluation evaluation =
        Run(compiler::Evaluate, model, DataOf(data), options);
    return nb::make_tuple(TextAndJson(evaluation), evaluation.metric);
  }

  nb::tuple Report(const Model& model, nb::handle data, nb::handle against) {
    const compiler::Report report =
        Run(compiler::MakeReport, model, SourceOf(against), DataOf(data),
            compiler::ReportOptions());
    return nb::make_tuple(TextAndJson(report.findings.evaluation),
                          ToStr(report.html));
  }

  nb::dict RunAll(const Model& model, nb::handle data) {
    return ToDict(Run(compiler::RunAll, model, DataOf(data)));
  }

  nb::tuple Benchmark(const Model& model, double seconds, bool profiles) {
    return TextAndJson(Run(profiles ? compiler::Profile : compiler::Benchmark,
                           model, seconds));
  }

  void Export(const Model& model, const std::string& format,
              const fs::path& path,
              const std::map<std::string, std::string>& settings) {
    OptionText options;
    for (const auto& [name, value] : settings)
      options.items.push_back(OptionText::Scalar(name, value));
    Run(compiler::Export, model, format, path, options);
  }

 private:
  // What Python raises is kept for the end of the call, which it cancels.
  template <typename Function>
  absl::Status InPython(const Function& function) {
    const nb::gil_scoped_acquire acquire;
    try {
      function();
      return absl::OkStatus();
    } catch (...) {
      if (!raised_) raised_ = std::current_exception();
      Cancel();
      return absl::CancelledError("cancelled");
    }
  }

  template <typename Result, typename... Parameters, typename... Arguments>
  auto Run(Result (*function)(Parameters...), const Arguments&... arguments)
      -> decltype(Check(std::declval<Result>())) {
    Result result = [&] {
      const nb::gil_scoped_release release;
      return function(arguments..., setup_);
    }();
    if (raised_) std::rethrow_exception(std::exchange(raised_, nullptr));
    return Check(std::move(result));
  }

  Metric MetricOf(nb::handle metric) {
    if (metric.is_none()) return nullptr;
    return [this, metric](const MetricInputs& given) -> absl::StatusOr<double> {
      double value = 0;
      QMILL_RETURN_IF_ERROR(InPython([&] {
        value = nb::cast<double>(metric(ToDict(given.outputs),
                                        ToDict(given.reference), given.labels));
      }));
      return value;
    };
  }

  // None, a path, a list of sets of arrays, or a cluster.
  compiler::Data DataOf(nb::handle data) {
    if (data.is_none()) return {};
    if (nb::isinstance<nb::str>(data)) return nb::cast<fs::path>(data);
    if (nb::isinstance<nb::list>(data)) {
      std::vector<ArraySet> sets;
      for (const nb::handle pairs : data) sets.push_back(ToArraySet(pairs));
      return sets;
    }
    cluster_ = data;
    samples_ = nb::cast<int64_t>(data.attr("samples"));
    return static_cast<Cluster*>(this);
  }

  int64_t samples() const override { return samples_; }

  absl::StatusOr<ArraySet> Fetch(int64_t first, int64_t count) override {
    ArraySet set;
    QMILL_RETURN_IF_ERROR(InPython(
        [&] { set = ToArraySet(cluster_.attr("fetch")(first, count)); }));
    return set;
  }

  absl::Status Map(const compiler::ClusterWork& work,
                   const ShardSink& collect) override {
    absl::Status status;
    status.Update(InPython([&] {
      const nb::object results = cluster_.attr("map")(
          ToBytes(work.job), work.batch, work.most_batches);
      for (const nb::handle result : results) {
        const absl::string_view bytes = ViewOf(nb::cast<nb::bytes>(result));
        const nb::gil_scoped_release release;
        status = collect(bytes);
        if (!status.ok()) break;
      }
    }));
    return status;
  }

  compiler::Setup setup_;
  nb::object listener_;
  std::atomic<bool> cancelled_ = false;
  std::exception_ptr raised_;
  // The caller holds it until the call ends.
  nb::handle cluster_;
  int64_t samples_ = 0;
};

}  // namespace

void DefineCall(nb::module_& module) {
  nb::class_<Call>(module, "Call")
      .def(nb::init<const nb::dict&, nb::object>())
      .def("cancel", &Call::Cancel)
      .def("compile", &Call::Compile, "source"_a, "data"_a.none(), "pipeline"_a,
           "settings"_a, "target_db"_a.none(), "metric"_a.none(),
           "target_metric"_a.none())
      .def("open", &Call::Open)
      .def("inspect", &Call::Inspect)
      .def("evaluate", &Call::Evaluate, "model"_a, "data"_a.none(),
           "against"_a.none(), "metric"_a.none())
      .def("report", &Call::Report, "model"_a, "data"_a.none(), "against"_a)
      .def("run_all", &Call::RunAll, "model"_a, "data"_a.none())
      .def("benchmark", &Call::Benchmark)
      .def("export", &Call::Export);
}

}  // namespace qmill::python
