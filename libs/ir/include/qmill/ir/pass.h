#ifndef QMILL_IR_PASS_H_
#define QMILL_IR_PASS_H_

#include <any>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "qmill/ir/data_source.h"
#include "qmill/ir/executor.h"
#include "qmill/ir/metric.h"
#include "qmill/ir/options.h"

namespace qmill {

// What passes chose for a model's first entry point. For the others they choose
// the same, so that all have the same weights and scales.
struct Precedents {
  // What a pass keeps under its name, always as one type.
  template <typename Record>
  Record& Of(const std::string& pass) {
    std::any& record = by_pass[pass];
    return record.has_value() ? std::any_cast<Record&>(record)
                              : record.emplace<Record>();
  }

  // Set once the first is done.
  bool are_settled = false;
  std::map<std::string, std::any> by_pass;
};

// What a pass may use besides the graph. The host fills it in.
struct PassContext {
  // For calibration. It is not owned, and may be null.
  DataSource* data = nullptr;
  // Give it MakeSession, of `backends`, for speed. It may be called from
  // several threads at once.
  ExecutorFactory make_executor = [](const Graph& graph) {
    return MakeReferenceExecutor(graph);
  };
  // How many executors a pass may run at once.
  int threads = 1;
  std::function<void(absl::string_view message)> warn = [](absl::string_view) {
  };
  // The text that a pass exists to show.
  std::function<void(absl::string_view text)> print = [](absl::string_view) {};
  std::function<void(absl::string_view task, int64_t done, int64_t total)>
      progress = [](absl::string_view, int64_t, int64_t) {};
  // The operators that `simplify` may find in their pieces.
  std::function<bool(const OpDef&)> recognizes = [](const OpDef&) {
    return true;
  };
  // What `mixed-precision` judges by, besides its options. It may be null.
  Metric metric;
  // Asked before each pass, from any thread. A long pass may ask too.
  std::function<bool()> cancelled = [] { return false; };
  // Null unless the model has several entry points.
  Precedents* precedents = nullptr;
  // Whether graphs keep their PassHistory, and with it their first weights.
  bool keeps_history = true;
};

// What another process does with a shard of a ShardJob, for Registrar::Add.
struct ShardTask {
  static constexpr char kKey[] = "shard_task/1";

  std::string name;
  // The context's data is the shard, which may be empty.
  std::function<absl::StatusOr<std::string>(
      absl::Span<const Graph> graphs, const Ints& parameters, PassContext&)>
      run;
};

// How a float graph came to be, until it is calibrated. Statistics that another
// release saved are of the graph that it would have made of the same origin.
struct PassHistory {
  std::shared_ptr<const Graph> origin;
  // The registered passes that have run since, by name.
  std::vector<std::pair<std::string, Options>> passes;
};

// A pass, for Registrar::Add.
struct QMILL_API PassDef {
  static constexpr char kKey[] = "pass/1";

  std::string name;
  std::string summary;
  // Returns whether it changed the graph. On an error it should leave the graph
  // as it was, as Rewriter::Apply does.
  std::function<absl::StatusOr<bool>(Graph&, const Options&, PassContext&)> run;
  std::vector<OptionSpec> options;
  // Optional: more options, which depend on what else is registered.
  std::function<std::vector<OptionSpec>(const Registry&)> more_options;

  std::vector<OptionSpec> AllOptions(const Registry& registry) const;
};

// Runs a pass, and verifies the graph if it changed. Errors name the pass.
QMILL_API absl::StatusOr<bool> RunPass(const PassDef& pass, Graph& graph,
                                       const Options& options,
                                       PassContext& context);
// The same, by name, from the graph's registry.
QMILL_API absl::StatusOr<bool> RunPass(absl::string_view name, Graph& graph,
                                       PassContext& context,
                                       const OptionText& options = {});

}  // namespace qmill

#endif  // QMILL_IR_PASS_H_
