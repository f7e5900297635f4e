#ifndef QMILL_COMPILER_COMPILER_H_
#define QMILL_COMPILER_COMPILER_H_

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "qmill/compiler/setup.h"
#include "qmill/compiler/summary.h"
#include "qmill/ir/metric.h"

// All that the command line does, one call for each command. Calls share
// nothing, so threads may make them at once. Before any work, each refuses an
// output that it cannot write, or that would replace what it reads.
namespace qmill::compiler {

struct CompileOptions {
  // A built-in name, or a YAML file.
  std::string pipeline = "auto";
  // Each is "PASS.OPTION=VALUE".
  std::vector<std::string> settings;
  // Layers are raised in precision until every output has this SQNR.
  std::optional<double> target_db;
  // And until this reaches `target_metric`, or else comes within 1% of float's.
  Metric metric;
  std::optional<double> target_metric;
  // If not empty, the .qm to write.
  std::filesystem::path output;
};

struct Compiled {
  Model model;
  Summary summary;
};

QMILL_API absl::StatusOr<Compiled> Compile(const Source& source,
                                           const Data& calibration = {},
                                           const CompileOptions& options = {},
                                           const Setup& setup = {});

// Runs those passes, with their default options but for `settings`.
QMILL_API absl::StatusOr<Model> RunPasses(
    const Source& source, const std::vector<std::string>& passes,
    const std::vector<std::string>& settings = {}, const Data& data = {},
    const Setup& setup = {});

// `options` are the format's own.
QMILL_API absl::Status Export(const Source& source, const std::string& format,
                              const std::filesystem::path& output,
                              const OptionText& options = {},
                              const Setup& setup = {});

// A model of any format, ready to run. A float source model is simplified.
QMILL_API absl::StatusOr<Model> Open(const Source& source,
                                     const Setup& setup = {});

QMILL_API absl::StatusOr<Summary> Inspect(const Source& source,
                                          const Setup& setup = {});

struct EvaluateOptions {
  // A model to compare with.
  std::optional<Source> against;
  // It may be null.
  Metric metric;
};

QMILL_API absl::StatusOr<Evaluation> Evaluate(
    const Source& source, const Data& data, const EvaluateOptions& options = {},
    const Setup& setup = {});

struct ReportOptions {
  // If not empty: the page to write, and a .qm with each layer's errors.
  std::filesystem::path output;
  std::filesystem::path annotated;
};

struct Report {
  Findings findings;
  std::string html;
};

// Where a quantized model loses accuracy against its float model.
QMILL_API absl::StatusOr<Report> MakeReport(const Source& quantized,
                                            const Source& against,
                                            const Data& data,
                                            const ReportOptions& options = {},
                                            const Setup& setup = {});

// The outputs for all the samples, joined along axis 0, under their names.
QMILL_API absl::StatusOr<NamedTensors> RunAll(const Source& source,
                                              const Data& data,
                                              const Setup& setup = {});
// The same into a .npz, as out0, out1..., with the nodes that match `dump`.
QMILL_API absl::Status RunToFile(const Source& source, const Data& data,
                                 const std::filesystem::path& output,
                                 const std::string& dump = "",
                                 const Setup& setup = {});

// On random inputs.
QMILL_API absl::StatusOr<Timing> Benchmark(const Source& source,
                                           double seconds = 1,
                                           const Setup& setup = {});

// The same, and as long again for the time of each step.
QMILL_API absl::StatusOr<Timing> Profile(const Source& source,
                                         double seconds = 1,
                                         const Setup& setup = {});

struct CheckOptions {
  uint32_t seed = 1;
  // Layers to run.
  int64_t count = 100;
  // Each is "partition.OPTION=VALUE".
  std::vector<std::string> settings;
  // If not empty: the text IR to write for a failure. Its inputs go beside it,
  // as a .npz.
  std::filesystem::path output;
};

// Compares a device with the host, on random layers that its backends take.
// `name` is that of the device, or of a backend with one.
QMILL_API absl::StatusOr<BackendCheck> CheckBackend(
    const std::string& name, const CheckOptions& options = {},
    const Setup& setup = {});

// What is built in, bundled, or named in the setup.
struct Catalog {
  std::shared_ptr<const Registry> registry;
  // The name and the description of each.
  std::vector<std::pair<std::string, std::string>> pipelines;
};

QMILL_API absl::StatusOr<Catalog> OpenCatalog(const Setup& setup = {});

}  // namespace qmill::compiler

#endif  // QMILL_COMPILER_COMPILER_H_
