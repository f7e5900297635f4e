#ifndef QMILL_COMPILER_SETUP_H_
#define QMILL_COMPILER_SETUP_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "qmill/compiler/cluster.h"
#include "qmill/ir/format.h"
#include "qmill/runtime/model.h"
#include "qmill/serializers/data/data.h"

// What every call of the compiler takes.
namespace qmill::compiler {

struct ModelBytes {
  std::string bytes;
  // A format's name. If empty, the bytes say it, or else they are ONNX.
  std::string format;
};

// A model: a file of any format, or its bytes, or one that is open already.
using Source =
    std::variant<std::filesystem::path, ModelBytes, Model, const Graph*>;

// Samples: none, a file or a folder, arrays, or a source of the caller's.
using Data = std::variant<std::monostate, std::filesystem::path,
                          std::vector<ArraySet>, DataSource*, Cluster*>;

// Any of these may be null, and may be called on one of qmill's threads. What
// one throws ends the call with an error.
struct Callbacks {
  std::function<void(absl::string_view message)> warn;
  // What passes and formats have to say of their work.
  std::function<void(absl::string_view text)> print;
  std::function<void(absl::string_view task, int64_t done, int64_t total)>
      progress;
  // Asked between batches and passes, by several threads at once. Once it is
  // true, the call ends with the code kCancelled.
  std::function<bool()> cancelled;
};

struct Setup {
  // For files and bytes. Its callbacks are not used.
  ReadOptions read;
  // For all but a DataSource. Its callback is not used.
  DataOptions data;
  // By name or by path.
  std::vector<std::string> plugins;
  // 0 means one for each core.
  int threads = 0;
  // Run models on the plain evaluator that every fast path must equal.
  bool reference = false;
  Callbacks callbacks;
  // The installation with the bundled plugins and pipelines. A shared qmill
  // finds it by itself.
  std::filesystem::path prefix;
  // Where RunAll, RunToFile, Evaluate and Benchmark run regions. Unless a
  // plugin above has it, the plugin of that name is loaded.
  std::string device = "";
  // Repeat each region on the host, and fail at the first that differs.
  bool check_regions = false;
};

}  // namespace qmill::compiler

#endif  // QMILL_COMPILER_SETUP_H_
