#include "qmill/ir/file.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <fstream>
#include <system_error>

#include "absl/strings/ascii.h"

namespace qmill {
namespace {

namespace fs = std::filesystem;

absl::Status FileError(const fs::path& path, absl::string_view action,
                       std::error_code error) {
  return {
      absl::ErrnoToStatusCode(error.value()),
      absl::StrCat(path.string(), ": cannot ", action, ": ", error.message())};
}

std::error_code LastError() { return {errno, std::generic_category()}; }

std::error_code WriteAll(const fs::path& path, absl::string_view bytes,
                         bool sync) {
  std::FILE* file = std::fopen(path.c_str(), "wb");
  if (file == nullptr) return LastError();
  const bool written =
      (bytes.empty() ||
       std::fwrite(bytes.data(), bytes.size(), 1, file) == 1) &&
      std::fflush(file) == 0 && (!sync || fsync(fileno(file)) == 0);
  const std::error_code error = written ? std::error_code() : LastError();
  return std::fclose(file) != 0 && !error ? LastError() : error;
}

// A file that is written under another name until it is complete.
class Draft {
 public:
  Draft() = default;
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    std::error_code ignored;
    fs::remove(temporary_, ignored);
  }

  std::error_code Write(const OutputFile& file, size_t number) {
    std::error_code error;
    const fs::file_status old = fs::status(file.path, error);
    if (fs::is_directory(old))
      return std::make_error_code(std::errc::is_a_directory);
    // A rename would replace a device or a pipe, such as /dev/stdout.
    if (fs::is_other(old))
      return WriteAll(file.path, file.bytes, /*sync=*/false);
    target_ = fs::weakly_canonical(file.path, error);
    if (error) return error;
    // Hidden, so that what a kill leaves is not taken for data.
    temporary_ = target_.parent_path() /
                 absl::StrCat(".qmill-", gettid(), "-", number, ".tmp");
    error = WriteAll(temporary_, file.bytes, /*sync=*/true);
    // Some file systems have no permissions to keep.
    std::error_code ignored;
    if (fs::exists(old))
      fs::permissions(temporary_, old.permissions(), ignored);
    return error;
  }

  std::error_code Publish() {
    std::error_code error;
    if (!temporary_.empty()) fs::rename(temporary_, target_, error);
    return error;
  }

 private:
  fs::path target_;
  fs::path temporary_;
};

}  // namespace

absl::StatusOr<std::string> ReadFile(const fs::path& path, int64_t max_bytes) {
  std::error_code error;
  const auto size = static_cast<int64_t>(fs::file_size(path, error));
  if (error) return FileError(path, "read", error);
  QMILL_REQUIRE(size <= max_bytes, path.string(), ": the file has ", size,
                " bytes, over the limit of ", max_bytes);
  return Guarded([&]() -> absl::StatusOr<std::string> {
    std::string bytes(size, '\0');
    if (!std::ifstream(path, std::ios::binary).read(bytes.data(), size)) {
      return FileError(path, "read", LastError());
    }
    return bytes;
  });
}

absl::Status WriteFiles(absl::Span<const OutputFile> files) {
  std::vector<Draft> drafts(files.size());
  for (size_t i = 0; i < files.size(); ++i) {
    if (const std::error_code error = drafts[i].Write(files[i], i)) {
      return FileError(files[i].path, "write", error);
    }
  }
  for (size_t i = 0; i < files.size(); ++i) {
    if (const std::error_code error = drafts[i].Publish()) {
      return FileError(files[i].path, "write", error);
    }
  }
  return absl::OkStatus();
}

absl::Status WriteFile(const fs::path& path, absl::string_view bytes) {
  return WriteFiles({OutputFile{path, bytes}});
}

std::string ExtensionOf(const fs::path& path) {
  return absl::AsciiStrToLower(path.extension().string());
}

}  // namespace qmill
