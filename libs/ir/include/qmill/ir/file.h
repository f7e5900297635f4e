#ifndef QMILL_IR_FILE_H_
#define QMILL_IR_FILE_H_

#include <filesystem>
#include <functional>
#include <string>

#include "qmill/ir/limits.h"
#include "qmill/ir/tensor.h"

// Errors of these functions name the file.
namespace qmill {

// Refuses a larger file than `max_bytes` without reading it.
QMILL_API absl::StatusOr<std::string> ReadFile(
    const std::filesystem::path& path, int64_t max_bytes = kMaxFileBytes);

// A file of any size as a tensor of bytes. A large one is mapped, and must not
// be written over while that lasts; WriteFile may replace it.
QMILL_API absl::StatusOr<Tensor> ViewFile(const std::filesystem::path& path);
// The same for bytes in memory, which it copies.
QMILL_API Tensor TensorOfBytes(absl::string_view bytes);

// Writes beside `path` and renames, so that a failure or a kill leaves the old
// file whole. A link is followed, and a device or a pipe is written directly.
QMILL_API absl::Status WriteFile(const std::filesystem::path& path,
                                 absl::string_view bytes);

struct OutputFile {
  std::filesystem::path path;
  absl::string_view bytes;
};

// The same for files that belong together: none is renamed until all are
// written.
QMILL_API absl::Status WriteFiles(absl::Span<const OutputFile> files);

// False if the bytes could not be written.
using ByteSink = std::function<bool(absl::string_view bytes)>;
// Hands all of a file to the sink. False, with errno set, if that fails.
using Filler = std::function<bool(const ByteSink&)>;

// WriteFile, for a file that is not in memory at once.
QMILL_API absl::Status WriteFileInParts(const std::filesystem::path& path,
                                        const Filler& fill);

// Whether WriteFile could start on that path. It changes nothing there.
QMILL_API absl::Status CheckWritable(const std::filesystem::path& path);

// Removes the unfinished files of writes in progress. It is safe in the handler
// of a signal that ends the process.
QMILL_API void RemoveDrafts();

// In lower case, with its dot.
QMILL_API std::string ExtensionOf(const std::filesystem::path& path);

}  // namespace qmill

#endif  // QMILL_IR_FILE_H_
