#ifndef QMILL_TOOLS_QMILL_COMMANDS_H_
#define QMILL_TOOLS_QMILL_COMMANDS_H_

#include <string>
#include <vector>

#include "qmill/compiler/compiler.h"

namespace qmill::cli {

// The command line. Each command reads the part that it has flags for.
struct Arguments {
  std::string model;
  std::string data;
  std::string output;
  compiler::Setup setup{.threads = 1};
  compiler::CompileOptions compile;
  compiler::CheckOptions check{.output = "failure.qmir"};
  std::vector<std::string> passes;

  bool json = false;
  std::string dump;
  std::string against;
  std::string annotated;
  double seconds = 1;
  bool profile = false;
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
absl::Status CheckBackend(const Arguments& arguments);
absl::Status List(const Arguments& arguments);

}  // namespace qmill::cli

#endif  // QMILL_TOOLS_QMILL_COMMANDS_H_
