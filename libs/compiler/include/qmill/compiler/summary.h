#ifndef QMILL_COMPILER_SUMMARY_H_
#define QMILL_COMPILER_SUMMARY_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "qmill/ir/findings.h"
#include "qmill/runtime/model.h"

// What the compiler finds, as data, and as the command line shows it.
namespace qmill::compiler {

using Tally = std::map<std::string, int64_t>;

// Why a node is in float, or not on the accelerator.
struct Reason {
  std::string name;
  std::string op;
  std::vector<std::string> sources;
  std::string backend;
  std::string reason;
};

struct RegionSummary {
  std::string name;
  std::string backend;
  int64_t nodes = 0;
  int64_t macs = 0;
  int64_t input_bytes = 0;
  int64_t output_bytes = 0;
  int64_t wide_tensors = 0;
  // What its backend has noted, such as flash and RAM.
  Tally figures;
};

// What compiling a model did.
struct Compilation {
  // Of the source, with its external data. 0 if it was no file or bytes.
  int64_t source_bytes = 0;
  int64_t source_weight_bytes = 0;
  // As a .qm.
  int64_t bytes = 0;
  // On the first calibration batches. Absent without data or a float source.
  std::optional<Evaluation> against_float;
  // All that the callbacks `print` and `warn` were told.
  std::string notes;
  std::vector<std::string> warnings;
};

// Of a model's first entry point.
struct Summary {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  int64_t macs = 0;
  int64_t weight_bytes = 0;
  Tally ops;
  // Nodes on each.
  Tally backends;
  std::vector<RegionSummary> regions;
  std::vector<Reason> left_in_float;
  std::vector<Reason> fallbacks;
  // From Inspect: the host's memory for tensors.
  std::optional<int64_t> arena_bytes;
  // From Compile.
  std::optional<Compilation> compilation;
  std::vector<Port> states;
  // For a decoder, the positions that its caches hold.
  int64_t capacity = 0;
  // Their names, if there are several.
  std::vector<std::string> entries;
};

struct Timing {
  double median_ms = 0;
  double min_ms = 0;
  double p90_ms = 0;
  int64_t runs = 0;
  int threads = 1;
  std::string isa;
  // From Profile.
  std::vector<StepTime> profile;
  // Empty for the host. The regions are those that ran on it.
  std::string device = "";
  std::vector<std::string> device_regions = {};
};

// What CheckBackend found.
struct BackendCheck {
  // Random layers that ran on the device, by operator.
  Tally passed;
  // Those that the backend or the device does not take.
  int64_t left_out = 0;
  // Empty if all passed. Else the error, on the smallest layer that has one.
  std::string failure;
};

// The text of a compilation is brief, and leaves out its notes and warnings.
QMILL_API std::string ToText(const Summary& summary);
QMILL_API std::string ToText(const Evaluation& evaluation);
QMILL_API std::string ToText(const Timing& timing);
QMILL_API std::string ToText(const BackendCheck& check);

QMILL_API std::string ToJson(const Summary& summary);
QMILL_API std::string ToJson(const Evaluation& evaluation);
QMILL_API std::string ToJson(const Timing& timing);

}  // namespace qmill::compiler

#endif  // QMILL_COMPILER_SUMMARY_H_
