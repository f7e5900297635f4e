#include "outputs.h"

#include <csignal>

#include "qmill/ir/file.h"

namespace qmill::cli {
namespace {

namespace fs = std::filesystem;

// Whether an existing file is `source`, or lies in it.
bool IsPartOf(const fs::path& file, const fs::path& source) {
  std::error_code error;
  if (!fs::is_regular_file(file, error)) return false;
  for (fs::path path = fs::canonical(file, error); path.has_relative_path();
       path = path.parent_path()) {
    if (fs::equivalent(path, source, error)) return true;
  }
  return false;
}

absl::Status CheckOutput(const std::string& output, const Arguments& arguments,
                         bool writes_model) {
  if (output.empty()) return absl::OkStatus();
  const bool may_replace_model =
      writes_model && ExtensionOf(arguments.model) == ".qm";
  // Only a file of the data's kinds could be part of a folder of data.
  const bool may_be_data =
      !fs::is_directory(arguments.data) || IsDataFile(output);
  for (const auto& [source, what] :
       {std::pair(may_replace_model ? "" : arguments.model, "the model"),
        std::pair(arguments.against, "the model"),
        std::pair(may_be_data ? arguments.data : "", "the data"),
        std::pair(arguments.pipeline.ends_with("ml") ? arguments.pipeline : "",
                  "the pipeline")}) {
    QMILL_REQUIRE(!IsPartOf(output, source), output,
                  ": writing it would destroy ", what, "; name another output");
  }
  // An export may be a folder, and takes no time to find out.
  return arguments.format.empty() ? CheckWritable(output) : absl::OkStatus();
}

}  // namespace

absl::Status CheckOutputs(const Arguments& arguments, bool writes_model) {
  QMILL_RETURN_IF_ERROR(CheckOutput(arguments.output, arguments, writes_model));
  return CheckOutput(arguments.annotated, arguments, /*writes_model=*/true);
}

void RemoveDraftsOnSignals() {
  const auto end = [](int number) {
    RemoveDrafts();  // NOLINT(bugprone-signal-handler): it only unlinks.
    std::signal(number, SIG_DFL);
    std::raise(number);
  };
  for (const int number : {SIGHUP, SIGINT, SIGTERM}) {
    if (std::signal(number, end) == SIG_IGN) std::signal(number, SIG_IGN);
  }
}

}  // namespace qmill::cli
