#include "commands.h"

#include <unistd.h>

#include <iostream>

#include "absl/strings/str_split.h"
#include "qmill/ir/text.h"

namespace qmill::cli {
namespace {

void ShowProgress(absl::string_view task, int64_t done, int64_t total) {
  if (isatty(STDERR_FILENO) == 0) return;
  // The line is erased and the cursor left at its start, for whatever comes
  // next.
  std::cerr << "\033[K";
  if (done < total) std::cerr << task << " " << done << "/" << total << "\r";
}

compiler::Setup SetupOf(const Arguments& arguments) {
  compiler::Setup setup = arguments.setup;
  setup.callbacks.warn = [](absl::string_view message) {
    std::cerr << "warning: " << message << "\n";
  };
  setup.callbacks.progress = ShowProgress;
  if (!arguments.json)
    setup.callbacks.print = [](absl::string_view text) { std::cout << text; };
  return setup;
}

compiler::Data DataOf(const Arguments& arguments) {
  if (arguments.data.empty()) return {};
  return arguments.data;
}

template <typename Result>
absl::Status Print(const absl::StatusOr<Result>& result,
                   const Arguments& arguments) {
  if (result.ok()) {
    std::cout << (arguments.json ? compiler::ToJson(*result)
                                 : compiler::ToText(*result));
  }
  return result.status();
}

}  // namespace

absl::Status Compile(const Arguments& arguments) {
  compiler::CompileOptions options = arguments.compile;
  options.output = arguments.output;
  QMILL_ASSIGN_OR_RETURN(const compiler::Compiled compiled,
                         compiler::Compile(arguments.model, DataOf(arguments),
                                           options, SetupOf(arguments)));
  if (!arguments.json) std::cout << "wrote       " << arguments.output << "\n";
  return Print<compiler::Summary>(compiled.summary, arguments);
}

absl::Status Opt(const Arguments& arguments) {
  compiler::Setup setup = SetupOf(arguments);
  // As comments, so that all of the output is still text IR.
  setup.callbacks.print = [](absl::string_view text) {
    for (const absl::string_view line :
         absl::StrSplit(text, '\n', absl::SkipEmpty())) {
      std::cout << "# " << line << "\n";
    }
  };
  QMILL_ASSIGN_OR_RETURN(const Model model,
                         compiler::RunPasses(arguments.model, arguments.passes,
                                             arguments.compile.settings,
                                             DataOf(arguments), setup));
  std::cout << PrintText(model.graph());
  return absl::OkStatus();
}

absl::Status Export(const Arguments& arguments) {
  return compiler::Export(arguments.model, arguments.format, arguments.output,
                          arguments.format_options, SetupOf(arguments));
}

absl::Status Run(const Arguments& arguments) {
  return compiler::RunToFile(arguments.model, DataOf(arguments),
                             arguments.output, arguments.dump,
                             SetupOf(arguments));
}

absl::Status Eval(const Arguments& arguments) {
  compiler::EvaluateOptions options;
  if (!arguments.against.empty()) options.against = arguments.against;
  return Print(compiler::Evaluate(arguments.model, DataOf(arguments), options,
                                  SetupOf(arguments)),
               arguments);
}

absl::Status Report(const Arguments& arguments) {
  QMILL_ASSIGN_OR_RETURN(
      const compiler::Report report,
      compiler::MakeReport(
          arguments.model, arguments.against, DataOf(arguments),
          {arguments.output, arguments.annotated}, SetupOf(arguments)));
  return Print<Evaluation>(report.findings.evaluation, arguments);
}

absl::Status Bench(const Arguments& arguments) {
  const auto time = arguments.profile ? compiler::Profile : compiler::Benchmark;
  return Print(time(arguments.model, arguments.seconds, SetupOf(arguments)),
               arguments);
}

absl::Status Inspect(const Arguments& arguments) {
  return Print(compiler::Inspect(arguments.model, SetupOf(arguments)),
               arguments);
}

absl::Status CheckBackend(const Arguments& arguments) {
  QMILL_ASSIGN_OR_RETURN(
      const compiler::BackendCheck check,
      compiler::CheckBackend(arguments.topic, arguments.check,
                             SetupOf(arguments)));
  std::cout << compiler::ToText(check);
  QMILL_REQUIRE(check.failure.empty(), check.failure, "; the layer is in ",
                arguments.check.output.string(), ", with its inputs beside it");
  return absl::OkStatus();
}

}  // namespace qmill::cli
