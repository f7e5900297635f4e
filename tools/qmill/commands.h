#ifndef QMILL_TOOLS_QMILL_COMMANDS_H_
#define QMILL_TOOLS_QMILL_COMMANDS_H_

#include <optional>
#include <string>
#include <vector>

#include "qmill/driver/pipeline.h"
#include "qmill/ir/format.h"
#include "qmill/serializers/data/data.h"

namespace qmill::cli {

// The command line. Each command reads the part that it has flags for.
struct Arguments {
  std::string model;
  ReadOptions read;
  std::vector<std::string> plugins;
  int threads = 1;

  std::string data;
  DataOptions data_options;
  std::string output;

  std::string pipeline = kDefaultPipeline;
  std::vector<std::string> passes;
  std::vector<std::string> settings;
  std::optional<double> target_db;

  bool reference = false;
  bool json = false;
  std::string dump;
  std::string against;
  std::string annotated;
  double seconds = 1;
  std::string format;
  OptionText format_options;
  std::string topic;
};

absl::Status Compile(const Arguments& arguments);
absl::Status Opt(const Arguments& arguments);
absl::Status Export(const Arguments& arguments);
absl::Status Run(const Arguments& arguments);
absl::Status Eval(const Arguments& arguments);
absl::Status Report(const Arguments& arguments);
absl::Status Bench(const Arguments& arguments);
absl::Status Inspect(const Arguments& arguments);
absl::Status List(const Arguments& arguments);

}  // namespace qmill::cli

#endif  // QMILL_TOOLS_QMILL_COMMANDS_H_
