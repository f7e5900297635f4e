#include "outputs.h"

#include <utility>

#include "qmill/ir/file.h"
#include "workspace.h"

namespace qmill::compiler {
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

}  // namespace

ReadFiles ReadFiles::Of(const Source& source, const Data& data) {
  const auto* path = std::get_if<fs::path>(&data);
  return {FileOf(source), path != nullptr ? *path : ""};
}

absl::Status ReadFiles::Protect(const fs::path& output, bool is_model) const {
  const bool may_replace_model = is_model && ExtensionOf(model) == ".qm";
  // Only a file of the data's kinds could be part of a folder of data.
  const bool may_be_data = !fs::is_directory(data) || IsDataFile(output);
  for (const auto& [source, what] :
       {std::pair(may_replace_model ? "" : model, "the model"),
        std::pair(other_model, "the model"),
        std::pair(may_be_data ? data : "", "the data"),
        std::pair(pipeline, "the pipeline")}) {
    QMILL_REQUIRE(!IsPartOf(output, source), output.string(),
                  ": writing it would destroy ", what, "; name another output");
  }
  return absl::OkStatus();
}

absl::Status ReadFiles::CheckOutput(const fs::path& output,
                                    bool is_model) const {
  if (output.empty()) return absl::OkStatus();
  QMILL_RETURN_IF_ERROR(Protect(output, is_model));
  return CheckWritable(output);
}

}  // namespace qmill::compiler
